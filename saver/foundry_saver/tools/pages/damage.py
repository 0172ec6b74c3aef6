"""Checks a thread as `foundry-saver verify` does. A large one is checked only when the user asks."""

from dataclasses import replace
from typing import Any

from ...errors import SaverError
from ...format.serializer import Serializer
from ...progress import UNWATCHED
from ...threads import Listing
from ..inspection.findings import Finding, findings_of
from ..inspection.inert import InertSerializer

MOST_ITEMS = 1000
MOST_BYTES = 5_000_000  # Counted after decoding, since stored values may be compressed.


async def findings_for_page(listing: Listing, now: int, *, is_asked: bool) -> list[Finding] | None:
    """Check a thread, or return None if it is too large to check at each visit."""
    if not (is_asked or listing.markers):
        if len(listing.entries) > MOST_ITEMS:
            return None
        listing = Listing(replace(listing.thread, serializer=Serializer(_Metered())), listing.entries)
    try:
        return await findings_of(listing, UNWATCHED, now=now, clock="this server's clock")
    except _TooLargeError:
        return None


class _TooLargeError(SaverError):
    pass


class _Metered(InertSerializer):
    _bytes = 0

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        self._bytes += len(data[1])
        if self._bytes > MOST_BYTES:
            raise _TooLargeError
        return super().loads_typed(data)

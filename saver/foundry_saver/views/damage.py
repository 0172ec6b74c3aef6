"""Checks a thread as `foundry-saver verify` does. A large one is checked only when the user asks."""

from dataclasses import replace
from typing import Any

from ..errors import SaverError
from ..format.serializer import Serializer
from ..inspection.findings import Finding, findings_of
from ..inspection.inert import InertSerializer
from ..progress import UNWATCHED
from ..threads import Listing
from .listings import Listings

MOST_ITEMS = 1000
MOST_BYTES = 5_000_000  # These are counted after decoding, since stored values may be compressed.

_CLOCK = "this server's clock"


async def all_findings(listings: Listings, now: int) -> list[Finding]:
    """Check all that has not expired, however long it takes."""
    return await findings_of(listings.unexpired(await listings.whole()), UNWATCHED, now=now, clock=_CLOCK)


async def findings_if_quick(listings: Listings, items: int, now: int) -> list[Finding] | None:
    """Check all that has not expired, or return None if the thread is too large to check at each visit."""
    if items > MOST_ITEMS:
        return None
    thread = replace(listings.thread, serializer=Serializer(_Metered()))
    try:
        listing = listings.unexpired(Listing(thread, (await listings.whole()).entries))
        return await findings_of(listing, UNWATCHED, now=now, clock=_CLOCK)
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

"""A thread's listing, in the store's order and only as complete as a page needs.

Most of a thread's items are writes, so a page that leaves them out stays quick.
"""

from collections.abc import Iterable, Sequence

from foundry_emulator import ViewRequest

from ..format.entries import Entry, Kind
from ..threads import Listing, Thread
from .skimming import skimming


class Listings:
    def __init__(self, request: ViewRequest, thread: Thread, user: str) -> None:
        self.thread, self._request, self._user = thread, request, user

    async def whole(self) -> Listing:
        return Listing(self.thread, await self._entries())

    async def without_writes(self) -> Listing:
        kinds = [kind.value for kind in Kind if kind != Kind.WRITE]
        return Listing(self.thread, [entry for kind in kinds for entry in await self._entries(kind=kind)])

    async def for_summary(self) -> Listing:
        listing = await self.without_writes()
        latest = [entry for ns, entry in listing.latest.items() if not ns]
        return Listing(self.thread, [*listing.entries, *await self._writes_on(latest)])

    async def for_rows(self, checkpoints: Sequence[Entry]) -> Listing:
        return Listing(skimming(self.thread), [*checkpoints, *await self._writes_on(checkpoints)])

    async def _writes_on(self, checkpoints: Iterable[Entry]) -> list[Entry]:
        ids = {entry.checkpoint_id for entry in checkpoints}
        return [entry for each in ids for entry in await self._entries(ckpt=each) if entry.kind == Kind.WRITE]

    async def _entries(self, **tags: str) -> list[Entry]:
        entries = list(map(Entry.of, await self._request.listing(self.thread.store_name, self._user, **tags)))
        for entry in entries:
            entry.require_known_format()
        return entries

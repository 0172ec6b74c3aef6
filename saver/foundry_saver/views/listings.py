"""Lists a thread in the store's order, and only as much of it as a page needs.

Most of a thread's items are writes, so a page that leaves them out stays quick.
"""

from collections.abc import Collection, Iterable

from foundry_emulator import ViewRequest

from ..format.entries import Entry, Kind
from ..inspection.contents import is_interrupt
from ..threads import Listing, Thread
from .skimming import skimming


class Listings:
    """These listings also have the items that have expired, whose keys are in `expired`."""

    def __init__(self, request: ViewRequest, thread: Thread, user: str, expired: Collection[str]) -> None:
        self.thread, self.expired, self._request, self._user = thread, expired, request, user

    async def whole(self) -> Listing:
        return Listing(self.thread, await self._entries())

    async def without_writes(self) -> Listing:
        kinds = [kind.value for kind in Kind if kind != Kind.WRITE]
        return Listing(self.thread, [entry for kind in kinds for entry in await self._entries(kind=kind)])

    async def with_writes_on(self, listing: Listing, checkpoints: Iterable[Entry]) -> Listing:
        """Add the writes that tell what became of these checkpoints' tasks to a listing that has none."""
        ids = {entry.checkpoint_id for entry in checkpoints}
        writes = [
            entry for each in ids for entry in await self._entries(ckpt=each) if entry.kind == Kind.WRITE
        ]
        if any(listing.namespaces) and any(map(is_interrupt, writes)):  # A subgraph may hold the answer.
            writes = await self._entries(kind=Kind.WRITE.value)
        return Listing(listing.thread, [*listing.entries, *writes])

    async def for_summary(self) -> Listing:
        """List what a client would find or, where it would find no checkpoint, what has expired."""
        listing = Listing(skimming(self.thread), (await self.without_writes()).entries)
        if not self.starts_anew(listing):
            listing = self.unexpired(listing)
        return await self.with_writes_on(listing, [entry for ns, entry in listing.latest.items() if not ns])

    def unexpired(self, listing: Listing) -> Listing:
        if not self.expired:
            return listing
        return Listing(listing.thread, [entry for entry in listing.entries if entry.key not in self.expired])

    def starts_anew(self, listing: Listing) -> bool:
        """Tell whether every checkpoint from which a run could go on has expired."""
        own = listing.namespaces.get("") or listing.checkpoints
        return bool(own) and all(entry.key in self.expired for entry in own)

    async def _entries(self, **tags: str) -> list[Entry]:
        entries = list(map(Entry.of, await self._request.listing(self.thread.store_name, self._user, **tags)))
        for entry in entries:
            entry.require_known_format()
        return entries

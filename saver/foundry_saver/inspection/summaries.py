"""A line about each thread."""

from collections.abc import Awaitable
from dataclasses import dataclass

from ..client.connection import Json
from ..errors import DamagedThreadError
from ..format.entries import NewerFormatError
from ..format.records import CheckpointRecord
from ..progress import Progress
from ..threads import Listing, Thread, fetch_listed
from .catalog import Catalog
from .contents import Contents, for_each, halt


@dataclass(frozen=True)
class Summary:
    thread_id: str
    store: str
    user_isolation: bool
    checkpoints: int | None
    last_activity: int | None
    status: str
    next: list[str] | None

    @property
    def statuses(self) -> list[str]:
        return [self.status]


async def summarize(catalog: Catalog, progress: Progress) -> list[Summary]:
    """The most recently active first. A store in which this user has nothing is left out."""

    async def of_store(store: Json) -> Summary | None:
        return await summary_of(await catalog.thread_in(store))

    found = filter(None, await for_each(await catalog.stores(), of_store, progress))
    return sorted(found, key=lambda each: (-(each.last_activity or 0), each.thread_id))


async def summary_of(thread: Thread, listed: Awaitable[Listing] | None = None) -> Summary | None:
    """None where this user has nothing. `listed` needs no writes but those on the latest checkpoint."""
    identity = (thread.address.thread_id, thread.store_name, thread.stores.settings.user_isolation)
    try:
        listing = await (listed or Listing.of(thread))
    except NewerFormatError:
        return Summary(*identity, None, None, "newer format", None)
    if not listing.entries:
        return None
    try:
        status, next_nodes = await _standing(thread, listing)
    except DamagedThreadError:
        status, next_nodes = "damaged", None
    checkpoints = sum(map(len, listing.namespaces.values()))
    return Summary(*identity, checkpoints, last_activity(listing), status, next_nodes)


def last_activity(listing: Listing) -> int:
    """When a run last wrote, by the store's clock. What a prune or a delete stores does not count."""
    return max(each.updated_at for each in [*listing.checkpoints, *listing.writes] or listing.entries)


async def _standing(thread: Thread, listing: Listing) -> tuple[str, list[str] | None]:
    listing.require_finished()
    head = listing.latest.get("")
    if head is None or (record := await fetch_listed(thread, head, CheckpointRecord)) is None:
        return "unknown", None
    next_nodes = Contents.of(thread, record).next_nodes
    halted = halt([write for write in listing.writes if write.ref == head.ref])
    return halted or (
        "unknown" if next_nodes is None else "pending" if next_nodes else "finished"
    ), next_nodes

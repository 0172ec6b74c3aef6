"""Sums up each thread for a line of a list."""

from collections.abc import Awaitable
from dataclasses import dataclass

from ..client.connection import Json
from ..errors import DamagedThreadError
from ..format.entries import NewerFormatError
from ..format.records import CheckpointRecord
from ..progress import Progress
from ..threads import Listing, Thread, fetch_listed
from .catalog import Catalog
from .contents import Contents, for_each
from .tasks import TaskReader, statuses_of


@dataclass(frozen=True)
class Summary:
    """A summary has None for whatever could not be read."""

    thread_id: str
    store: str
    user_isolation: bool
    checkpoints: int | None
    last_activity: int | None
    statuses: list[str]  # A thread has two when one of its tasks has failed and another is paused.
    next: list[str] | None

    @property
    def status(self) -> str:
        """This is the first of the statuses, and so a failure comes before a pause."""
        return self.statuses[0]


async def summarize(catalog: Catalog, progress: Progress) -> list[Summary]:
    """Summarize each of this user's threads, the most recently active first."""

    async def of_store(store: Json) -> Summary | None:
        return await summary_of(await catalog.thread_in(store))

    found = filter(None, await for_each(await catalog.stores(), of_store, progress))
    return sorted(found, key=lambda each: (-(each.last_activity or 0), each.thread_id))


async def summary_of(thread: Thread, listed: Awaitable[Listing] | None = None) -> Summary | None:
    """Give a thread's status and next nodes, or None if this user has nothing in its store.

    `listed` takes the place of a whole listing. It needs only the writes that `TaskReader` does.
    """
    identity = (thread.address.thread_id, thread.store_name, thread.settings.user_isolation)
    try:
        listing = await (listed or Listing.of(thread))
    except NewerFormatError:
        return Summary(*identity, None, None, ["newer format"], None)
    if not listing.entries:
        return None
    try:
        statuses, next_nodes = await _progress(listing)
    except DamagedThreadError:
        statuses, next_nodes = ["damaged"], None
    checkpoints = sum(map(len, listing.namespaces.values()))
    return Summary(*identity, checkpoints, last_activity(listing), statuses, next_nodes)


def last_activity(listing: Listing) -> int:
    """Tell when a run last wrote, by the store's clock. What a prune or a delete stores does not count."""
    return max(each.updated_at for each in [*listing.checkpoints, *listing.writes] or listing.entries)


async def _progress(listing: Listing) -> tuple[list[str], list[str] | None]:
    listing.require_finished()
    latest = listing.latest.get("")
    if latest is None or (record := await fetch_listed(listing.thread, latest, CheckpointRecord)) is None:
        return ["unknown"], None
    contents = Contents.of(listing.thread, record)
    reader = TaskReader(listing)
    tasks = await reader.tasks(latest)
    statuses, next_nodes = statuses_of(tasks), reader.next_nodes(latest, contents, tasks)
    otherwise = "unknown" if next_nodes is None else "pending" if contents.next_nodes else "finished"
    return statuses or [otherwise], next_nodes

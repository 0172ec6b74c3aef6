"""Says what a run of a thread would do. Every command and page takes a thread's status from here."""

from dataclasses import dataclass, replace

from ..errors import DamagedThreadError
from ..format.entries import NewerFormatError
from ..format.records import CheckpointRecord
from ..threads import Listing, fetch_listed
from .contents import Contents, require_known_format
from .tasks import TaskReader, statuses_of
from .text import cause


@dataclass(frozen=True)
class Summary:
    """A summary says where a thread stands. `next` is None if that cannot be told."""

    thread_id: str
    store: str
    user_isolation: bool
    checkpoints: int
    items: int
    last_activity: int
    statuses: list[str]  # A thread has two when one of its tasks has failed and another is paused.
    next: list[str] | None = None
    refusal: str | None = None  # This is why a run would fail before any node has run.

    @property
    def status(self) -> str:
        """The first of the statuses, so that a failure comes before a pause."""
        return self.statuses[0]


async def summary_of(listing: Listing) -> Summary:
    """Say what a run that names no checkpoint would find. The listing must not be empty."""
    thread = listing.thread
    summary = Summary(
        thread.address.thread_id,
        thread.store_name,
        thread.settings.user_isolation,
        checkpoints=sum(map(len, listing.namespaces.values())),
        items=len(listing.entries),
        last_activity=last_activity(listing),
        statuses=["unknown"],
    )
    try:
        require_known_format(listing)
        listing.require_finished()
        latest = listing.latest.get("")
        record = await fetch_listed(thread, latest, CheckpointRecord) if latest else None
        if latest is None or record is None:
            return summary
        contents, reader = Contents.of(thread, record), TaskReader(listing)
        tasks = await reader.tasks(latest)
    except NewerFormatError as error:
        return replace(summary, statuses=["newer format"], refusal=cause(error))
    except DamagedThreadError as error:
        return replace(summary, statuses=["damaged"], refusal=cause(error))
    due = contents.next_nodes
    otherwise = "unknown" if due is None else "pending" if due else "finished"
    next_nodes = reader.next_nodes(latest, contents, tasks)
    return replace(summary, statuses=statuses_of(tasks) or [otherwise], next=next_nodes)


def last_activity(listing: Listing) -> int:
    """Tell when a run last wrote, by the store's clock. What a prune or a delete stores does not count."""
    return max(entry.updated_at for entry in [*listing.checkpoints, *listing.writes] or listing.entries)

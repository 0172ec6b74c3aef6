"""Says what a run of a thread would do. Every command and page takes a thread's status from here.

Whether a run can begin is the saver's own check, so the two cannot disagree.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from ...errors import DamagedThreadError
from ...format.entries import NewerFormatError
from ...format.errors import SealedError
from ...format.records import CheckpointRecord
from ...threads import Listing, fetch_listed, require_runnable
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
    refusal: str | None = None  # Why a run would fail before any node has run.
    finds_no_state: bool = False  # As for a `Question`.

    @property
    def status(self) -> str:
        """The first of the statuses, so that a failure comes before a pause."""
        return self.statuses[0]


async def summary_of(listing: Listing) -> Summary:
    """Say what a run that names no checkpoint would find."""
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
        return await _judged(listing, summary)
    except NewerFormatError as error:
        return replace(summary, statuses=["newer format"], refusal=cause(error))
    except DamagedThreadError as error:
        return replace(summary, statuses=["damaged"], refusal=cause(error))


async def _judged(listing: Listing, summary: Summary) -> Summary:
    listing.require_finished()
    latest = listing.latest.get("")
    record = await fetch_listed(listing.thread, latest, CheckpointRecord) if latest else None
    goes_on = True  # The check finds the record in memory, and does not fetch it again.
    with suppress(SealedError):  # Then the tasks below tell all that can be told.
        goes_on = await require_runnable(listing)
    if latest is None or record is None:
        return summary
    if not goes_on or latest.follows_expiry:
        return expired(summary)
    contents, reader = Contents.of(listing.thread, record), TaskReader(listing)
    tasks = await reader.tasks(latest)
    due = await reader.due_nodes(latest, contents)
    otherwise = "unknown" if due is None else "pending" if due else "finished"
    return replace(
        summary,
        statuses=statuses_of(tasks) or [otherwise],
        next=await reader.next_nodes(latest, contents, tasks),
        finds_no_state=any(question.finds_no_state for task in tasks for question in task.interrupts),
    )


def expired(summary: Summary) -> Summary:
    """Return the summary of a thread whose state has expired, although some of its items are left."""
    refusal = "An answer to its last question fails. New input starts it anew, without its earlier state."
    return replace(summary, statuses=["expired"], next=None, refusal=refusal, finds_no_state=False)


def last_activity(listing: Listing) -> int:
    """Tell when a run last wrote, by the store's clock. What a prune or a delete stores does not count."""
    written = [*listing.checkpoints, *listing.writes] or listing.entries
    return max((entry.updated_at for entry in written), default=0)

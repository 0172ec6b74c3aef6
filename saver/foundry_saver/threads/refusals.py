"""Refusing a run that would go wrong without a word.

To LangGraph, whatever is absent never happened. So where something was pruned or has expired, or could not
be stored, the saver must raise before the run's results become the thread's latest state.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import RESUME
from langgraph.constants import START
from langgraph.types import Command

from ..errors import ConfigurationError, DamagedThreadError
from ..format import ids, names
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.tasks import NULL_TASK_ID
from .delta.read import require_history
from .listing import Listing, scan
from .needs import FORKS, ancestry_of, around, lasting_subgraphs, parent_of, replay_bounds
from .runs import Position, Step
from .thread import PRUNE_JOB, Thread

logger = logging.getLogger("foundry_saver")

FIRST_STEP = -1  # This is the step of a run that began with no state.
MAX_SKEW_SECONDS = 10

_GO_ON = "Nothing was stored. Run without a checkpoint_id to go on from the latest"


async def check_start(thread: Thread, at: Position, step: Step, entry: Entry | None) -> None:
    """Check the checkpoint that a run has read first, before any node runs."""
    if not at.ns:
        thread.activity.refused_answer = False
    if entry is None:
        await check_found(thread, step)
    elif at.checkpoint_id and not at.ns:
        await _check_whole(thread, entry, at)
    if not at.ns:
        thread.activity.found_no_checkpoint = entry is None and thread.store.described is not None
    if entry:
        await _wait_out_skew(thread, entry.checkpoint_id, is_pinned=bool(at.checkpoint_id))


# A checkpoint is gone.


async def check_found(thread: Thread, step: Step) -> None:
    """Refuse to go on from a checkpoint that was looked for in vain.

    LangGraph would take it for a new thread, and the empty state would become the latest. That is right
    only if the thread has nothing left but failed attempts to start anew.
    """
    if step.found is not False:
        return
    listed = await scan(thread, Filter(Kind.CHECKPOINT))
    left = newest_first(entry for entry in listed if entry.ns in ("", names.fit(step.ns)))
    began_anew = any(entry.parent_id == step.checkpoint_id and entry.step == FIRST_STEP for entry in left)
    if left and (not began_anew or any(entry.is_final for entry in left)):
        raise DamagedThreadError(
            f"Checkpoint {step.checkpoint_id!r} is not in this thread: it was pruned, deleted or "
            f"has expired. {_GO_ON}, or choose one from `foundry-saver history`."
        )
    logger.warning("Checkpoint %r is gone with its whole thread, which starts anew.", step.checkpoint_id)
    step.found = None


def holds_input(task_id: str) -> bool:
    """Tell whether a task's writes are a run's input, which is stored before its first checkpoint."""
    return task_id == NULL_TASK_ID


def holds_answer(task_id: str, writes: Sequence[tuple[str, Any]]) -> bool:
    """Tell whether these writes are a `Command(resume=…)`."""
    return holds_input(task_id) and any(channel == RESUME for channel, _ in writes)


def is_answer(checkpoint: Checkpoint) -> bool:
    """Tell whether LangGraph has taken a `Command(resume=…)` for the input of a new run."""
    given = checkpoint["channel_values"].get(START)
    return isinstance(given, Command) and given.resume is not None


def check_answer(thread: Thread, at: Position, is_answer: bool) -> None:
    """Refuse all of a run that answers a pause when the thread has no checkpoint left."""
    activity = thread.activity
    if at.in_run and (activity.refused_answer or (is_answer and not at.ns and activity.found_no_checkpoint)):
        activity.refused_answer = True
        raise DamagedThreadError(
            "This run answers a pause, but the thread's checkpoints have expired or were deleted. "
            "Nothing was stored. Start it again with new input. "
            "`renew` keeps a thread alive while it waits for an answer."
        )


# A checkpoint is there, but not all that a run from it needs.


async def check_update(thread: Thread, parent: Step) -> None:
    """Refuse to update an old checkpoint that is not whole, as a run from the update would need the same."""
    listing = await Listing.of(thread)
    for root in listing.namespaces.get("", []):
        if root.checkpoint_id == parent.checkpoint_id:
            await require_subgraphs(listing, root)


async def require_subgraphs(listing: Listing, root: Entry, *, stores_on_exit: bool = False) -> None:
    """Raise unless each subgraph that keeps its state still has what it held before this checkpoint."""
    for entries in lasting_subgraphs(listing):
        for bound in replay_bounds(root, stores_on_exit=stores_on_exit):
            await _check_subgraph(
                listing, await state_before(listing.thread, entries, bound), root.checkpoint_id
            )


async def state_before(thread: Thread, entries: Sequence[Entry], bound: str) -> Entry | None:
    """Among a subgraph's checkpoints, newest first, find the last before an ID. Raise if that one is gone."""
    before, after = around(entries, bound)
    if after:
        previous_id = after.previous_id or await parent_of(thread, after)
        if previous_id is None or (
            previous_id > (before.checkpoint_id if before else "")
            and all(entry.checkpoint_id != previous_id for entry in entries)
        ):
            raise incomplete(bound, after.ns)
    return before


def incomplete(checkpoint_id: str, ns: str) -> DamagedThreadError:
    """Make the error for a checkpoint whose subgraph no longer has the state that it had then."""
    return DamagedThreadError(
        f"A run from checkpoint {checkpoint_id!r} needs the state that the subgraph {ns!r} had then, "
        f"which was pruned or has expired. {_GO_ON}."
    )


async def _check_whole(thread: Thread, root: Entry, at: Position) -> None:
    mapped = {ns: own_id for ns, own_id in at.checkpoint_map.items() if ns}
    if root.is_final and not mapped:
        return  # Only new input runs from here, and its subgraphs go on from their latest.
    if not mapped and root.source not in FORKS:
        listed = await scan(thread, Filter(Kind.CHECKPOINT, ""))
        if all(entry.checkpoint_id <= root.checkpoint_id for entry in listed):
            return  # Pruning and renewal keep the latest whole.
    listing = await Listing.of(thread)
    await require_subgraphs(listing, root, stores_on_exit=at.stores_on_exit)
    by_ref = {entry.ref: entry for entry in listing.checkpoints}
    for ns, own_id in mapped.items():
        if (entry := by_ref.get((names.fit(ns), own_id))) is None:
            raise incomplete(root.checkpoint_id, ns)
        await _check_subgraph(listing, entry, root.checkpoint_id)


async def _check_subgraph(listing: Listing, entry: Entry | None, root_id: str) -> None:
    if entry and not (
        (ancestry := await ancestry_of(listing, entry)) and await ancestry.has_history(entry.checkpoint_id)
    ):
        raise incomplete(root_id, entry.ns)


# The step before could not be stored.


@contextmanager
def noting_failure(step: Step, run: object) -> Iterator[None]:
    """Remember if a run fails to store a checkpoint, or a task's results on it."""
    try:
        yield
    except BaseException:
        step.failed_run = run
        raise


def tasks_needed(parent: Step, run: object) -> int:
    """Return how many tasks a delta checkpoint can count on finding on its parent.

    LangGraph 1.2.11 goes on to store a checkpoint whose parent, or whose parent's writes, it failed
    to store. Refusing that child leaves the thread at its last whole state.
    """
    if run is not None and parent.failed_run is run:
        raise DamagedThreadError(
            "This checkpoint was not stored, because the step before it could not be, and its "
            "DeltaChannel would have a gap. Run the thread again: it resumes from before the gap."
        )
    return len(parent.stored_tasks)


# Another run has overtaken this one, and a prune has followed.


def may_overlap(thread: Thread, at: Position, parent: Step, source: str | None) -> bool:
    """Tell whether a prune may have removed the parent since the run last knew it to be there.

    A prune spares the newest checkpoint of a recent run. It cannot see a run that has stored none yet.
    """
    has_stored_none = parent.began_at == parent.checkpoint_id and source == "loop"
    is_exposed = bool(thread.keep_last) or has_stored_none
    return at.in_run and bool(at.checkpoint_id) and names.outlasts_its_call(at.ns) and is_exposed


async def check_overlap(
    thread: Thread, at: Position, step: Step, channels: Collection[str], listed: Sequence[Entry]
) -> None:
    """Take back a delta checkpoint whose ancestors were pruned meanwhile, so that the thread can go on."""
    others = {entry.checkpoint_id for entry in listed} - {step.checkpoint_id}
    if max(others, default="") == at.checkpoint_id:
        return
    await thread.wait_for_jobs(PRUNE_JOB)
    try:
        await require_history(thread, step, channels)
    except DamagedThreadError:
        await thread.delete(names.checkpoint_key(*step.place))
        raise DamagedThreadError(
            "Another run overtook this one, and the checkpoint that this one stood on has been pruned. "
            "The thread goes on from the other run, without this one's results. "
            "Run a thread in one place at a time."
        ) from None


# This replica's clock is behind another's.


def check_order(at: Position, parent: Step, step: Step, source: str | None) -> None:
    """Refuse a child of the latest checkpoint that would not be the latest itself."""
    if step.checkpoint_id >= parent.checkpoint_id:
        return
    is_new = at.in_run or source in FORKS  # Otherwise it is put directly, as in a backfill.
    if is_new and parent.latest_for is at.reader and (ahead := ids.seconds_ahead(parent.checkpoint_id)) > 0:
        raise _skewed(ahead)
    logger.warning(
        "Checkpoint %r has a lower ID than its parent %r, so it will not be the thread's latest. "
        "IDs come from the clock: the replica that wrote the parent ran ahead, or this one runs behind.",
        step.checkpoint_id,
        parent.checkpoint_id,
    )


async def _wait_out_skew(thread: Thread, checkpoint_id: str, *, is_pinned: bool) -> None:
    if (ahead := ids.seconds_ahead(checkpoint_id)) > MAX_SKEW_SECONDS:
        if not is_pinned:  # A host finds a pinned run's results again, by their ID.
            raise _skewed(ahead)
    elif ahead > 0:
        await thread.client.sleep(ahead)


def _skewed(seconds: float) -> ConfigurationError:
    return ConfigurationError(
        f"The thread's latest checkpoint is {seconds:,.1f} seconds ahead of this machine's clock, so what is "
        "stored now would not become the latest. Nothing was stored. Synchronize the clocks of all replicas, "
        "or wait that long."
    )

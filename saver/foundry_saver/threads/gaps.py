"""Refusing a checkpoint that would hide a gap in its thread. A run is any object that is its alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import DamagedThreadError
from ..format import names
from ..format.entries import Filter, Kind, newest_first
from .activity import Notes
from .listing import scan
from .thread import Thread

logger = logging.getLogger("foundry_saver")

FIRST_STEP = -1  # of a run that began with no state


async def require_found(thread: Thread, ns: str, checkpoint_id: str) -> None:
    """Refuse to go on from a checkpoint that was looked for in vain.

    LangGraph would take it for a new thread, and the empty state would become the latest. That is right
    only if the thread has nothing left but failed attempts to start anew.
    """
    notes = thread.activity.on(ns, checkpoint_id)
    if notes.found is not False:
        return
    listed = await scan(thread, Filter(Kind.CHECKPOINT))
    left = newest_first(entry for entry in listed if entry.ns in ("", names.fit(ns)))
    began_anew = any(entry.parent_id == checkpoint_id and entry.step == FIRST_STEP for entry in left)
    if left and (not began_anew or any(entry.is_final for entry in left)):
        raise DamagedThreadError(
            f"Checkpoint {checkpoint_id!r} is not in this thread: it was pruned, deleted or has expired. "
            "Nothing was stored. Run without a checkpoint_id to go on from the latest, "
            "or choose one from `foundry-saver history`."
        )
    logger.warning("Checkpoint %r is gone with its whole thread, which starts anew.", checkpoint_id)
    notes.found, notes.was_read = None, False  # LangGraph 1.2.11 goes on to ask for its delta history


@contextmanager
def storing(notes: Notes, run: object, task_id: str | None = None) -> Iterator[None]:
    """Around the storing of a checkpoint, or of a task's results on it."""
    try:
        yield
    except BaseException:
        notes.failed_run = run
        raise
    if task_id:
        notes.stored_tasks.add(task_id)


def tasks_needed(parent: Notes, run: object) -> int:
    """How many tasks a delta checkpoint can count on finding on its parent.

    LangGraph 1.2.11 goes on to store a checkpoint whose parent, or whose parent's writes, it failed
    to store. Refusing that child leaves the thread at its last whole state.
    """
    if run is not None and parent.failed_run is run:
        raise DamagedThreadError(
            "This checkpoint was not stored, because the step before it could not be, and its "
            "DeltaChannel would have a gap. Run the thread again: it resumes from before the gap."
        )
    return len(parent.stored_tasks)

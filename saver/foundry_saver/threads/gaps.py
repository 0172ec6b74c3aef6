"""Refusing a checkpoint that would hide a gap in its thread. A run is any object that is its alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import DamagedThreadError
from .activity import Notes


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

"""What this process has seen one caller do to one thread. Forgetting it costs requests or a check."""

import asyncio
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from ..errors import DamagedThreadError

REMEMBERED_CHECKPOINTS = 512
REMEMBERED_STARTS = 64


@dataclass(slots=True)
class _Notes:
    read: bool = False
    stored_tasks: set[str] = field(default_factory=set)
    failed_run: object = None  # which could not store this checkpoint, or a task on it


class Ledger:
    """A checkpoint is named by its namespace and ID, and a run by any object that is its alone."""

    def __init__(self) -> None:
        self.fresh_since: int | None = None  # nothing that the thread needs was last written before this
        self.renewing = asyncio.Lock()
        # Where runs may have begun since the last renewal, each with its own `since`.
        self.starts: LRUCache[tuple[str, str], int] = LRUCache(REMEMBERED_STARTS)
        self._lock = threading.Lock()
        self._notes: LRUCache[tuple[str, str], _Notes] = LRUCache(REMEMBERED_CHECKPOINTS)

    def saw_age(self, since: int) -> None:
        self.fresh_since = since if self.fresh_since is None else min(since, self.fresh_since)

    def may_start_from(self, ns: str, checkpoint_id: str, since: int, stored_tasks: set[str]) -> None:
        self.saw_age(since)
        self.starts[ns, checkpoint_id] = since
        self._about(ns, checkpoint_id).stored_tasks = stored_tasks

    def renewed(self, starts: Collection[tuple[str, str]], now: int) -> None:
        for start in starts:
            self.starts.pop(start, None)
        self.fresh_since = min([now, *self.starts.values()])

    def saw(self, ns: str, checkpoint_id: str, *, present: bool) -> None:
        self._about(ns, checkpoint_id).read = present

    def has_read(self, ns: str, checkpoint_id: str) -> bool:
        return self._about(ns, checkpoint_id).read

    @contextmanager
    def storing(self, ns: str, checkpoint_id: str, run: object, task_id: str | None = None) -> Iterator[None]:
        """Around the storing of a checkpoint, or of a task's results on it."""
        try:
            yield
        except BaseException:
            self._about(ns, checkpoint_id).failed_run = run
            raise
        if task_id:
            self._about(ns, checkpoint_id).stored_tasks.add(task_id)

    def tasks_needed(self, ns: str, parent_id: str, run: object) -> int:
        """How many tasks a delta checkpoint can count on finding on its parent.

        LangGraph 1.2.11 goes on to store a checkpoint whose parent, or whose parent's writes, it failed
        to store. Refusing that child leaves the thread at its last whole state.
        """
        notes = self._about(ns, parent_id)
        if run is not None and notes.failed_run is run:
            raise DamagedThreadError(
                "This checkpoint was not stored, because the step before it could not be, and its "
                "DeltaChannel would have a gap. Run the thread again: it resumes from before the gap."
            )
        return len(notes.stored_tasks)

    def clear(self) -> None:
        with self._lock:
            self._notes.clear()

    def _about(self, ns: str, checkpoint_id: str) -> _Notes:
        with self._lock:
            return self._notes.setdefault((ns, checkpoint_id), _Notes())

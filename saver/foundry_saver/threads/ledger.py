"""What this process has seen one caller do to one thread. Forgetting it costs requests or a check."""

import asyncio
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from ..errors import DamagedThreadError

REMEMBERED_CHECKPOINTS = 512


@dataclass(slots=True)
class _Notes:
    read: bool = False
    lost: bool = False
    stored_tasks: set[str] = field(default_factory=set)
    lost_tasks: dict[str, set[str]] = field(default_factory=dict)  # with the channels they wrote


class Ledger:
    def __init__(self) -> None:
        self.fresh_since: int | None = None  # nothing that the thread needs was last written before this
        self.renewing = asyncio.Lock()
        self._lock = threading.Lock()
        self._notes: LRUCache[tuple[str, str], _Notes] = LRUCache(REMEMBERED_CHECKPOINTS)

    def saw_age(self, since: int) -> None:
        self.fresh_since = since if self.fresh_since is None else min(since, self.fresh_since)

    def restart_from(self, ns: str, checkpoint_id: str) -> None:
        """A reader sees only what was stored, so earlier failures no longer bear on what it writes next."""
        with self._lock:
            self._notes[ns, checkpoint_id] = _Notes()

    def saw(self, ns: str, checkpoint_id: str, *, present: bool) -> None:
        self._about(ns, checkpoint_id).read = present

    def has_read(self, ns: str, checkpoint_id: str) -> bool:
        return self._about(ns, checkpoint_id).read

    @contextmanager
    def storing_checkpoint(self, ns: str, checkpoint_id: str) -> Iterator[None]:
        notes = self._about(ns, checkpoint_id)
        try:
            yield
        except BaseException:
            notes.lost = True
            raise
        notes.lost = False

    @contextmanager
    def storing_task(self, ns: str, checkpoint_id: str, task_id: str, channels: set[str]) -> Iterator[None]:
        """`channels` are those of the task's ordinary writes."""
        notes = self._about(ns, checkpoint_id)
        try:
            yield
        except BaseException:
            with self._lock:
                notes.lost_tasks[task_id] = channels
            raise
        if channels:
            with self._lock:
                notes.lost_tasks.pop(task_id, None)
                notes.stored_tasks.add(task_id)

    def tasks_needed(self, ns: str, parent_id: str, delta_channels: Collection[str]) -> int:
        """How many tasks a delta checkpoint can count on finding on its parent.

        LangGraph 1.2.11 goes on to store a checkpoint whose parent, or whose parent's writes, it failed
        to store. Refusing that child leaves the thread at its last whole state.
        """
        notes = self._about(ns, parent_id)
        with self._lock:
            if notes.lost or any(lost.intersection(delta_channels) for lost in notes.lost_tasks.values()):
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

"""What this process has seen one caller do to one thread. Forgetting it costs requests or a check."""

import threading
from dataclasses import dataclass, field
from typing import Literal

from cachetools import LRUCache

from .freshness import Freshness

REMEMBERED_CHECKPOINTS = 512


@dataclass(slots=True)
class Notes:
    """On one checkpoint."""

    found: bool | None = None  # by the last lookup, if there was one
    was_read: bool = False  # at any time, so its history is never taken for empty
    run_began_at: str | None = None  # itself if it was read, and else as its parent
    stored_tasks: set[str] = field(default_factory=set)
    starts_run: bool = False
    step: int = 0
    ancestors: tuple[str, ...] = ()  # a guess at those that its delta channels need, nearest first
    rollup: Literal["begun", "stored"] | None = None
    failed_run: object = None  # which could not store this checkpoint, or a task on it


class Activity:
    def __init__(self) -> None:
        self.freshness = Freshness()
        self._lock = threading.Lock()  # a write begins on its caller's thread
        self._notes: LRUCache[tuple[str, str], Notes] = LRUCache(REMEMBERED_CHECKPOINTS)

    def on(self, ns: str, checkpoint_id: str) -> Notes:
        with self._lock:
            return self._notes.setdefault((ns, checkpoint_id), Notes())

    def clear(self) -> None:
        with self._lock:
            read = [checkpoint for checkpoint, notes in self._notes.items() if notes.was_read]
            self._notes.clear()
            self._notes.update((checkpoint, Notes(was_read=True)) for checkpoint in read)

"""Keeps a bounded record of the requests, in the order in which they ended."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from .service.calls import Call

CAPACITY = 10_000


@dataclass(frozen=True, slots=True)
class Entry:
    """Describes one request, and what became of it."""

    time: float
    operation: str  # "invalid" for a request that could not be parsed.
    store: str
    key: str
    tags: Mapping[str, str]
    user: str
    status: int | None  # None if the request was dropped before it ran, or its sender gave up.
    faults: tuple[str, ...]
    problem: str = ""  # This says why an invalid request was refused.
    number: int = field(default=0, compare=False)  # This counts valid requests as they begin.

    def __str__(self) -> str:
        subject = [self.operation, *(repr(part) for part in (self.store, self.key, self.problem) if part)]
        faults = f" [{', '.join(self.faults)}]" if self.faults else ""
        return f"{self.time:.3f} {' '.join(subject)} -> {self.status or 'no reply'}{faults}"


@dataclass(slots=True)
class Pending:
    """A request that has begun. `faults` grows as it meets the rules."""

    call: Call
    began_at: float
    number: int
    faults: list[str] = field(default_factory=list)

    def entry(self, time: float, status: int | None) -> Entry:
        """Describe the request for the journal."""
        call, faults = self.call, tuple(self.faults)
        return Entry(
            time, call.operation, call.store, call.key, call.tags, call.user, status, faults, "", self.number
        )


class Journal:
    """Holds the last 10,000 entries. Iterating gives the oldest first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: deque[Entry] = deque(maxlen=CAPACITY)
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Pending] = {}

    def begin(self, call: Call, now: float) -> Pending:
        """Number a request, and show it as waiting until it is passed to `end`."""
        with self._lock:
            pending = Pending(call, now, next(self._numbers))
            self._waiting[pending.number] = pending
        return pending

    def end(self, pending: Pending, status: int | None, now: float) -> None:
        """Record what became of a request that had begun."""
        with self._lock:
            del self._waiting[pending.number]
            self._entries.append(pending.entry(now, status))

    def record(self, entry: Entry) -> None:
        """Add a request that was refused before it could begin."""
        with self._lock:
            self._entries.append(entry)

    @property
    def waiting(self) -> list[Entry]:
        """The requests that have begun and not ended, as when a rule holds them."""
        with self._lock:
            return [pending.entry(pending.began_at, None) for pending in self._waiting.values()]

    def clear(self) -> None:
        """Forget the requests that have ended."""
        with self._lock:
            self._entries.clear()

    def __iter__(self) -> Iterator[Entry]:
        with self._lock:
            return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

"""Keeps a bounded record of the requests, in the order in which they ended."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

CAPACITY = 10_000


@dataclass(frozen=True, slots=True)
class Entry:
    """Describes one request, and what became of it."""

    time: float
    operation: str  # It is "invalid" for a request that could not be parsed.
    store: str
    key: str
    tags: Mapping[str, str]
    user: str
    status: int | None  # It is None if the request was dropped before it ran, or its sender gave up.
    faults: tuple[str, ...]
    problem: str = ""  # This says why an invalid request was refused.
    number: int = field(default=0, compare=False)  # This counts valid requests as they begin.

    def __str__(self) -> str:
        subject = [self.operation, *(repr(part) for part in (self.store, self.key, self.problem) if part)]
        faults = f" [{', '.join(self.faults)}]" if self.faults else ""
        return f"{self.time:.3f} {' '.join(subject)} -> {self.status or 'no reply'}{faults}"


class Journal:
    """Holds the last 10,000 entries. Iterating gives the oldest first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: deque[Entry] = deque(maxlen=CAPACITY)
        self._numbers = itertools.count(1)
        self._waiting: dict[int, tuple[Entry, Sequence[str]]] = {}

    def begin(self, entry: Entry, faults: Sequence[str]) -> int:
        """Number a request that may have to wait. The caller adds to `faults` as the request meets them."""
        with self._lock:
            number = next(self._numbers)
            self._waiting[number] = (entry, faults)
            return number

    def record(self, entry: Entry, number: int | None = None) -> None:
        """Add a request that has ended, with the number that `begin` gave it."""
        with self._lock:
            if number is not None:
                del self._waiting[number]
                entry = replace(entry, number=number)
            self._entries.append(entry)

    @property
    def waiting(self) -> list[Entry]:
        """These are the requests that have begun and not ended, as when a rule holds them."""
        with self._lock:
            return [
                replace(entry, number=number, faults=tuple(faults))
                for number, (entry, faults) in self._waiting.items()
            ]

    def clear(self) -> None:
        """Forget the requests that have ended."""
        with self._lock:
            self._entries.clear()

    def __iter__(self) -> Iterator[Entry]:
        with self._lock:
            return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

"""A bounded record of the requests, in the order in which they ended."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

CAPACITY = 10_000


@dataclass(frozen=True, slots=True)
class Entry:
    time: float
    operation: str  # "invalid" for a request that could not be parsed
    store: str
    key: str
    tags: Mapping[str, str]
    user: str
    status: int | None  # None when the connection was reset before the request ran, or its sender gave up
    faults: tuple[str, ...]
    problem: str = ""  # why an invalid request was refused

    def __str__(self) -> str:
        subject = [self.operation, *(repr(part) for part in (self.store, self.key, self.problem) if part)]
        faults = f" [{', '.join(self.faults)}]" if self.faults else ""
        return f"{self.time:.3f} {' '.join(subject)} -> {self.status or 'no reply'}{faults}"


class Journal:
    """The newest entries, oldest first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: deque[Entry] = deque(maxlen=CAPACITY)

    def record(self, entry: Entry) -> None:
        with self._lock:
            self._entries.append(entry)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def __iter__(self) -> Iterator[Entry]:
        with self._lock:
            return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

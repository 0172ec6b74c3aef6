"""The clock is the emulator's only source of time."""

import asyncio
import threading
import time
from typing import Self

from .errors import EmulatorError

MANUAL_START = 1_767_225_600  # 2026-01-01T00:00:00Z
LATEST = 253_402_300_799  # The last second of the year 9999.


class Clock:
    """A clock tells Unix time, and runs with real time until it is frozen. It can be moved either way."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._frozen = False
        self._offset_seconds = 0.0
        self._start = (self._frozen, self._offset_seconds)
        self._why_fixed: str | None = None

    @classmethod
    def manual(cls, start: float = MANUAL_START) -> Self:
        """Return a clock that is frozen at `start`, which is by default 2026-01-01T00:00:00Z."""
        clock = cls()
        clock.freeze()
        clock.set(start)
        clock._start = (True, start)
        return clock

    @property
    def frozen(self) -> bool:
        """A frozen clock moves only when it is told to, or when something waits on it."""
        return self._frozen

    def now(self) -> float:
        """Return the time in Unix seconds."""
        with self._lock:
            return min(self._base() + self._offset_seconds, LATEST)

    def set(self, unix_seconds: float) -> None:
        """Move to a time. One outside the years 1970 to 9999 raises `EmulatorError`."""
        self._require_movable()
        if not 0 <= unix_seconds <= LATEST:
            raise EmulatorError(f"The clock runs from 1970 to 9999 and cannot be set to {unix_seconds}.")
        with self._lock:
            self._offset_seconds = unix_seconds - self._base()

    def advance(self, seconds: float) -> None:
        """Move forward, or back when `seconds` is negative."""
        with self._lock:
            self.set(self.now() + seconds)

    def freeze(self) -> None:
        """Stop the clock at the time that it shows."""
        self._switch(frozen=True)

    def resume(self) -> None:
        """Let the clock run on from the time that it shows."""
        self._switch(frozen=False)

    def reset(self) -> None:
        """Go back to real time or, for a manual clock, to its start."""
        with self._lock:
            self._frozen, self._offset_seconds = self._start

    async def sleep(self, seconds: float) -> None:
        """Wait. A frozen clock jumps ahead instead, and waits that begin together overlap."""
        if not self._frozen:
            await asyncio.sleep(seconds)
            return
        until = min(self.now() + seconds, LATEST)
        await asyncio.sleep(0)
        with self._lock:
            self.set(max(until, self.now()))

    def _fix_to_real_time(self, why: str) -> None:
        """Refuse every later move with this message, and raise it now if the clock has been moved."""
        if self._frozen or self._offset_seconds:
            raise EmulatorError(why)
        self._why_fixed = why

    def _require_movable(self) -> None:
        if self._why_fixed:
            raise EmulatorError(self._why_fixed)

    def _switch(self, *, frozen: bool) -> None:
        if frozen == self._frozen:
            return
        self._require_movable()
        with self._lock:
            now = self.now()
            self._frozen = frozen
            self.set(now)

    def _base(self) -> float:
        return 0.0 if self._frozen else time.time()

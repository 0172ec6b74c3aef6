"""Catches the signals that would end a command, so that it can decide what to do."""

import signal
import sys
from queue import Empty, SimpleQueue

POLL_SECONDS = 0.02

if sys.platform == "win32":
    ENDING: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM)
    OTHERS: tuple[int, ...] = ()
else:
    ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    OTHERS = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)  # A program gives these a meaning of its own.


class Signals:
    """From construction on, these signals wait here and no longer end the process."""

    def __init__(self, numbers: tuple[int, ...] = ENDING) -> None:
        self._received: SimpleQueue[int] = SimpleQueue()
        for number in numbers:
            # A signal that is ignored, as SIGHUP is under nohup, must stay so for the command too.
            if number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: self._received.put(received))

    def next(self, timeout_seconds: float = POLL_SECONDS) -> int | None:
        """Return the oldest signal that waits, or None if none comes in time."""
        # A wait without a timeout misses signals that another thread receives.
        try:
            return self._received.get(timeout=timeout_seconds)
        except Empty:
            return None

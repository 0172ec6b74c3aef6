"""The signals that ask a command to end."""

import os
import signal
from queue import Empty, SimpleQueue

POLL_SECONDS = 0.02


class Signals:
    """From construction on, they wait here and no longer end the process."""

    def __init__(self, *, with_hangup: bool = False) -> None:
        self._received: SimpleQueue[int] = SimpleQueue()
        numbers = [signal.SIGINT, signal.SIGTERM]
        if with_hangup and os.name == "posix" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.append(signal.SIGHUP)
        for number in numbers:
            signal.signal(number, lambda received, _: self._received.put(received))

    def next(self, timeout_seconds: float = POLL_SECONDS) -> int | None:
        # A wait without a timeout misses signals that another thread receives.
        try:
            return self._received.get(timeout=timeout_seconds)
        except Empty:
            return None

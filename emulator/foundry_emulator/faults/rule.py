"""A rule is an armed fault, which decides on which of its matches to fire."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Self

from ..service.calls import Call
from .chance import Chance
from .spec import Fault


class Rule:
    """A rule is armed until `disarm()`, or until the end of its `with` block. `fired` counts its firings."""

    def __init__(self, fault: Fault, number: int, seed: int) -> None:
        self.fault = fault
        self.number = number
        self.fired = 0
        self.armed = True
        self.successor: Rule | None = None
        self.released: Future[bool] = Future()  # It tells held requests whether to go on.
        self.released.set_running_or_notify_cancel()  # Now no waiter can cancel it for the others.
        self._chance = Chance(seed, fault.as_written())
        self._lock = threading.Lock()
        self._has_fired = threading.Event()
        self._matches = 0
        self._current_second = 0
        self._matches_this_second = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disarm()

    def __repr__(self) -> str:
        return f"Rule({self.fault.as_written()}, fired={self.fired})"

    def disarm(self) -> None:
        """Stop firing. This ends an outage and lets held requests go on."""
        self._end(release=True)

    def hand_over(self, successor: "Rule") -> None:
        """Stop firing, and pass held requests to the rule that replaces this one."""
        self.successor = successor
        self.disarm()

    def abandon(self) -> None:
        """Stop firing, and drop held requests unrun."""
        self._end(release=False)

    def wait(self, timeout_seconds: float = 10) -> None:
        """Block until the rule has fired, as when a write is being held, or raise `TimeoutError`."""
        if not self._has_fired.wait(timeout_seconds):
            raise TimeoutError(f"{self} did not fire within {timeout_seconds} s.")

    def fire(self, call: Call, tags: Mapping[str, str], now: float, *, was_held: bool = False) -> int:
        """Return which firing this is, counted from 1, or 0 when the rule lets the call pass.

        A `hold` keeps every matching call that the rule before it held, whether or not it is due to fire.
        """
        with self._lock:
            if not self.armed:
                return 0
            stays_held = was_held and self.fault.effect == "hold" and self.fault.matches(call, tags)
            if not self._hits(call, tags, now) and not stays_held:
                return 0
            self.fired += 1
            self._has_fired.set()
            return self.fired

    def delay_seconds(self, call: Call) -> float:
        """Return the rule's `seconds` or, if that is a range, this call's draw from it."""
        shortest, longest = self.fault.seconds_range
        if shortest == longest:
            return shortest
        with self._lock:
            return shortest + (longest - shortest) * self._chance.draw(call, call.tags)

    def _end(self, *, release: bool) -> None:
        with self._lock:
            if self.armed:
                self.armed = False
                self.released.set_result(release)

    def _hits(self, call: Call, tags: Mapping[str, str], now: float) -> bool:
        if self.fault.effect == "outage" and self.fired:
            return self.fault.covers(call)
        if not self.fault.matches(call, tags):
            return False
        return self._is_over_rate(int(now)) and self._is_due(call, tags)

    def _is_over_rate(self, second: int) -> bool:
        if self.fault.per_second is None:
            return True
        if second != self._current_second:
            self._current_second = second
            self._matches_this_second = 0
        self._matches_this_second += 1
        return self._matches_this_second > self.fault.per_second

    def _is_due(self, call: Call, tags: Mapping[str, str]) -> bool:
        self._matches += 1
        if self.fault.nth is not None:
            return self._matches == self.fault.nth
        if self.fault.first is not None:
            return self._matches <= self.fault.first
        if self.fault.probability is not None:
            return self._chance.draw(call, tags) < self.fault.probability
        return True

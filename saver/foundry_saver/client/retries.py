"""A request that fails is tried again, within a budget.

Every request is retried, POST included. A write whose reply was lost therefore comes back as a conflict
with itself, and whoever sent it must look at what is stored before concluding anything.

azure-core's retry policy is not used, because it judges each request alone, and these must act together.
LangGraph goes on running steps while their writes fail, and then waits for each in turn. So once a request
has used up its tries, those that follow it closely, for the same caller and store, get only a few.
Throttling uses up no tries, and only some of a call's requests are retried at once.
"""

import asyncio
import logging
import time
import uuid
import zlib
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from cachetools import TTLCache

from .failures import Transient

T = TypeVar("T")

logger = logging.getLogger("foundry_saver")


class Budget(NamedTuple):
    """A request is given up once it has used any of these."""

    failures: int  # Throttling is not counted.
    seconds: float  # Without the waits that the store asks for.
    asked_seconds: float  # Those waits alone.
    attempt_seconds: float


@dataclass(slots=True)
class Used:
    """How much of its budget a request has used."""

    failures: int = 0
    seconds: float = 0
    asked_seconds: float = 0

    def add(self, failure: Transient, seconds: float) -> None:
        """Count a try that failed after so many seconds."""
        self.failures += 0 if failure.throttled else 1
        self.seconds += seconds
        self.asked_seconds += failure.wait_seconds

    def exceeds(self, budget: Budget) -> bool:
        """Tell whether the request is to be given up."""
        return (
            self.failures >= budget.failures
            or self.seconds >= budget.seconds
            or self.asked_seconds > budget.asked_seconds
        )


MAX_FAILURES = 10
TIME_LIMIT_SECONDS = 60
ASKED_LIMIT_SECONDS = 300
ATTEMPT_TIMEOUT_SECONDS = 20
BUDGET_IN_OUTAGE = Budget(failures=6, seconds=0.2, asked_seconds=2, attempt_seconds=2)
OUTAGE_MEMORY_SECONDS = 3  # From its last failure.
REMEMBERED_OUTAGES = 4096
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2
SPREAD = 0.1  # A wait that the store asks for is lengthened by up to this share.


class Retries:
    """Each connection has a jitter of its own, so that replicas do not retry in step.

    A `repeatable` one, for a simulation, has the same jitter every time, and ignores real time.
    """

    def __init__(self, sleep: Callable[[float], Awaitable[None]], *, repeatable: bool) -> None:
        self._sleep = sleep
        self._repeatable = repeatable
        self._seed = "" if repeatable else str(uuid.uuid4())
        self._now: Callable[[], float] = (lambda: 0) if repeatable else time.monotonic
        # For each scope, whether it was a write that failed.
        self._outages: TTLCache[Hashable, bool] = TTLCache(
            REMEMBERED_OUTAGES, OUTAGE_MEMORY_SECONDS, self._now
        )

    async def pause(self, failures: int, salt: str, *, at_least_seconds: float = 0) -> float:
        """Back off, and say for how long."""
        seconds = self._backoff_seconds(failures, salt, at_least_seconds)
        await self._sleep(seconds)
        return seconds

    async def run(
        self,
        attempt: Callable[[float | None], Awaitable[T]],
        *,
        turns: asyncio.Semaphore,
        scope: Hashable,
        writes: bool,
        salt: str,
        label: str,
    ) -> T:
        """Try until an attempt succeeds.

        Args:
            attempt: Makes one try, with the timeout that it is given.
            turns: Is held from the first retry to the last.
            scope: Requests with the same scope share an outage.
            writes: Whether the request changes anything.
            salt: Gives the request a jitter of its own.
            label: Names the request in the log.
        """
        used = Used()
        has_turn = False
        try:
            while True:
                started = self._now()
                try:
                    result = await attempt(None if self._repeatable else self._budget(scope).attempt_seconds)
                except Transient as raised:
                    failure = raised
                else:
                    self._end_outage(scope, writes)
                    return result
                used.add(failure, self._now() - started)
                budget = self._budget(scope)
                if used.exceeds(budget):
                    self._outages[scope] = writes or self._outages.get(scope, False)
                    raise failure.lasting()
                doublings = 0 if budget is BUDGET_IN_OUTAGE else max(used.failures - 1, 0)
                seconds = self._backoff_seconds(doublings, f"{used.failures}{salt}", failure.wait_seconds)
                logger.info("Retrying %s in %.2f s: %s.", label, seconds, failure)
                await self._sleep(seconds)
                used.seconds += seconds - failure.wait_seconds
                if not has_turn:
                    has_turn = await turns.acquire()
        finally:
            if has_turn:
                turns.release()

    def _end_outage(self, scope: Hashable, writes: bool) -> None:
        """Reads may work while writes do not, so a read does not end an outage of writes."""
        if scope in self._outages and (writes or not self._outages.get(scope)):
            self._outages.pop(scope, None)

    def _budget(self, scope: Hashable) -> Budget:
        if scope in self._outages:
            return BUDGET_IN_OUTAGE
        return Budget(MAX_FAILURES, TIME_LIMIT_SECONDS, ASKED_LIMIT_SECONDS, ATTEMPT_TIMEOUT_SECONDS)

    def _backoff_seconds(self, doublings: int, salt: str, at_least_seconds: float) -> float:
        jitter = 0.5 + zlib.crc32(f"{self._seed}{doublings}{salt}".encode()) / 2**33
        backoff = min(FIRST_PAUSE_SECONDS * 2.0**doublings, LONGEST_PAUSE_SECONDS)
        return at_least_seconds + jitter * (backoff + SPREAD * at_least_seconds)

"""The network is the only source of concurrency. Requests wait here, and the seed says how long.

Time passes only when every task is waiting, so real timing decides nothing.
"""

import asyncio
import heapq
import itertools
import random
import selectors
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from azure.core.exceptions import AzureError
from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import HttpRequest

from foundry_emulator import Emulator

from .coverage import pages_ahead

# This is the mean wait of an action's requests. It differs, so that one action can overtake another.
LATENCY_SECONDS = ContextVar("latency_seconds", default=0.01)
STALL_SHARE, STALL_FACTOR = 0.03, 30
MAX_STEPS = 50_000


class _Waiting(NamedTuple):
    transport: "ReplicaTransport"
    request: HttpRequest | None  # It is None for a sleep.
    seconds: float
    turn: asyncio.Future[None]

    @property
    def label(self) -> str:
        return f"{self.request.method} {self.request.url}" if self.request else ""


class Network(selectors.SelectSelector):
    """The network is the event loop's selector, which the loop asks to wait when it has nothing to do."""

    def __init__(self, emulator: Emulator, rng: random.Random) -> None:
        super().__init__()
        self.trace: list[str] = []
        self.counts: Counter[str] = Counter()
        self.lost_cursor_share = 0.0  # This share of pages is answered as if their cursor had vanished.
        self._transport = emulator.transport()
        self._lost_cursors: set[str] = set()
        self._clock = emulator.clock
        self._rng = rng
        self._elapsed_seconds = self._skipped_seconds = 0.0
        self._arrived: list[_Waiting] = []
        self._queue: list[tuple[float, int, _Waiting]] = []
        self._numbers = itertools.count()
        self._idle: asyncio.Future[None] | None = None
        self._late: set[asyncio.Task[None]] = set()

    def loop(self) -> asyncio.AbstractEventLoop:
        """Make an event loop that waits for this network, and whose timers keep its time."""
        loop = asyncio.SelectorEventLoop(self)
        loop.time = lambda: self._elapsed_seconds + self._skipped_seconds
        return loop

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Wake `run` once every task is waiting. If only a timer is left, let its time pass."""
        if timeout and not (self._arrived or self._queue):
            self._skipped_seconds += timeout
        elif timeout != 0:
            if self._idle is None or self._idle.done():
                raise RuntimeError("The simulation waits for something other than its network.")
            self._idle.set_result(None)
        return []

    async def run(self, on_step: Callable[[int], None]) -> bool:
        """Deliver requests until none is left, even in the background. Return False if they never end."""
        for step in range(MAX_STEPS):
            self._idle = asyncio.get_running_loop().create_future()
            await self._idle
            self._schedule()
            if not self._queue:
                return True
            on_step(step)
            due, _, waiting = heapq.heappop(self._queue)
            self._clock.advance(due - self._elapsed_seconds)
            self._elapsed_seconds = due
            self._deliver(waiting)
        return False

    def wait(
        self, transport: "ReplicaTransport", request: HttpRequest | None, seconds: float
    ) -> asyncio.Future[None]:
        """Return a future that is done when a request is due, or a sleep is over."""
        self._arrived.append(
            _Waiting(transport, request, seconds, asyncio.get_running_loop().create_future())
        )
        return self._arrived[-1].turn

    async def send(self, request: HttpRequest) -> Any:
        """Hand a request to the emulator, perhaps with a cursor that it will not find."""
        if "&after=" not in request.url:
            return await self._transport.send(request)
        # A cursor is lost only once, since an item that has really vanished is not listed again.
        if request.url not in self._lost_cursors and self._rng.random() < self.lost_cursor_share:
            self._lost_cursors.add(request.url)
            request.url = request.url.replace("&after=", "&after=gone")
        response = await self._transport.send(request)
        self.counts["refused cursors"] += response.status_code == 400
        return response

    def _schedule(self) -> None:
        # They are sorted, since the order in which they arrived may be that of a set.
        for waiting in sorted(self._arrived, key=lambda waiting: waiting.label):
            seconds = waiting.seconds
            if waiting.request:
                seconds *= self._rng.expovariate(1 / STALL_FACTOR if self._rng.random() < STALL_SHARE else 1)
            heapq.heappush(self._queue, (self._elapsed_seconds + seconds, next(self._numbers), waiting))
        self.counts["pages ahead"] += pages_ahead(each.label for each in self._arrived)
        self._arrived.clear()

    def _deliver(self, waiting: _Waiting) -> None:
        self.trace.append(waiting.label)
        if waiting.transport.crashed:
            waiting.turn.cancel()
        if not waiting.turn.cancelled():
            waiting.turn.set_result(None)
        elif waiting.request and self._rng.random() < 0.5:  # It was already on its way.
            self._late.add(task := asyncio.create_task(self._land(waiting.request)))
            task.add_done_callback(self._late.discard)

    async def _land(self, request: HttpRequest) -> None:
        with suppress(AzureError):
            await self.send(request)


class ReplicaTransport(AsyncHttpTransport[Any, Any]):
    """Each replica has a transport. Once the replica has crashed, whatever uses it is cancelled."""

    def __init__(self, network: Network) -> None:
        self.crashed = False
        self._network = network

    async def send(self, request: HttpRequest, **options: Any) -> Any:
        """Send a request when the network says so."""
        await self._wait(request, LATENCY_SECONDS.get())
        return await self._network.send(request)

    async def sleep(self, duration: float) -> None:
        """Wait in simulated time."""
        await self._wait(None, duration)

    async def open(self) -> None:
        """There is nothing to open."""

    async def close(self) -> None:
        """There is nothing to close."""

    async def __aexit__(self, *_: object) -> None:
        pass

    async def _wait(self, request: HttpRequest | None, seconds: float) -> None:
        if self.crashed:
            raise asyncio.CancelledError
        await self._network.wait(self, request, seconds)

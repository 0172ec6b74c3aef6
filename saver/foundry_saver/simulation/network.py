"""The only source of concurrency. Requests wait here, and the seed says which goes next."""

import asyncio
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from azure.core.exceptions import AzureError
from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import HttpRequest

from foundry_emulator import Emulator

REQUEST_SECONDS = 0.01
TURNS_TO_SETTLE = 6
MAX_STEPS = 200_000


@dataclass(order=True)
class _Waiting:
    due: float
    label: str
    request: HttpRequest | None = field(compare=False)  # None for a sleep
    reply: asyncio.Future[Any] = field(compare=False)


class Network(AsyncHttpTransport[Any, Any]):
    def __init__(self, emulator: Emulator, rng: random.Random) -> None:
        self.trace: list[str] = []
        self._emulator = emulator
        self._rng = rng
        self._elapsed_seconds = 0.0
        self._waiting: list[_Waiting] = []
        # The emulator answers on another thread while this loop stands still, so timing decides nothing.
        self._transport = emulator.transport()
        self._thread, self._runner = ThreadPoolExecutor(1), asyncio.Runner()

    async def send(self, request: HttpRequest, **options: Any) -> Any:
        return await self._wait(0, f"{request.method} {request.url}", request)

    async def sleep(self, duration: float) -> None:
        await self._wait(self._elapsed_seconds + duration, "", None)

    async def run(self, tasks: Sequence[asyncio.Task[Any]], on_step: Callable[[int], None]) -> bool:
        """Deliver requests until the tasks are done. False if they never are."""
        for step in range(MAX_STEPS):
            on_step(step)
            for _ in range(TURNS_TO_SETTLE):
                await asyncio.sleep(0)
            if all(task.done() for task in tasks):
                return True
            self._waiting = sorted(each for each in self._waiting if not each.reply.done())
            if self._waiting:
                self._pass_time(max(REQUEST_SECONDS, self._waiting[0].due - self._elapsed_seconds))
                ready = [each for each in self._waiting[1:] if each.due <= self._elapsed_seconds]
                self._deliver(self._rng.choice([self._waiting[0], *ready]))
        return False

    def shut_down(self) -> None:
        self._thread.submit(self._runner.close).result()
        self._thread.shutdown()

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass

    def _wait(self, due: float, label: str, request: HttpRequest | None) -> asyncio.Future[Any]:
        self._waiting.append(_Waiting(due, label, request, asyncio.get_running_loop().create_future()))
        return self._waiting[-1].reply

    def _pass_time(self, seconds: float) -> None:
        self._elapsed_seconds += seconds
        self._emulator.clock.advance(seconds)

    def _deliver(self, waiting: _Waiting) -> None:
        self.trace.append(waiting.label)
        try:
            sending = waiting.request and self._transport.send(waiting.request)
            waiting.reply.set_result(sending and self._thread.submit(self._runner.run, sending).result())
        except AzureError as error:
            waiting.reply.set_exception(error)

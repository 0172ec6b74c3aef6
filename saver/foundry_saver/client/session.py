"""A connection for callers on any thread or event loop, sync or async."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, Self, TypeVar

from .concurrency import Work
from .connection import Connection
from .endpoint import Endpoint
from .loop import LoopThread

S = TypeVar("S")
T = TypeVar("T")


class Session(Generic[S]):
    """Owns a connection and the loop it runs on. Opens on first use, and again after a close or a fork.

    `make_state` builds whatever its user keeps for as long as one connection lasts. Work made from the
    state of a connection that has since been closed raises a `SaverError` at its first request.
    """

    def __init__(self, endpoint: Endpoint, make_state: Callable[[Connection], S]) -> None:
        self.endpoint = endpoint
        self.uses_callers_loop = False  # for a simulation, whose seed cannot schedule another thread
        self._make_state = make_state
        self._lock = threading.Lock()
        self._opened: _Opened[S] | None = None

    def state(self) -> S:
        return self._open().state

    def run(self, work: Work[T]) -> T:
        return self._open().loop.run(work)

    async def arun(self, work: Work[T]) -> T:
        return await (work if self.uses_callers_loop else self._open().loop.arun(work))

    def close(self) -> None:
        """Wait for calls in progress and for background work, then release the connection."""
        if stopped := self._stop():
            stopped.result()

    async def aclose(self) -> None:
        if self.uses_callers_loop and self._opened:
            await self._opened.connection.aclose()
        if stopped := self._stop():
            await asyncio.wrap_future(stopped)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _open(self) -> "_Opened[S]":
        with self._lock:
            if self._opened is None or self._opened.pid != os.getpid():
                self._opened = _Opened(Connection(self.endpoint), self._make_state)
            return self._opened

    def _stop(self) -> Future[None] | None:
        with self._lock:
            opened, self._opened = self._opened, None
        return opened.loop.stop() if opened and opened.pid == os.getpid() else None


class _Opened(Generic[S]):
    def __init__(self, connection: Connection, make_state: Callable[[Connection], S]) -> None:
        self.pid = os.getpid()
        self.connection = connection
        self.state = make_state(connection)
        self.loop = LoopThread(connection.aclose)
        weakref.finalize(self, self.loop.stop).atexit = False

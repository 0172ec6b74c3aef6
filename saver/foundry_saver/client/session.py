"""A connection for callers on any thread or event loop, sync or async."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from .concurrency import SINGLE_THREADED, Work
from .connection import Connection
from .endpoint import Endpoint
from .loop import Runner

S = TypeVar("S")
T = TypeVar("T")


class Session(Generic[S]):
    """Owns a connection and the loop it runs on. Opens on first use, and again after a close or a fork.

    `make_state` builds whatever its user keeps for as long as one connection lasts. Work made from the
    state of a connection that has since been closed raises a `SaverError` at its first request.
    """

    def __init__(self, endpoint: Endpoint, make_state: Callable[[Connection], S]) -> None:
        self.endpoint = endpoint
        self.uses_callers_loop = False  # for a simulation: async calls only, and nothing left to chance
        self._make_state = make_state
        # By process. A fork's child leaves alone what it inherits: the lock may be held, the sockets in use.
        self._locks: dict[int, threading.Lock] = {}
        self._opened: dict[int, _Opened[S]] = {}

    def state(self) -> S:
        return self._open().state

    def run(self, work: Work[T]) -> T:
        runner = self._open().runner
        assert runner
        return runner.run(work)

    async def arun(self, work: Work[T]) -> T:
        if runner := self._open().runner:
            return await runner.arun(work)
        token = SINGLE_THREADED.set(True)
        try:
            return await work
        finally:
            SINGLE_THREADED.reset(token)

    def close(self) -> None:
        """Wait for calls in progress and for background work, then close the connection."""
        if (opened := self._take()) and opened.runner:
            opened.runner.stop().result()

    async def aclose(self) -> None:
        if opened := self._take():
            await (asyncio.wrap_future(opened.runner.stop()) if opened.runner else opened.connection.aclose())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _open(self) -> "_Opened[S]":
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._opened:
                connection = Connection(self.endpoint, repeatable=self.uses_callers_loop)
                self._opened[pid] = _Opened(connection, self._make_state(connection), self.uses_callers_loop)
            return self._opened[pid]

    def _take(self) -> "_Opened[S] | None":
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            return self._opened.pop(pid, None)


class SessionOwner:
    """How a saver or a store is closed."""

    _session: Session[Any]

    def close(self) -> None:
        """Wait for calls and background work, and release connections. A later call opens new ones.

        A `transport` is closed too, and azure-core's aiohttp transport cannot be used after that.
        """
        self._session.close()

    async def aclose(self) -> None:
        await self._session.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Opened(Generic[S]):
    def __init__(self, connection: Connection, state: S, uses_callers_loop: bool) -> None:
        self.connection = connection
        self.state = state
        self.runner = None if uses_callers_loop else Runner(connection)
        if self.runner:
            weakref.finalize(self, self.runner.stop).atexit = False

"""A session lets callers on any thread or event loop, sync or async, share one connection."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self, TypeVar

from .concurrency import SINGLE_THREADED, Work
from .connection import Connection
from .endpoint import Endpoint
from .loop import Runner
from .redirection import Redirection

S = TypeVar("S")
T = TypeVar("T")


class Session(Generic[S]):
    """A session owns a connection and its loop. It opens on first use, and again after a close or a fork.

    `make_state` builds whatever its user keeps for as long as one connection lasts. Work made from the
    state of a connection that has since been closed raises a `SaverError` at its first request.
    """

    def __init__(self, endpoint: Endpoint, make_state: Callable[[Connection], S]) -> None:
        self.endpoint = endpoint
        self.uses_callers_loop = False  # A simulation sets this, so that nothing is left to chance.
        self._make_state = make_state
        # These are kept by process id, since a fork's child may inherit a held lock and sockets in use.
        self._locks: dict[int, threading.Lock] = {}
        self._opened: dict[int, _Opened[S]] = {}

    def state(self) -> S:
        """Return what `make_state` built for the current connection, which is opened if need be."""
        return self._open().state

    def run(self, work: Work[T]) -> T:
        """Run work on the session's loop, and block until it ends."""
        runner = self._open().runner
        assert runner
        return runner.run(work)

    async def arun(self, work: Work[T]) -> T:
        """Run work on the session's loop, and await its result."""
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
        """Do as `close` does, without blocking the event loop."""
        if opened := self._take():
            await (asyncio.wrap_future(opened.runner.stop()) if opened.runner else opened.connection.aclose())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _redirected(self) -> "Session[S] | None":
        """Return the session that takes this one's place while a `Redirection` is active."""
        if self.endpoint.is_default and (redirection := Redirection.active()):
            return redirection.substitute(self, partial(Session, make_state=self._make_state))
        return None

    def _open(self) -> "_Opened[S]":
        if substitute := self._redirected():
            return substitute._open()
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._opened:
                connection = Connection(self.endpoint, repeatable=self.uses_callers_loop)
                self._opened[pid] = _Opened(connection, self._make_state(connection), self.uses_callers_loop)
            return self._opened[pid]

    def _take(self) -> "_Opened[S] | None":
        if substitute := self._redirected():
            return substitute._take()
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            return self._opened.pop(pid, None)


class SessionOwner:
    """A saver and a store are both closed in this way."""

    _session: Session[Any]

    def close(self) -> None:
        """Wait for calls and background work, and release connections. A later call opens new ones.

        A `transport` is closed too, and azure-core's aiohttp transport cannot be used after that.
        """
        self._session.close()

    async def aclose(self) -> None:
        """Do as `close` does, without blocking the event loop."""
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

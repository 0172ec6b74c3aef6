"""A session lets callers on any thread or event loop, sync or async, share one connection."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

from .concurrency import SINGLE_THREADED, Work
from .connection import Connection
from .endpoint import Endpoint
from .redirection import Redirection
from .runner import Runner

S = TypeVar("S")
T = TypeVar("T")


class Call(Protocol):
    """Runs work on the background loop. `Session.call_for` makes one."""

    def __call__(self, work: Work[T]) -> Work[T]: ...


class Session(Generic[S]):
    """A session owns a connection. It opens on first use, and again after a close or a fork.

    `make_state` builds whatever its user keeps for as long as one connection lasts. Work made from the
    state of a connection that has since been closed raises a `SaverError` at its first request.
    """

    def __init__(self, endpoint: Endpoint, make_state: Callable[[Connection], S]) -> None:
        self.endpoint = endpoint
        self.uses_callers_loop = False  # A simulation sets this, so that nothing is left to chance.
        self._make_state = make_state
        # By process id, since a fork's child may inherit a held lock and sockets in use.
        self._locks: dict[int, threading.Lock] = {}
        self._opened: dict[int, _Opened[S]] = {}

    def state(self) -> S:
        """Return what `make_state` built for the current connection, which is opened if need be."""
        return self._open().state

    def run(self, work: Work[T]) -> T:
        """Run work on the background loop, and block until it ends."""
        runner = self._open().runner
        assert runner
        return runner.run(work)

    async def arun(self, work: Work[T]) -> T:
        """Run work on the background loop, and await its result."""
        runner = self._open().runner
        if runner:
            return await runner.arun(work)
        token = SINGLE_THREADED.set(True)
        try:
            return await work
        finally:
            SINGLE_THREADED.reset(token)

    def call_for(self, *, is_async: bool) -> Call:
        """Return `arun`, or for a sync caller a form of `run` that suits `finish`."""

        async def blocking(work: Work[T]) -> T:
            return self.run(work)

        return self.arun if is_async else blocking

    def close(self) -> None:
        """Wait for calls in progress and for background work, then close the connection."""
        opened = self._take()
        if opened and opened.runner:
            opened.runner.close().result()

    async def aclose(self) -> None:
        """Do as `close` does, without blocking the event loop."""
        opened = self._take()
        if opened and opened.runner:
            # A caller that is cancelled must not leave the connection half closed.
            await asyncio.shield(asyncio.wrap_future(opened.runner.close()))
        elif opened:
            await opened.connection.aclose()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _in_effect(self) -> "Session[S]":
        """Return this session, or the one that takes its place while a `Redirection` is active."""
        redirection = Redirection.active() if self.endpoint.is_default else None
        if redirection:
            return redirection.substitute(self, partial(Session, make_state=self._make_state))
        return self

    def _open(self) -> "_Opened[S]":
        session, pid = self._in_effect(), os.getpid()
        with session._locks.setdefault(pid, threading.Lock()):
            if pid not in session._opened:
                session._opened[pid] = _Opened(session)
            return session._opened[pid]

    def _take(self) -> "_Opened[S] | None":
        session, pid = self._in_effect(), os.getpid()
        with session._locks.setdefault(pid, threading.Lock()):
            return session._opened.pop(pid, None)


class SessionOwner:
    """The ways to close a saver or a store."""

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
    def __init__(self, session: Session[S]) -> None:
        self.connection = Connection(session.endpoint, repeatable=session.uses_callers_loop)
        self.state = session._make_state(self.connection)
        self.runner = None if session.uses_callers_loop else Runner(self.connection)
        if self.runner:
            weakref.finalize(self, self.runner.abandon).atexit = False
        session.endpoint.announce()

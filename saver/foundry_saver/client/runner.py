"""A connection's work runs on the process's one background event loop, so all callers can share its pool.

That loop never stops, because a program's own exit handlers may run after ours and still need it. At exit
each connection finishes its work and lets go of its sockets, and from then on does so after every call.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from foundry_emulator import EmulatorError, run_blocking, shared_loop

from ..errors import ConfigurationError
from .concurrency import CALLER_LOOP, ThreadPerJob, Work
from .connection import Connection

T = TypeVar("T")

EXIT_GRACE_SECONDS = 5


class Runner:
    """Does one connection's work in the context of whoever hands it in, and closes it only when idle."""

    def __init__(self, connection: Connection) -> None:
        try:
            self._loop = connection.loop = shared_loop()
        except EmulatorError as error:
            raise ConfigurationError(str(error)) from None
        self._loop.set_default_executor(ThreadPerJob())
        self._connection = connection
        self._calls: set[asyncio.Task[Any]] = set()
        self._closing: Future[None] | None = None
        self.pid = os.getpid()
        _OPEN.add(self)

    def run(self, work: Work[T]) -> T:
        """Do the work on the loop, and block until it is done."""
        try:
            return run_blocking(self._tracked(work, None))
        except EmulatorError as error:
            work.close()
            raise ConfigurationError(str(error)) from None

    async def arun(self, work: Work[T]) -> T:
        """Do the work on the loop, for a caller that is on another."""
        tracked = self._tracked(work, asyncio.get_running_loop())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(tracked, self._loop))

    def close(self) -> Future[None]:
        """Close once running work has finished. This does not wait, so a finalizer may call it."""
        if self._closing is None:
            self._closing = self._when_idle(self._connection.aclose)
            self._closing.add_done_callback(lambda _: _OPEN.discard(self))
        return self._closing

    def abandon(self) -> None:
        """Close, unless this is a forked child, in which the loop does not run."""
        if self.pid == os.getpid():
            self.close()

    def release(self) -> Future[None]:
        """Let go of the connection's sockets once running work has finished."""
        return self._closing or self._when_idle(self._connection.release)

    async def _tracked(self, work: Work[T], caller_loop: asyncio.AbstractEventLoop | None) -> T:
        CALLER_LOOP.set(caller_loop)
        call = asyncio.current_task()
        assert call
        self._calls.add(call)
        try:
            return await work
        finally:
            self._calls.discard(call)
            if _EXITING.is_set() and not self._calls:
                await self._connection.release()

    def _when_idle(self, action: Callable[[], Work[None]]) -> Future[None]:
        async def wait_and_act() -> None:
            while self._calls:
                await asyncio.wait(self._calls)
            await action()

        return asyncio.run_coroutine_threadsafe(wait_and_act(), self._loop)


_OPEN: set[Runner] = set()
_EXITING = threading.Event()


@atexit.register
def _release_all() -> None:
    _EXITING.set()
    wait([runner.release() for runner in list(_OPEN) if runner.pid == os.getpid()], EXIT_GRACE_SECONDS)

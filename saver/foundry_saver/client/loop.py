"""The saver runs an event loop on a thread of its own, so that all callers can share one pool.

At exit the loop is not stopped, because a program's own exit handlers may run later and still need it.
It finishes its work and releases the connection, and from then on does so after each call.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from .concurrency import CALLER_LOOP, ThreadPerJob, Work
from .connection import Connection
from .failures import closed

T = TypeVar("T")

EXIT_GRACE_SECONDS = 5


class LoopThread:
    """This loop runs until the last of its users has left."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ThreadPerJob())
        self.users = 1
        self._on_stop: Callable[[], None] = lambda: None
        self.started = False

    @classmethod
    def join(cls) -> "LoopThread":
        """Return a new loop. Under gevent, share one, since its threads are greenlets on one real thread."""
        gevent = sys.modules.get("gevent.monkey")
        if gevent and gevent.is_module_patched("threading") and (others := _runners()):
            others[0].thread.users += 1
            return others[0].thread
        return cls()

    def start(self) -> None:
        """Start the thread. `join` does not, because under gevent this lets other greenlets run."""
        if not self.started:
            self.started = True
            try:
                threading.Thread(target=self._main, name="foundry-saver", daemon=True).start()
            except RuntimeError:  # Python 3.12 starts no thread once it is exiting.
                self.started = False

    def leave(self, then: Callable[[], None]) -> None:
        """Drop a user, stop if it was the last, and call `then`. Call this on the loop."""
        self.users -= 1
        if self.users:
            then()
        else:
            self._on_stop = then
            self.loop.stop()

    def _main(self) -> None:
        try:
            self.loop.run_forever()
            # A listing may have been left half read.
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()
            self._on_stop()


class Runner:
    """A runner does work in the context of whoever hands it in, and closes the connection after it."""

    def __init__(self, connection: Connection) -> None:
        self.pid = os.getpid()
        self.thread = LoopThread.join()
        self._connection = connection
        self._loop = self.thread.loop
        self._lock = threading.RLock()
        self._accepting = True
        self._running: set[asyncio.Task[Any]] = set()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()  # One waiter must not cancel it for all.
        _RUNNERS.add(self)
        self.thread.start()
        if self.thread.started:
            connection.loop = self._loop
        else:
            self._accepting = False
            self._stopped.set_result(None)

    def run(self, work: Work[T]) -> T:
        """Do the work on the loop, and block until it is done."""
        if not self.thread.started:
            with self._lock:
                return self._loop.run_until_complete(self._tracked(work, None))
        future = self._submit(work, None)
        try:
            return future.result()
        finally:
            future.cancel()  # This stops the work after Ctrl-C.

    async def arun(self, work: Work[T]) -> T:
        """Do the work on the loop, for a caller that is on another."""
        if not self.thread.started:
            return await self._tracked(work, None)
        return await asyncio.wrap_future(self._submit(work, asyncio.get_running_loop()))

    def stop(self) -> Future[None]:
        """Let running work finish, then close. This does not wait, so a finalizer may call it."""
        if self.pid == os.getpid():
            with self._lock:
                if self._accepting:
                    self._accepting = False
                    asyncio.run_coroutine_threadsafe(self._close(), self._loop)
        return self._stopped

    def release(self) -> Future[None]:
        """Let running work finish, then release the connection."""
        with self._lock:
            if not self._accepting:
                return self._stopped
            return asyncio.run_coroutine_threadsafe(self._when_idle(self._connection.release), self._loop)

    def _submit(self, work: Work[T], caller_loop: asyncio.AbstractEventLoop | None) -> Future[T]:
        with self._lock:
            if self._accepting:
                return asyncio.run_coroutine_threadsafe(self._tracked(work, caller_loop), self._loop)
        work.close()
        raise closed()

    async def _tracked(self, work: Work[T], caller_loop: asyncio.AbstractEventLoop | None) -> T:
        CALLER_LOOP.set(caller_loop)
        task = asyncio.current_task()
        assert task
        self._running.add(task)
        try:
            return await work
        finally:
            self._running.discard(task)
            if (_EXITING.is_set() or not self.thread.started) and not self._running:
                await self._connection.release()

    async def _when_idle(self, action: Callable[[], Work[None]]) -> None:
        while self._running:
            await asyncio.wait(self._running)
        await action()

    async def _close(self) -> None:
        try:
            await self._when_idle(self._connection.aclose)
        finally:
            _RUNNERS.discard(self)
            self.thread.leave(partial(self._stopped.set_result, None))


_RUNNERS: set[Runner] = set()  # These are not closed yet.
_EXITING = threading.Event()


def _runners() -> list[Runner]:
    return [runner for runner in list(_RUNNERS) if runner.pid == os.getpid()]


@atexit.register
def _release_all() -> None:
    _EXITING.set()
    wait([runner.release() for runner in _runners()], EXIT_GRACE_SECONDS)

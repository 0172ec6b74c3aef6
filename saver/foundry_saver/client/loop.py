"""An event loop on a thread of its own, so that callers on every thread and loop can share one pool.

At exit the loop is not stopped, because a program's own exit handlers may run later and still need it.
It finishes its work and releases the connection, and from then on does so after each call.
"""

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from .concurrency import CALLER_LOOP, Threads, Work
from .connection import Connection
from .failures import closed

T = TypeVar("T")

EXIT_GRACE_SECONDS = 5
# gevent takes a wait without a timeout for a deadlock, since it cannot see what another thread is doing.
FOREVER_SECONDS = 30 * 86_400


class LoopThread:
    """Runs work in the context of whoever hands it in, and closes the connection after the last of it."""

    def __init__(self, connection: Connection) -> None:
        self.pid = os.getpid()
        self._connection = connection
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(Threads())
        self._lock = threading.RLock()
        self._accepting = True
        self._stopping = asyncio.Event()
        self._running: set[asyncio.Task[Any]] = set()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()  # one impatient waiter must not cancel it for all
        self._has_thread = _start_thread(self._main)
        if self._has_thread:
            connection.loop = self._loop
            _LOOPS.add(self)
        else:
            self._stopped.set_result(None)

    def run(self, work: Work[T]) -> T:
        if not self._has_thread:
            with self._lock:
                return self._loop.run_until_complete(self._tracked(work, None))
        future = self._submit(work, None)
        try:
            return future.result(FOREVER_SECONDS)
        finally:
            future.cancel()  # after Ctrl-C

    async def arun(self, work: Work[T]) -> T:
        if not self._has_thread:
            return await self._tracked(work, None)
        return await asyncio.wrap_future(self._submit(work, asyncio.get_running_loop()))

    def stop(self) -> Future[None]:
        """Let running work finish, then close. This does not wait, so a finalizer may call it."""
        if self.pid == os.getpid():
            with self._lock:
                if self._accepting:
                    self._accepting = False
                    self._loop.call_soon_threadsafe(self._stopping.set)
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
            if (_EXITING.is_set() or not self._has_thread) and not self._running:
                await self._connection.release()

    async def _when_idle(self, action: Callable[[], Work[None]]) -> None:
        while self._running:
            await asyncio.wait(self._running)
        await action()

    def _main(self) -> None:
        # Not asyncio.run: it ends by starting a thread, which an exiting interpreter refuses.
        try:
            self._loop.run_until_complete(self._stopping.wait())
            self._loop.run_until_complete(self._when_idle(self._connection.aclose))
        finally:
            self._loop.close()
            self._stopped.set_result(None)


def _start_thread(main: Callable[[], None]) -> bool:
    gevent = sys.modules.get("gevent.monkey")
    try:
        if gevent and gevent.is_module_patched("threading"):
            # Its threads are greenlets, and asyncio allows one loop in each real thread.
            gevent.get_original("_thread", "start_new_thread")(main, ())
        else:
            threading.Thread(target=main, name="foundry-saver", daemon=True).start()
    except RuntimeError:  # Python 3.12 starts no thread once it is exiting
        return False
    return True


_LOOPS: weakref.WeakSet[LoopThread] = weakref.WeakSet()
_EXITING = threading.Event()


@atexit.register
def _release_all() -> None:
    _EXITING.set()
    wait([loop.release() for loop in list(_LOOPS) if loop.pid == os.getpid()], EXIT_GRACE_SECONDS)

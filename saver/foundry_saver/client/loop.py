"""An event loop on a thread of its own, so that callers on every thread and loop can share one pool."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

from ..errors import SaverError
from .concurrency import Work

T = TypeVar("T")

EXIT_GRACE_SECONDS = 5
CALLER_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("caller_loop", default=None)


class LoopThread:
    """Runs work in the context of whoever hands it in, and `clean_up` after the last of it."""

    def __init__(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._accepting = True
        self._stopping = asyncio.Event()
        self._running: set[asyncio.Task[Any] | None] = set()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()  # one impatient waiter must not cancel it for all
        self._thread = threading.Thread(target=self._main, args=[clean_up], name="foundry-saver", daemon=True)
        self._thread.start()
        atexit.register(self._finish_at_exit)

    def run(self, work: Work[T]) -> T:
        future = self._submit(work, None)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    async def arun(self, work: Work[T]) -> T:
        return await asyncio.wrap_future(self._submit(work, asyncio.get_running_loop()))

    def stop(self) -> Future[None]:
        """Let running work finish, then clean up. This does not wait, so a finalizer may call it."""
        with self._lock:
            if self._accepting:
                self._accepting = False
                self._loop.call_soon_threadsafe(self._stopping.set)
        return self._stopped

    def _submit(self, work: Work[T], caller_loop: asyncio.AbstractEventLoop | None) -> Future[T]:
        with self._lock:
            if self._accepting:
                return asyncio.run_coroutine_threadsafe(self._tracked(work, caller_loop), self._loop)
        work.close()
        raise SaverError("The saver was closed while this call was in progress.")

    async def _tracked(self, work: Work[T], caller_loop: asyncio.AbstractEventLoop | None) -> T:
        CALLER_LOOP.set(caller_loop)
        self._running.add(task := asyncio.current_task())
        try:
            return await work
        finally:
            self._running.discard(task)

    def _main(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        async def serve() -> None:
            await self._stopping.wait()
            await asyncio.gather(*filter(None, self._running), return_exceptions=True)
            await clean_up()

        # Not asyncio.run: it ends by starting a thread, which an exiting interpreter refuses.
        try:
            self._loop.run_until_complete(serve())
        finally:
            self._loop.close()
            atexit.unregister(self._finish_at_exit)
            self._stopped.set_result(None)

    def _finish_at_exit(self) -> None:
        self.stop()
        self._thread.join(EXIT_GRACE_SECONDS)

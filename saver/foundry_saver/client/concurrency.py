"""These helpers do several things at once."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar, TypeVarTuple

A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T")
Args = TypeVarTuple("Args")
Work = Coroutine[Any, Any, T]

# The caller of the current work is waiting on this loop. It is None if the caller is not async.
CALLER_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("caller_loop", default=None)
# The simulation sets this, since a seed cannot schedule other threads.
SINGLE_THREADED = ContextVar("single_threaded", default=False)


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """Return all the results, in order. The first failure cancels the rest, so none is left running."""
    works = list(works)
    if len(works) < 2:
        return [await work for work in works]
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def both(first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """Do as `gather` does, for two results of different types."""
    results: list[Any] = await gather([first, second])
    return results[0], results[1]


async def off_loop(function: Callable[[*Args], T], *args: *Args) -> T:
    """Run a slow function on another thread, so that the event loop goes on serving other calls."""
    if SINGLE_THREADED.get():
        return function(*args)
    return await asyncio.get_running_loop().run_in_executor(
        ThreadPerJob(), copy_context().run, function, *args
    )


class ThreadPerJob(ThreadPoolExecutor):
    """Each job gets a new thread. Unlike a pool, this still takes jobs while the interpreter exits."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Start a job, or do it here if no thread can be started."""
        outcome: Future[T] = Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function(*args, **kwargs))
                except BaseException as error:
                    outcome.set_exception(error)

        try:
            threading.Thread(target=run, name="foundry-saver-job", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread once it is exiting.
            run()
        return outcome

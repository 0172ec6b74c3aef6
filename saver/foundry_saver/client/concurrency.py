"""Doing several things at once, off the event loop, or with no loop at all."""

import asyncio
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar, TypeVarTuple

A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T")
Args = TypeVarTuple("Args")
Work = Coroutine[Any, Any, T]

# The loop on which the caller of the current work is waiting, or None if the caller is not async.
CALLER_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("caller_loop", default=None)
# The simulation sets this, since a seed cannot schedule other threads.
SINGLE_THREADED = ContextVar("single_threaded", default=False)

MAX_CONCURRENT_REQUESTS = 64  # A fan-out of 300 reopened no faster with more.
MAX_CONCURRENT_HEAVY_REQUESTS = 16


class Limits:
    """Bounds the requests that one call has in flight."""

    def __init__(self) -> None:
        self.requests = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
        # A store that throttles or fails gets fewer at once.
        self.retries = asyncio.Semaphore(MAX_CONCURRENT_HEAVY_REQUESTS)
        # Many large bodies would share the bandwidth so thinly that all of them timed out.
        self.large_bodies = asyncio.Semaphore(MAX_CONCURRENT_HEAVY_REQUESTS)


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """Return all the results, in order. The first failure cancels the rest, so none is left running."""
    works = list(works)
    if len(works) < 2:
        return [await work for work in works]
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await _cancel(tasks)
        raise


async def gather_stream(works: AsyncIterable[Awaitable[T]]) -> list[T]:
    """Do as `gather` does, but start each work as it arrives."""
    tasks = []
    try:
        async for work in works:
            tasks.append(asyncio.ensure_future(work))
        return await asyncio.gather(*tasks)
    except BaseException:
        await _cancel(tasks)
        raise


async def _cancel(tasks: Sequence[asyncio.Future[T]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def both(first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """Do as `gather` does, for two results of different types."""
    results: list[Any] = await gather([first, second])
    return results[0], results[1]


def has_failed(task: asyncio.Task[Any]) -> bool:
    """Tell whether a task has ended with no result. asyncio then no longer logs its error as unseen."""
    return task.done() and (task.cancelled() or task.exception() is not None)


def finish(work: Work[T]) -> T:
    """Run a coroutine that never waits, with no event loop.

    This lets logic for sync and async callers be written once: as a coroutine, which for a sync caller
    makes only blocking calls.
    """
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("Work for a sync caller has nothing to wait for.")


async def call_twin(owner: object, method: str, is_async: bool, /, *args: Any, **options: Any) -> Any:
    """Call a method or, for an async caller, its twin, whose name begins with an "a"."""
    if is_async:
        return await getattr(owner, f"a{method}")(*args, **options)
    return getattr(owner, method)(*args, **options)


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
        except RuntimeError:  # Python 3.12.0 to 3.12.2 start no thread in an exit handler.
            run()
        return outcome

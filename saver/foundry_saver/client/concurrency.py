"""Doing several things at once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar, TypeVarTuple

A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T")
Args = TypeVarTuple("Args")
Work = Coroutine[Any, Any, T]


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """All the results, in order. The first failure cancels the rest, so that none is left running."""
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
    results: list[Any] = await gather([first, second])
    return results[0], results[1]


async def off_loop(function: Callable[[*Args], T], *args: *Args) -> T:
    """Run a slow function on another thread, so that the event loop goes on serving other calls."""
    return await asyncio.to_thread(function, *args)

"""The jobs share these ways to time work, print tables and hold a figure to its limit."""

import inspect
import time
import uuid
from collections.abc import Callable
from statistics import median
from typing import Any

missed: list[str] = []  # The command exits with 1 if a job leaves anything here.


def heading(*cells: object) -> None:
    """Begin a Markdown table."""
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def limit(what: str, value: float, at_most: float) -> None:
    """Print whether a figure is within its limit."""
    if value > at_most:
        missed.append(what)
    print(f"{'MISSED' if value > at_most else 'ok'}: {what} is {value:,.2f}, and may be {at_most:,g}.")


async def seconds(work: Callable[[], Any]) -> float:
    """Time one call of a function, which may be async."""
    started = time.perf_counter()
    if inspect.isawaitable(result := work()):
        await result
    return time.perf_counter() - started


async def medians(*works: Callable[[], Any], repeats: int) -> list[float]:
    """Return the median seconds of each function. They take turns, so that all meet the same noise."""
    rounds = [[await seconds(work) for work in works] for _ in range(repeats)]
    return [median(samples) for samples in zip(*rounds, strict=True)]


def new_thread() -> Any:
    return {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 1000}

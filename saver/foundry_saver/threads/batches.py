"""Working through many items, some at a time."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from ..client.api import MAX_CONCURRENT_REQUESTS
from ..client.concurrency import gather
from ..progress import UNWATCHED, Progress

T = TypeVar("T")


async def in_stages(
    action: Callable[[T], Awaitable[object]], stages: Sequence[Sequence[T]], progress: Progress = UNWATCHED
) -> None:
    """A stage begins when the one before it is done."""

    async def drain(queue: Iterable[T]) -> None:
        for each in queue:
            await action(each)
            progress.advance()

    progress.begin(sum(map(len, stages)))
    for stage in stages:
        queue = iter(stage)  # shared, so that only so many values are in memory at once
        await gather(drain(queue) for _ in range(min(len(stage), MAX_CONCURRENT_REQUESTS)))

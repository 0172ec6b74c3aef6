"""`transfer` and `atransfer`: some threads at a time, where one that is refused does not stop the rest."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..client.concurrency import gather
from ..errors import ConfigurationError, TransferError
from .savers import SavedThread, Saver, finish
from .thread import REFUSALS, transfer_thread

OnProgress = Callable[[int, int], object]

_ID_IS_HIDDEN = "This may be the hash of a long id, which its saver did not store. Give the id in thread_ids."


def transfer(
    source: BaseCheckpointSaver[Any],
    target: BaseCheckpointSaver[Any],
    thread_ids: Iterable[object] | None = None,
    *,
    progress: OnProgress | None = None,
    max_concurrency: int = 4,
) -> dict[str, int]:
    """Copy threads from one LangGraph saver to another, so that they go on there as they would have here.

    The source is only read. Repeating a transfer stores what the target still lacks.

    Args:
        thread_ids: By default, every thread that the source lists for the current user.
        progress: Called in the caller's thread after each thread, with the number done and the total.
        max_concurrency: How many threads are worked on at once.

    Returns:
        For each thread, the number of checkpoints that were new to the target.

    Raises:
        TransferError: After the others are done, if a thread is missing or damaged in the source, or has
            diverged in the target. An outage stops the transfer at once, with the saver's own error.
    """
    job = _Transfer(Saver(source, False), Saver(target, False), progress, max_concurrency)
    chosen = finish(job.choose(thread_ids))
    pool = ThreadPoolExecutor(max_concurrency, "foundry-saver-transfer")
    try:
        # Each in a copy of this context, which says whom the calls are made for.
        futures = [pool.submit(copy_context().run, job.move_now, each) for each in chosen]
        for future in as_completed(futures):
            future.result()
            job.advance()
    finally:
        pool.shutdown(cancel_futures=True)
    return job.result()


async def atransfer(
    source: BaseCheckpointSaver[Any],
    target: BaseCheckpointSaver[Any],
    thread_ids: Iterable[object] | None = None,
    *,
    progress: OnProgress | None = None,
    max_concurrency: int = 4,
) -> dict[str, int]:
    """As `transfer`, through the savers' async methods."""
    job = _Transfer(Saver(source, True), Saver(target, True), progress, max_concurrency)
    queue = iter(await job.choose(thread_ids))

    async def drain() -> None:
        for thread_id in queue:
            await job.move(thread_id)
            job.advance()

    await gather(drain() for _ in range(max_concurrency))
    return job.result()


class _Transfer:
    def __init__(
        self, source: Saver, target: Saver, progress: OnProgress | None, max_concurrency: int
    ) -> None:
        for name, each in (("source", source), ("target", target)):
            if not isinstance(each.saver, BaseCheckpointSaver):
                raise ConfigurationError(
                    f"The {name} must be a LangGraph saver, not a {type(each.saver).__name__}. "
                    "A from_conn_string() gives its saver in a `with` block."
                )
        if max_concurrency < 1:
            raise ConfigurationError("max_concurrency must be 1 or more.")
        self._source, self._target, self._progress = source, target, progress
        self._stored: dict[str, int] = {}
        self._refused: dict[str, str] = {}
        self._done = self._total = 0

    async def choose(self, thread_ids: Iterable[object] | None) -> list[str]:
        if isinstance(thread_ids, str):
            raise ConfigurationError("thread_ids must be a list of ids, not one string.")
        found = await self._source.thread_ids() if thread_ids is None else {str(n): True for n in thread_ids}
        self._refused = {each: _ID_IS_HIDDEN for each, is_id in found.items() if not is_id}
        self._total = len(found) - len(self._refused)
        return [each for each, is_id in found.items() if is_id]

    async def move(self, thread_id: str) -> None:
        ends = SavedThread(self._source, thread_id), SavedThread(self._target, thread_id)
        try:
            self._stored[thread_id] = await transfer_thread(*ends)
        except REFUSALS as error:
            self._refused[thread_id] = str(error)

    def move_now(self, thread_id: str) -> None:
        finish(self.move(thread_id))

    def advance(self) -> None:
        self._done += 1
        if self._progress:
            self._progress(self._done, self._total)

    def result(self) -> dict[str, int]:
        stored, refused = dict(sorted(self._stored.items())), dict(sorted(self._refused.items()))
        if refused:
            first, reason = next(iter(refused.items()))
            raise TransferError(
                f"Threads transferred: {len(stored):,}. Refused, as `refused` lists: {len(refused):,}. "
                f"The first is {first!r}. {reason}",
                refused,
            )
        return stored

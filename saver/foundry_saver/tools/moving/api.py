"""`transfer` and `atransfer` move threads or memories. One that is refused does not stop the rest."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from ...client.concurrency import finish, gather
from ...errors import ConfigurationError, TransferError
from ...saver import FoundryCheckpointSaver
from .objects import refusing
from .savers import FoundryTarget, SavedThread, thread_ids_of, with_serde
from .stores import MemoryTransfer
from .thread import REFUSALS, transfer_thread

OnProgress = Callable[[int, int], object]

_ID_IS_HIDDEN = "This may be the hash of a long id, which its saver did not store. Give the id in thread_ids."


def transfer(
    source: BaseCheckpointSaver[Any] | BaseStore,
    target: BaseCheckpointSaver[Any] | BaseStore,
    thread_ids: Iterable[object] | None = None,
    *,
    namespace_prefix: tuple[str, ...] = (),
    progress: OnProgress | None = None,
    max_concurrency: int = 4,
) -> dict[str, int]:
    """Copy threads between two LangGraph savers, or memories between two LangGraph stores.

    A thread goes on in the target as it would have in the source. A memory is read back once it is stored.
    The source is only read, and repeating a transfer stores what the target still lacks.

    Args:
        source: The saver or store to read.
        target: The saver or store to write.
        thread_ids: The threads to copy. By default, all that the source lists for the current user.
        namespace_prefix: Limits the memories to those under this prefix.
        progress: Called in the caller's thread after each thread or namespace, with the number done and
            the total.
        max_concurrency: How many threads are worked on at once.

    Returns:
        For each thread, the number of checkpoints that were new to the target. For each namespace, with
        its labels joined by dots, the number of memories that were stored.

    Raises:
        ConfigurationError: An argument is wrong.
        TransferError: Some were refused, and the others are done. A thread is refused if it is missing or
            damaged in the source, holds a value that a serde cannot keep, or has diverged in the target.
            A memory is refused if the target cannot hold it, or has a later value. An outage stops the
            transfer at once, with its own error.
    """
    _check(source, target, thread_ids, namespace_prefix)
    if isinstance(source, BaseStore) and isinstance(target, BaseStore):
        return finish(MemoryTransfer(source, target, is_async=False).run(namespace_prefix, progress))
    job = _ThreadTransfer(source, target, progress, max_concurrency, is_async=False)
    chosen = finish(job.choose(thread_ids))
    pool = ThreadPoolExecutor(max_concurrency, "foundry-saver-transfer")
    try:
        # Each runs in a copy of this context, which says whom the calls are made for.
        futures = [pool.submit(copy_context().run, job.move_now, thread_id) for thread_id in chosen]
        for future in as_completed(futures):
            future.result()
            job.advance()
    finally:
        pool.shutdown(cancel_futures=True)
    return job.result()


async def atransfer(
    source: BaseCheckpointSaver[Any] | BaseStore,
    target: BaseCheckpointSaver[Any] | BaseStore,
    thread_ids: Iterable[object] | None = None,
    *,
    namespace_prefix: tuple[str, ...] = (),
    progress: OnProgress | None = None,
    max_concurrency: int = 4,
) -> dict[str, int]:
    """Do as `transfer` does, through the async methods of the savers or stores."""
    _check(source, target, thread_ids, namespace_prefix)
    if isinstance(source, BaseStore) and isinstance(target, BaseStore):
        return await MemoryTransfer(source, target, is_async=True).run(namespace_prefix, progress)
    job = _ThreadTransfer(source, target, progress, max_concurrency, is_async=True)
    queue = iter(await job.choose(thread_ids))

    async def drain() -> None:
        for thread_id in queue:
            await job.move(thread_id)
            job.advance()

    await gather(drain() for _ in range(max_concurrency))
    return job.result()


def _check(source: object, target: object, thread_ids: object, namespace_prefix: object) -> None:
    for name, end in (("source", source), ("target", target)):
        if not isinstance(end, BaseCheckpointSaver | BaseStore):
            raise ConfigurationError(
                f"The {name} must be a LangGraph saver or store, not a {type(end).__name__}. "
                "A from_conn_string() gives its saver or store in a `with` block."
            )
    if isinstance(source, BaseStore) != isinstance(target, BaseStore):
        raise ConfigurationError("Give two savers, to move threads, or two stores, to move memories.")
    has_stores = isinstance(source, BaseStore)
    if (has_stores and thread_ids is not None) or (not has_stores and namespace_prefix):
        raise ConfigurationError("thread_ids is only for savers, and namespace_prefix only for stores.")


class _ThreadTransfer:
    def __init__(
        self, source: Any, target: Any, progress: OnProgress | None, max_concurrency: int, *, is_async: bool
    ) -> None:
        if max_concurrency < 1:
            raise ConfigurationError("max_concurrency must be 1 or more.")
        self._source, self._target = source, target
        self._is_async = is_async
        self._progress = progress
        self._stored: dict[str, int] = {}
        self._refused: dict[str, str] = {}
        self._done = self._total = 0

    async def choose(self, thread_ids: Iterable[object] | None) -> list[str]:
        if isinstance(thread_ids, str):
            raise ConfigurationError("thread_ids must be a list of ids, not one string.")
        if thread_ids is None:
            found = await thread_ids_of(self._source, is_async=self._is_async)
        else:
            found = dict.fromkeys(map(str, thread_ids), True)
        self._refused = {name: _ID_IS_HIDDEN for name, is_id in found.items() if not is_id}
        self._total = len(found) - len(self._refused)
        return [name for name, is_id in found.items() if is_id]

    async def move(self, thread_id: str) -> None:
        source = with_serde(self._source, refusing(self._source.serde, "source"))
        target = with_serde(self._target, refusing(self._target.serde, "target"))
        kind = FoundryTarget if isinstance(target, FoundryCheckpointSaver) else SavedThread
        ends = SavedThread(source, thread_id, self._is_async), kind(target, thread_id, self._is_async)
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

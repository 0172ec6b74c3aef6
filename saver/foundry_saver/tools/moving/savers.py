"""Calls any LangGraph saver. A transfer is written once, as coroutines, which for sync savers never wait."""

import copy
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from ...client.concurrency import Work, call_twin
from ...format.entries import CheckpointRef
from ...saver import FoundryCheckpointSaver
from ...threads import Thread, Threads, config_of, visit_held
from .filling import fill_with
from .objects import SkippingSerde
from .snapshot import Arrival, Snapshot
from .spool import Spool
from .translation import task_paths

T = TypeVar("T")
Saver = BaseCheckpointSaver[Any]
Visitor = Callable[[CheckpointTuple], object]


def with_serde(saver: Saver, serde: SerializerProtocol) -> Saver:
    """Return a shallow copy, which shares the saver's storage. LangGraph changes a serde in the same way."""
    saver = copy.copy(saver)
    saver.serde = serde
    return saver


async def thread_ids_of(saver: Saver, *, is_async: bool) -> dict[str, bool]:
    """Map each thread's id to True, or to False if it may be only the hash of a longer id."""
    if isinstance(saver, FoundryCheckpointSaver):
        # Its `list(None)` would fetch every checkpoint, and pass over a thread that it cannot read.
        return await saver._arun(Threads.ids) if is_async else saver._run(Threads.ids)
    ids: dict[str, bool] = {}

    def note(saved: CheckpointTuple) -> None:
        ids[str(saved.config["configurable"]["thread_id"])] = True

    await _visit(with_serde(saver, SkippingSerde(saver.serde)), None, note, is_async=is_async)
    return ids


async def _visit(saver: Saver, config: RunnableConfig | None, visitor: Visitor, *, is_async: bool) -> None:
    """Some savers hold a lock while they list, so `visitor` must not call one."""
    if is_async:
        async for saved in saver.alist(config):
            visitor(saved)
    else:
        for saved in saver.list(config):
            visitor(saved)


@dataclass(frozen=True)
class SavedThread:
    """Each end of a transfer is one thread in one saver, called through its sync or its async methods."""

    saver: Saver
    thread_id: str
    is_async: bool

    async def snapshot(self, spool: Spool) -> Snapshot:
        """List the thread's checkpoints, in every namespace."""
        snapshot = Snapshot(self.thread_id, self.saver.serde, spool)
        await self._visit(snapshot.add)
        return snapshot

    async def histories(
        self, ref: CheckpointRef, channels: Collection[str]
    ) -> dict[str, DeltaChannelHistory]:
        """Return the seed and the writes from which the saver rebuilds each channel at a checkpoint."""
        if not channels:
            return {}
        config = config_of(self.thread_id, *ref)
        return dict(await self._call("get_delta_channel_history", config=config, channels=sorted(channels)))

    async def store(self, arrivals: Iterable[Arrival], *, is_new: bool) -> None:
        """Store each checkpoint after its writes, so that an interruption leaves an earlier state."""
        for arrival in arrivals:
            await self._put_writes(arrival)
            if arrival.is_new:
                saved, ns = arrival.saved, arrival.ref[0]
                parent = saved.parent_config or {
                    "configurable": {"thread_id": self.thread_id, "checkpoint_ns": ns}
                }
                # Every value goes, even one that the parent has.
                versions = saved.checkpoint["channel_versions"]
                await self._call("put", parent, saved.checkpoint, saved.metadata, versions)

    async def delete(self) -> None:
        """Delete the thread."""
        await self._call("delete_thread", self.thread_id)

    async def _put_writes(self, arrival: Arrival) -> None:
        config, paths = arrival.saved.config, task_paths(arrival.saved)
        for task_id, writes in arrival.tasks.items():
            await self._call("put_writes", config, writes, task_id, paths[task_id])
            # Some savers replace these only if they come alone.
            special = [write for write in writes if write[0] in WRITES_IDX_MAP]
            if not arrival.is_new and 0 < len(special) < len(writes):
                await self._call("put_writes", config, special, task_id, paths[task_id])

    async def _visit(self, visitor: Visitor) -> None:
        await _visit(
            self.saver, {"configurable": {"thread_id": self.thread_id}}, visitor, is_async=self.is_async
        )

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return await call_twin(self.saver, method, self.is_async, *args, **kwargs)


class FoundryTarget(SavedThread):
    """A thread of our own saver, which is filled many items at a time."""

    saver: FoundryCheckpointSaver

    async def store(self, arrivals: Iterable[Arrival], *, is_new: bool) -> None:
        """Store the arrivals. After an interruption, reads of the thread raise until it is done again."""
        await self._run(lambda thread: fill_with(thread, arrivals, is_new=is_new))

    async def _visit(self, visitor: Visitor) -> None:
        await self._run(lambda thread: visit_held(thread, visitor))

    async def _run(self, operation: Callable[[Thread], Work[T]]) -> T:
        def on_thread(threads: Threads) -> Work[T]:
            return operation(threads.named(self.thread_id))

        return await self.saver._arun(on_thread) if self.is_async else self.saver._run(on_thread)

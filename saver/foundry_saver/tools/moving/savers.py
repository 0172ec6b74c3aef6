"""Calls any LangGraph saver. A transfer is written once, as coroutines, which for sync savers never wait."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from ...errors import ConfigurationError
from ...format.entries import CheckpointRef
from ...saver import FoundryCheckpointSaver
from ...threads import Threads, config_of
from .objects import refusing_lost_objects


@dataclass(frozen=True)
class Saver:
    """A saver is called through either its sync or its async methods."""

    saver: BaseCheckpointSaver[Any]
    is_async: bool

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call the saver's method of this name, or its async twin."""
        if self.is_async:
            return await getattr(self.saver, f"a{method}")(*args, **kwargs)
        return getattr(self.saver, method)(*args, **kwargs)

    async def visit(
        self, config: RunnableConfig | None, visitor: Callable[[CheckpointTuple], object]
    ) -> None:
        """Call `visitor` with each checkpoint that the saver lists.

        Some savers hold a lock while they list, so `visitor` must neither call one nor raise.
        """
        if self.is_async:
            async for each in self.saver.alist(config):
                visitor(each)
        else:
            for each in self.saver.list(config):
                visitor(each)

    async def thread_ids(self) -> dict[str, bool]:
        """Map each thread's id to True, or to False if it may be only the hash of a longer id."""
        if isinstance(own := self.saver, FoundryCheckpointSaver):
            # Its `list(None)` would fetch every checkpoint, and pass over a thread that it cannot read.
            return await own._arun(Threads.ids) if self.is_async else own._run(Threads.ids)
        ids: dict[str, bool] = {}
        await self.visit(
            None, lambda each: ids.setdefault(str(each.config["configurable"]["thread_id"]), True)
        )
        return ids


@dataclass(frozen=True)
class SavedThread:
    """Each end of a transfer is one thread in one saver."""

    saver: Saver
    thread_id: str

    def refusing_lost_objects(self) -> "SavedThread":
        """Return a view of the thread whose reads raise if an object in it cannot be rebuilt."""
        return self._through_copy(serde=refusing_lost_objects(self.saver.saver.serde))

    def without_pruning(self) -> "SavedThread":
        """Return a view of the thread that ignores `keep_last`, which would prune what is still needed."""
        is_ours = isinstance(self.saver.saver, FoundryCheckpointSaver)
        return self._through_copy(_keep_last=None) if is_ours else self

    async def visit(self, visitor: Callable[[CheckpointTuple], object]) -> None:
        """Call `visitor` with each checkpoint of the thread, in every namespace."""
        await self.saver.visit({"configurable": {"thread_id": self.thread_id}}, visitor)

    async def get(self, ref: CheckpointRef) -> CheckpointTuple:
        """Return a checkpoint that was listed, or raise `ConfigurationError` if it has gone since."""
        found: CheckpointTuple | None = await self.saver.call("get_tuple", config_of(self.thread_id, *ref))
        if found is None:
            raise ConfigurationError(f"Checkpoint {ref[1]} was deleted during the transfer. Run it again.")
        return found

    async def histories(
        self, ref: CheckpointRef, channels: Collection[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return the seed and the writes from which the saver rebuilds each channel at a checkpoint."""
        histories: Mapping[str, DeltaChannelHistory] = await self.saver.call(
            "get_delta_channel_history", config=config_of(self.thread_id, *ref), channels=sorted(channels)
        )
        return histories

    async def put(
        self, ns: str, parent_id: str | None, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> None:
        """Store a checkpoint with all of its values, also those that its parent has."""
        parent = {"checkpoint_id": parent_id} if parent_id else {}
        config = {"configurable": {"thread_id": self.thread_id, "checkpoint_ns": ns, **parent}}
        await self.saver.call("put", config, checkpoint, metadata, checkpoint["channel_versions"])

    async def put_writes(
        self, ref: CheckpointRef, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        """Store one task's writes on a checkpoint."""
        await self.saver.call("put_writes", config_of(self.thread_id, *ref), writes, task_id, task_path)

    async def delete(self) -> None:
        """Delete the thread."""
        await self.saver.call("delete_thread", self.thread_id)

    def _through_copy(self, **attributes: object) -> "SavedThread":
        # A shallow copy shares the saver's storage. LangGraph makes one too, to give a saver another serde.
        saver = copy.copy(self.saver.saver)
        for name, value in attributes.items():
            setattr(saver, name, value)
        return replace(self, saver=replace(self.saver, saver=saver))

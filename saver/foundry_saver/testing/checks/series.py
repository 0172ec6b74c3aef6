"""A series stores checkpoints without a graph, and knows each by its step. A higher step has a higher ID."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, empty_checkpoint

from ...format.names import digest
from .harness import thread_id
from .savers import AnySaver
from .verdicts import Failed


@dataclass(frozen=True)
class Series:
    """The checkpoints of one namespace of one thread, as one saver sees them."""

    saver: AnySaver
    thread: RunnableConfig
    ns: str = ""

    def through(self, saver: AnySaver) -> "Series":
        """Return the same checkpoints as another saver sees them."""
        return replace(self, saver=saver)

    def within(self, ns: str) -> "Series":
        """Return the series in another namespace of the same thread."""
        return replace(self, ns=ns)

    def id(self, step: int) -> str:
        """Return the checkpoint ID of a step."""
        return f"{step:08x}-0000-6000-8000-{digest(thread_id(self.thread))[:12]}"

    def config(self, step: int | None = None) -> RunnableConfig:
        """Return the config of a step, or else of the latest checkpoint."""
        exact = {} if step is None else {"checkpoint_id": self.id(step)}
        return {"configurable": {**self.thread["configurable"], "checkpoint_ns": self.ns, **exact}}

    async def put(self, step: int, values: dict[str, Any] | None = None, **metadata: Any) -> None:
        """Store a checkpoint whose parent is the step before."""
        checkpoint = empty_checkpoint()
        checkpoint["id"] = self.id(step)
        checkpoint["channel_values"] = {"step": step} if values is None else values
        checkpoint["channel_versions"] = dict.fromkeys(checkpoint["channel_values"], step + 1)
        described = cast(CheckpointMetadata, {"source": "loop", "step": step, **metadata})
        parent = self.config(step - 1 if step else None)
        await self.saver.aput(parent, checkpoint, described, checkpoint["channel_versions"])

    async def put_each(self, steps: Iterable[int]) -> None:
        """Store these steps in the order given."""
        for step in steps:
            await self.put(step)

    async def write(self, step: int, task_id: str, writes: Sequence[tuple[str, Any]], path: str = "") -> None:
        """Store a task's writes on a step."""
        await self.saver.aput_writes(self.config(step), writes, task_id, path)

    async def get(self, step: int | None = None) -> CheckpointTuple:
        """Read a step, or else the latest. The scenario fails if it is absent."""
        found = await self.saver.aget_tuple(self.config(step))
        if found is None:
            wanted = "the latest checkpoint" if step is None else f"step {step}"
            raise Failed(f"{wanted} was not found")
        return found

    async def latest(self) -> int | None:
        """Return the step of the latest checkpoint, if there is one."""
        found = await self.saver.aget_tuple(self.config())
        return found.metadata["step"] if found else None

    async def history(self, before: int | None = None, **options: Any) -> list[int]:
        """Return the steps that `alist` gives."""
        bound = None if before is None else self.config(before)
        checkpoints = self.saver.alist(self.config(), before=bound, **options)
        return [saved.metadata["step"] async for saved in checkpoints]

    async def written(self, step: int) -> list[Any]:
        """Return the values of a step's pending writes, in order."""
        found = await self.get(step)
        return [value for _task_id, _channel, value in found.pending_writes or []]


def step_of(checkpoint_id: str) -> int:
    """Return the step that a series made this ID for."""
    return int(checkpoint_id[:8], 16)

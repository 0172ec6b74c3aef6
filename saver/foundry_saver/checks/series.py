"""Hand-made checkpoints, known by their step. A higher step has a higher ID."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, empty_checkpoint

from ..format.names import digest
from .harness import Saver, thread_id
from .verdicts import Failed


@dataclass(frozen=True)
class Series:
    saver: Saver
    thread: RunnableConfig
    ns: str = ""

    def through(self, saver: Saver) -> "Series":
        return replace(self, saver=saver)

    def within(self, ns: str) -> "Series":
        return replace(self, ns=ns)

    def id(self, step: int) -> str:
        return f"{step:08x}-0000-6000-8000-{digest(thread_id(self.thread))[:12]}"

    def config(self, step: int | None = None) -> RunnableConfig:
        exact = {} if step is None else {"checkpoint_id": self.id(step)}
        return {"configurable": {**self.thread["configurable"], "checkpoint_ns": self.ns, **exact}}

    async def put(self, step: int, values: dict[str, Any] | None = None, **metadata: Any) -> None:
        """Its parent is the step before."""
        checkpoint = empty_checkpoint()
        checkpoint["id"] = self.id(step)
        checkpoint["channel_values"] = {"step": step} if values is None else values
        checkpoint["channel_versions"] = dict.fromkeys(checkpoint["channel_values"], step + 1)
        described = cast(CheckpointMetadata, {"source": "loop", "step": step, **metadata})
        parent = self.config(step - 1 if step else None)
        await self.saver.aput(parent, checkpoint, described, checkpoint["channel_versions"])

    async def put_each(self, steps: Iterable[int]) -> None:
        for step in steps:
            await self.put(step)

    async def write(self, step: int, task_id: str, writes: Sequence[tuple[str, Any]], path: str = "") -> None:
        await self.saver.aput_writes(self.config(step), writes, task_id, path)

    async def get(self, step: int | None = None) -> CheckpointTuple:
        if found := await self.saver.aget_tuple(self.config(step)):
            return found
        raise Failed(f"{'the latest checkpoint' if step is None else f'step {step}'} was not found")

    async def latest(self) -> int | None:
        found = await self.saver.aget_tuple(self.config())
        return found.metadata["step"] if found else None

    async def history(self, before: int | None = None, **options: Any) -> list[int]:
        bound = None if before is None else self.config(before)
        return [
            each.metadata["step"] async for each in self.saver.alist(self.config(), before=bound, **options)
        ]

    async def written(self, step: int) -> list[Any]:
        """The values of a step's pending writes, in order."""
        return [value for _, _, value in (await self.get(step)).pending_writes or []]


def step_of(checkpoint_id: str) -> int:
    return int(checkpoint_id[:8], 16)

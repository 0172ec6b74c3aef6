"""Opening checkpoints that may be malformed, or closed to us."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from ..format import channels, tasks
from ..format.entries import Entry
from ..format.errors import unreadable
from ..format.records import RECORD_TYPES, CheckpointRecord, Record
from ..progress import Progress
from ..threads import Thread, fetch_listed, in_stages
from .inert import Opaque

A = TypeVar("A")
T = TypeVar("T")


class Contents(NamedTuple):
    checkpoint: dict[str, Any] | Opaque
    metadata: dict[str, Any] | Opaque

    @classmethod
    def of(cls, thread: Thread, record: CheckpointRecord) -> "Contents":
        contents = cls(thread.serializer.load(record.checkpoint), thread.serializer.load(record.metadata))
        match contents:
            case Opaque() | {"channel_values": dict(), "channel_versions": dict()}, Opaque() | dict():
                return contents
        raise unreadable("checkpoint", "does not hold a LangGraph checkpoint")

    def told(self, name: str) -> Any:
        """A field of the metadata, if that can be read."""
        return None if isinstance(self.metadata, Opaque) else self.metadata.get(name)

    @property
    def next_nodes(self) -> list[str] | None:
        """The nodes that a `StateGraph` would run from here. None when the checkpoint is closed."""
        if isinstance(self.checkpoint, Opaque):
            return None
        return channels.next_nodes(cast(Checkpoint, self.checkpoint))


def halt(writes: Sequence[Entry]) -> str | None:
    """ "paused" or "failed", if the writes on one checkpoint show a task that stopped so."""
    slots = {entry.slot for entry in tasks.visible(writes)}
    finished = {task for task, index in slots if index >= 0}
    unfinished = {index for task, index in slots if task not in finished}
    if WRITES_IDX_MAP[INTERRUPT] in unfinished:
        return "paused"
    return "failed" if WRITES_IDX_MAP[ERROR] in unfinished else None


async def read_record(thread: Thread, entry: Entry) -> Record | None:
    return await fetch_listed(thread, entry, RECORD_TYPES[entry.kind])


async def for_each(things: Sequence[A], action: Callable[[A], Awaitable[T]], progress: Progress) -> list[T]:
    """The results, in order. Only some actions run at a time."""
    results: dict[int, T] = {}

    async def keep(index: int) -> None:
        results[index] = await action(things[index])

    await in_stages(keep, [range(len(things))], progress)
    return [results[index] for index in range(len(things))]


def cause(error: Exception) -> str:
    """The first sentence of a saver's error. The rest is advice for someone who is running a graph."""
    return str(error).partition(". ")[0].removesuffix(".") + "."

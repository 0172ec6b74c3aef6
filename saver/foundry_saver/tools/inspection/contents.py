"""Opens checkpoints, which may be malformed, encrypted or pickled."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import START

from ...errors import DamagedThreadError
from ...format import channels
from ...format.entries import Entry
from ...format.errors import unreadable
from ...format.langgraph import PULL, PUSH
from ...format.records import RECORD_TYPES, CheckpointRecord, Record
from ...progress import Progress
from ...threads import Listing, Thread, fetch_listed, in_stages
from .values import Opaque

A = TypeVar("A")
T = TypeVar("T")


class Contents(NamedTuple):
    """A checkpoint and its metadata, decoded as far as they can be without a key."""

    checkpoint: dict[str, Any] | Opaque
    metadata: dict[str, Any] | Opaque

    @classmethod
    def of(cls, thread: Thread, record: CheckpointRecord) -> "Contents":
        """Decode a record. One that holds no LangGraph checkpoint raises `DamagedThreadError`."""
        contents = cls(thread.serializer.load(record.checkpoint), thread.serializer.load(record.metadata))
        match contents:
            case Opaque() | {"channel_values": dict(), "channel_versions": dict()}, Opaque() | dict():
                return contents
        raise unreadable("checkpoint", "does not hold a LangGraph checkpoint")

    def told(self, name: str) -> Any:
        """Return a field of the metadata, or None if the metadata cannot be opened."""
        return None if isinstance(self.metadata, Opaque) else self.metadata.get(name)

    @property
    def next_nodes(self) -> list[str] | None:
        """A `StateGraph` runs these nodes from here. They are None if the checkpoint does not tell."""
        if isinstance(self.checkpoint, Opaque):
            return None
        # Before version 3, and in a bare `Pregel`, only the graph knows which channel starts which node.
        written = self.checkpoint["channel_versions"]
        is_bare = "__input__" in (self.checkpoint.get("versions_seen") or ()) and START not in written
        if is_bare or (written and self.checkpoint.get("v") in (1, 2)):
            return None
        return channels.next_nodes(cast(Checkpoint, self.checkpoint))

    def node_at(self, task_path: str) -> str | None:
        """Name the node of the task with this path. A call of a `@task` function has none."""
        match _parts_of(task_path):
            case [kind, *name] if kind == PULL:
                return ", ".join(name)
            case [kind, index, _] if kind == PUSH and index.isdecimal() and isinstance(self.checkpoint, dict):
                return dict(enumerate(channels.sent_nodes(cast(Checkpoint, self.checkpoint)))).get(int(index))
        return None


def is_call(task_path: str) -> bool:
    """Tell whether this is the path of a call of a `@task` function, which begins with its caller's."""
    match _parts_of(task_path):
        case [kind, second, *_]:
            return kind == PUSH and not second.isdecimal()
    return False


def _parts_of(task_path: str) -> list[str]:
    """Split a task's path into its kind, its node or index, and the rest."""
    return task_path.removeprefix("~").split(", ", 2)


def is_interrupt(write: Entry) -> bool:
    """Tell from a write's listing alone whether it holds an interrupt."""
    try:
        return write.slot[1] == WRITES_IDX_MAP[INTERRUPT]
    except DamagedThreadError:  # This is reported where the write's own checkpoint is read.
        return False


async def read_record(thread: Thread, entry: Entry) -> Record | None:
    """Fetch a listed item of any kind, or return None if it is gone."""
    return await fetch_listed(thread, entry, RECORD_TYPES[entry.kind])


async def for_each(things: Sequence[A], action: Callable[[A], Awaitable[T]], progress: Progress) -> list[T]:
    """Run an action on each thing, a few at a time, and return the results in order."""
    results: dict[int, T] = {}

    async def keep(index: int) -> None:
        results[index] = await action(things[index])

    await in_stages(keep, [range(len(things))], progress)
    return [results[index] for index in range(len(things))]


def require_known_format(listing: Listing) -> None:
    """Raise if a newer release wrote one of a listing's items, which this one would misread."""
    for entry in listing.entries:
        entry.require_known_format()

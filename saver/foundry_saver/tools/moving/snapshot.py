"""A thread as one listing showed it."""

from collections.abc import Iterable
from typing import NamedTuple

import ormsgpack
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from ...format import langgraph
from ...format.channels import Channels
from ...format.entries import CheckpointRef
from ...threads import config_of
from .spool import Span, Spool
from .translation import WritesByTask

STAND_IN = "stands_in_for_pruned_history"  # This key is in the metadata of a stand-in.


class Shape(NamedTuple):
    """A transfer is planned from this much of each checkpoint, so that it need not hold their values."""

    parent: CheckpointRef | None
    channels: Channels
    is_stand_in: bool
    has_transcript: bool
    span: Span


class Arrival(NamedTuple):
    """What the target lacks of one checkpoint."""

    ref: CheckpointRef
    saved: CheckpointTuple
    tasks: WritesByTask
    is_new: bool  # Otherwise it has the checkpoint, and lacks only the writes of these tasks.


class Snapshot:
    """The shapes of the checkpoints are in memory. Their values are in a spool, in their saver's form."""

    def __init__(self, thread_id: str, serde: SerializerProtocol, spool: Spool) -> None:
        self.shapes: dict[CheckpointRef, Shape] = {}
        self._thread_id, self._serde, self._spool = thread_id, serde, spool

    def add(self, saved: CheckpointTuple) -> None:
        """Keep a checkpoint with its writes."""
        checkpoint, dump = saved.checkpoint, self._serde.dumps_typed
        ns, parent_id = saved.config["configurable"].get("checkpoint_ns", ""), parent_of(saved)
        writes = [(task_id, channel, dump(value)) for task_id, channel, value in saved.pending_writes or ()]
        self.shapes[ns, checkpoint["id"]] = Shape(
            (ns, parent_id) if parent_id else None,
            Channels.of(checkpoint, saved.metadata),
            STAND_IN in saved.metadata,
            any(map(langgraph.is_transcript_ref, checkpoint["channel_values"].values())),
            self._spool.add(ormsgpack.packb([dump(checkpoint), dump(saved.metadata), writes])),
        )

    def get(self, ref: CheckpointRef) -> CheckpointTuple:
        """Return a checkpoint with its writes."""
        shape, load = self.shapes[ref], self._serde.loads_typed
        checkpoint, metadata, writes = ormsgpack.unpackb(self._spool.get(shape.span))
        return CheckpointTuple(
            config_of(self._thread_id, *ref),
            load(tuple(checkpoint)),
            load(tuple(metadata)),
            config_of(self._thread_id, *shape.parent) if shape.parent else None,
            [(task_id, channel, load(tuple(value))) for task_id, channel, value in writes],
        )

    def with_ancestors(self, refs: Iterable[CheckpointRef | None]) -> list[CheckpointRef]:
        """Return these checkpoints and their ancestors, as far as the thread has them, with parents first."""
        ordered: dict[CheckpointRef, None] = {}
        for ref in refs:
            path: dict[CheckpointRef, None] = {}
            while ref and ref in self.shapes and ref not in ordered and ref not in path:
                path[ref] = None
                ref = self.shapes[ref].parent
            ordered |= dict.fromkeys(reversed(path))
        return list(ordered)

    def oldest_first(self) -> list[CheckpointRef]:
        """Order the checkpoints by ID, but with no child before its parent."""
        return self.with_ancestors(sorted(self.shapes, key=lambda ref: ref[::-1]))


def parent_of(saved: CheckpointTuple) -> str | None:
    """Return the ID of a checkpoint's parent, or None if it has none."""
    return str(saved.parent_config["configurable"]["checkpoint_id"]) if saved.parent_config else None

"""Serves a reader that rebuilds delta channels by `get_tuple` alone, from parent to parent.

LangGraph does so behind a wrapper that forwards only the abstract methods, as its server's does, and it stops
quietly at the first parent that is missing. So a missing parent is answered with a stand-in, which holds all
of its child's history, or with an error.
"""

from typing import Any, NoReturn, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..format import names
from ..format.delta import DeltaHistory
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.errors import missing_history
from ..format.records import CheckpointRecord
from .delta import DeltaReader, decoded, history_of_step
from .items import fetch
from .listing import scan
from .run import Loaded, Run, config_of
from .thread import Thread


class _OnlyValues(dict[str, Any]):
    """A stand-in's checkpoint has values for the walk. Any other use of it as a state raises."""

    def __missing__(self, key: str) -> NoReturn:
        raise DamagedThreadError(
            "This checkpoint was pruned or has expired. Only what later checkpoints need of it is left."
        )


def expect_parent(thread: Thread, child: Loaded) -> None:
    """Note that a walk may go on from a checkpoint to its parent."""
    record = child.record
    thread.memory.children[thread.memory_key(record.checkpoint_ns, record.parent_checkpoint_id)] = child.entry


def coming_from(thread: Thread, ns: str, checkpoint_id: str) -> Entry | None:
    """Return the child of a checkpoint that this caller has just read, if any."""
    return thread.memory.children.pop(thread.memory_key(ns, checkpoint_id), None)


def lacks_writes(loaded: Loaded, child: Entry | None) -> bool:
    """Tell whether a checkpoint shows fewer tasks than its child is built from."""
    finished = {write.task_id for write in loaded.writes if write.index >= 0}
    return child is not None and len(finished) < (child.tasks_needed or 0)


async def stand_in(
    thread: Thread, ns: str, checkpoint_id: str, child: Entry | None
) -> CheckpointTuple | None:
    """Answer for a checkpoint that is gone. Return None unless some walk may have come to it."""
    # A walk begins by reading its checkpoint again, and would give one that is gone empty channels.
    just_read = thread.memory.just_read.pop(thread.memory_key(ns, checkpoint_id), None)
    if just_read and child is None:
        raise missing_history((), "the checkpoint that was just read has expired or been deleted")
    return _holding(thread, ns, checkpoint_id, await history_of_child(thread, ns, checkpoint_id, child))


async def stand_in_for_run(thread: Thread, run: Run, start: Loaded) -> CheckpointTuple | None:
    """Answer for the parent of a run's start, gone or not, which spares the run the rest of the walk."""
    channels = await DeltaReader(thread).uncarried_channels(start.entry, start.record)
    history = await history_of_step(thread, run.step(run.start_id), channels)
    return _holding(thread, run.ns, start.record.parent_checkpoint_id, history)


async def history_of_child(
    thread: Thread, ns: str, parent_id: str, known: Entry | None = None
) -> DeltaHistory:
    """Return the history of a missing checkpoint's child. It is empty if no child needs one."""
    reader = DeltaReader(thread)

    async def history_of(child: Entry) -> DeltaHistory:
        found = await fetch(thread, child.key, CheckpointRecord)
        if found is None:
            raise missing_history((), "a checkpoint that was just read has expired or been deleted")
        is_child = found[1].parent_checkpoint_id == parent_id
        return await reader.whole_history(*found) if is_child else DeltaHistory()

    histories = await gather(map(history_of, [known] if known else await _children(thread, ns, parent_id)))
    histories = [history for history in histories if history.tail]
    if any(history != histories[0] for history in histories):
        raise missing_history((), "the checkpoint at which two branches part has expired or been deleted")
    return histories[0] if histories else DeltaHistory()


async def _children(thread: Thread, ns: str, parent_id: str) -> list[Entry]:
    """The published saver does not tag parents, so of its checkpoints the next by ID is taken for a child."""
    listed = newest_first(await scan(thread, Filter(Kind.CHECKPOINT, names.fit(ns))))
    untagged = [entry for entry in listed if entry.parent_id is None and entry.checkpoint_id > parent_id]
    return [entry for entry in listed if entry.parent_id == parent_id] + untagged[-1:]


def _holding(thread: Thread, ns: str, checkpoint_id: str, history: DeltaHistory) -> CheckpointTuple | None:
    histories = {channel: decoded(thread, history, channel) for channel in history.tail}
    writes = [write for own in histories.values() for write in own["writes"]]
    seeds = {channel: own["seed"] for channel, own in histories.items() if "seed" in own}
    if not writes and not seeds:
        return None
    checkpoint = cast(Checkpoint, _OnlyValues(channel_values=seeds))
    config = config_of(thread.address.thread_id, ns, checkpoint_id)
    return CheckpointTuple(config, checkpoint, CheckpointMetadata(), None, writes)

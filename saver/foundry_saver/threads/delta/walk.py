"""Serves a reader that rebuilds delta channels by `get_tuple` alone, from parent to parent.

LangGraph does so behind a wrapper that forwards only the abstract methods, as its server's does, and it
stops quietly at the first parent that is missing. So a parent's ID carries how far such a walk has come.
Where the ancestors end, the walk is given the rest of the history in one stand-in, or an error.
"""

from typing import Any, NoReturn, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple, PendingWrite

from ...errors import DamagedThreadError
from ...format import channels
from ..runs import Position, Walk, config_of
from ..thread import Thread
from .ancestry import Ancestry
from .read import delta_history, vanished


class _OnlyValues(dict[str, Any]):
    """A stand-in's checkpoint has values for the walk. Any other use of it as a state raises."""

    def __missing__(self, key: str) -> NoReturn:
        raise DamagedThreadError(
            "This checkpoint was pruned or has expired. Only what later checkpoints need of it is left."
        )


def walk_on(walk: Walk | None, found: CheckpointTuple, tasks_needed: int) -> Walk | None:
    """Return how far a walk has come after this checkpoint, or None if it needs no parent."""
    if walk is None:
        target_id = str(found.config["configurable"]["checkpoint_id"])
        walk = Walk(target_id, frozenset(channels.unstored(found.checkpoint)), (), tasks_needed)
    else:
        writes = [
            (task, channel) for task, channel, _ in found.pending_writes or () if channel in walk.unseeded
        ]
        unseeded = walk.unseeded.difference(found.checkpoint["channel_values"])
        walk = Walk(walk.target_id, unseeded, (*walk.handed, *reversed(writes)), tasks_needed)
    return walk if walk.unseeded else None


async def rest_of(thread: Thread, at: Position, walk: Walk) -> CheckpointTuple | None:
    """Return a stand-in for the ancestors that a walk has not met, or None if they hold nothing for it."""
    ancestry = Ancestry(thread, at.ns)
    await ancestry.list_all()
    if await ancestry.record(walk.target_id) is None:
        raise vanished()
    wanted = sorted(walk.unseeded.intersection(await ancestry.delta_channels(walk.target_id) or ()))
    histories = await delta_history(thread, Position(at.ns, walk.target_id), wanted, ancestry)
    for task_id, channel in walk.handed:
        # A rollup lacks the writes that an ancestor was given after it was made.
        if channel in histories and (own := histories[channel]["writes"]) and own[-1][0] == task_id:
            own.pop()
    writes: list[PendingWrite] = [write for history in histories.values() for write in history["writes"]]
    seeds = {channel: history["seed"] for channel, history in histories.items() if "seed" in history}
    if not writes and not seeds:
        return None
    checkpoint = cast(Checkpoint, _OnlyValues(channel_values=seeds))
    config = config_of(thread.address.thread_id, at.ns, at.checkpoint_id)
    return CheckpointTuple(config, checkpoint, CheckpointMetadata(), None, writes)

"""Gives a run's next checkpoint its history: its parent's, plus the writes on that parent.

Two requests must come before that checkpoint. A long tail is sealed into a segment, which must exist before
anything names it. And the parent is looked for, since its segments go once it is pruned, and since a thread
that was deleted must not come back. Both are made beside the parent's writes, so they cost no round trip.
"""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar

from ..client.concurrency import has_failed
from ..errors import DamagedThreadError
from ..format.channels import Channels
from ..format.delta import DeltaHistory, Stretch
from .delta import history_of_step
from .items import remove, store
from .listing import Listing
from .run import Run, Step, Upkeep
from .thread import Thread

T = TypeVar("T")


def prepare_child(thread: Thread, run: Run, parent: Step, *, after_node: bool) -> None:
    """Begin the requests that a child of this step will wait for. `after_node` says that time has passed."""
    if parent.stored is None:
        return
    has_delta = bool(parent.stored.channels.delta or parent.stored.record.history)
    if has_delta and (parent.inheritance is None or has_failed(parent.inheritance)):
        parent.inheritance = _started(_inheritance(thread, run.upkeep, parent))
    may_be_deleted = run.upkeep.deletions != thread.traffic.deletions
    if after_node and (has_delta or may_be_deleted) and (parent.presence is None or parent.presence.done()):
        parent.presence = _started(_require_stored(thread, run.upkeep, parent.stored.key))


async def history_for_child(
    thread: Thread, run: Run, parent: Step, child: Channels, *, after_node: bool
) -> tuple[DeltaHistory, int]:
    """Return the history that a new checkpoint carries, and how many of its parent's tasks wrote to it.

    Raises:
        DamagedThreadError: The parent is gone, or the run could not store it or its writes.
    """
    prepare_child(thread, run, parent, after_node=after_node and parent.presence is None)
    if parent.presence:
        await parent.presence
    inherited = await parent.inheritance if parent.inheritance else DeltaHistory()
    channels = child.delta.union(inherited.tail) - child.held
    if channels:
        await parent.storing.finished()
    if channels and run.has_gap:  # LangGraph 1.2.11 goes on after such a failure.
        raise DamagedThreadError(
            "This checkpoint was not stored, because the step before it could not be, and its "
            "DeltaChannel would have a gap. Run the thread again: it resumes from before the gap."
        )
    inherited = inherited.then(await _uncarried(thread, parent, channels.difference(inherited.tail)))
    writes = [write for write in parent.writes.values() if write.channel in channels]
    writes.sort(key=lambda write: write.order)
    added = {
        channel: Stretch(tuple((write.task_id, write.value) for write in writes if write.channel == channel))
        for channel in channels
    }
    return inherited.then(added).only(channels), len({write.task_id for write in writes})


async def _inheritance(thread: Thread, upkeep: Upkeep, step: Step) -> DeltaHistory:
    """Return what any child of a checkpoint starts from: its history, and its snapshots."""
    assert step.stored
    record, channels = step.stored.record, step.stored.channels
    history = await history_of_step(thread, step, ())
    history = history.then(_seeds(thread, step, channels.delta & channels.held))
    if history.tail_bytes <= thread.settings.tuning.max_tail_bytes:
        return history
    history, segment = history.sealed(record.checkpoint_ns, record.checkpoint_id)
    with upkeep.storing_more():
        await thread.writing(lambda _: store(thread, segment, {}))
    thread.memory.keep_record(segment.digest, segment)
    return history


async def _uncarried(thread: Thread, parent: Step, channels: frozenset[str]) -> dict[str, Stretch]:
    """Find the past of channels that the parent does not carry, as in a thread of another saver."""
    if parent.stored is None:
        return {}
    own = parent.stored.channels
    from_ancestors = channels & (own.written - own.held)
    history = await history_of_step(thread, parent, from_ancestors) if from_ancestors else DeltaHistory()
    return {channel: history.of(channel) for channel in from_ancestors} | _seeds(
        thread, parent, channels & own.held
    )


def _seeds(thread: Thread, step: Step, channels: Collection[str]) -> dict[str, Stretch]:
    assert step.stored
    seeds = thread.serializer.seeds(step.stored.record.checkpoint, channels) if channels else {}
    return {channel: Stretch(seed=seed) for channel, seed in seeds.items()}


async def _require_stored(thread: Thread, upkeep: Upkeep, key: str) -> None:
    """Refuse the rest of a run whose checkpoint is gone. If its thread is too, remove what is left."""
    if await thread.get(key):
        return
    upkeep.refusal = DamagedThreadError(
        "The checkpoint that this run stood on is gone: the thread was deleted, or another run overtook "
        "this one and a prune followed. This run's results were not stored. "
        "Run a thread in one place at a time."
    )
    await upkeep.storing.finished()
    listing = await Listing.of(thread)
    if "" not in listing.latest and not listing.markers:
        await remove(thread, listing.entries)
    raise upkeep.refusal


def _started(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A step may never get a child, and then nobody asks how its tasks ended."""
    task = asyncio.create_task(work)
    task.add_done_callback(has_failed)
    return task

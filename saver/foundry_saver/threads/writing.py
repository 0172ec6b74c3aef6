"""Storing checkpoints and writes.

Values are serialized at once, in the caller's thread, before the next node can change them. What is
returned does the I/O.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import INTERRUPT

from ..client.concurrency import Work
from ..format import channels, names, tags
from ..format.records import CheckpointRecord, WriteRecord
from ..format.tasks import NULL_TASK_ID
from . import cursors, delta, gaps, pruning, storing
from .reading import config_of
from .renewal import fresh_since, renew_if_due
from .stores import Store
from .task_writes import store_task
from .thread import Thread

logger = logging.getLogger("foundry_saver")

PRUNE_EVERY_STEPS = 16  # and whenever a run ends or pauses


def put(
    thread: Thread, ns: str, parent_id: str, checkpoint: Checkpoint, metadata: CheckpointMetadata, run: object
) -> Work[RunnableConfig]:
    """A checkpoint replaces any other with its ID. A failed call may leave parts that nothing names."""
    checkpoint_id = checkpoint["id"]
    if checkpoint_id < parent_id:
        logger.warning(
            "Checkpoint %r has a lower ID than its parent %r, so it will not be the thread's latest. "
            "IDs come from the clock: the replica that wrote the parent ran ahead, or this one runs behind.",
            checkpoint_id,
            parent_id,
        )

    async def write(store: Store) -> None:
        more = own | tags.fresh_since(fresh_since(thread, store))
        # The next run begins from a final checkpoint, and rebuilds its delta channels from a snapshot.
        now = await storing.store(thread, record, more, cache=is_final or unstored != delta_channels)
        cursors.count_put(thread, names.fit(ns), checkpoint_id, starts_run=notes.run_began_at == parent_id)
        if unstored:
            delta.roll_up_if_due(thread, ns, checkpoint_id, unstored)
        await renew_if_due(thread, store, now, ns, checkpoint_id)
        if is_final and notes.run_began_at:
            thread.activity.freshness.finished(ns, notes.run_began_at)
        if (is_final and not ns) or notes.step % PRUNE_EVERY_STEPS == PRUNE_EVERY_STEPS - 1:
            pruning.prune_later(thread)

    async def finish(tracking: ExitStack) -> RunnableConfig:
        with tracking:
            if parent.found is False:
                notes.found = False  # if this one is refused, so are its children
                await gaps.require_found(thread, ns, parent_id)
            notes.found = notes.found or None
            await thread.writing(write)
        return config_of(thread.address.thread_id, ns, checkpoint_id)

    notes, parent = thread.activity.on(ns, checkpoint_id), thread.activity.on(ns, parent_id)
    notes.run_began_at = parent.run_began_at
    with ExitStack() as tracking:
        tracking.enter_context(gaps.storing(notes, run))
        is_final = channels.is_final(checkpoint)
        delta_channels = channels.delta_channels(checkpoint, metadata)
        unstored = delta_channels.difference(checkpoint["channel_values"])
        # With no delta channel in sight it may still have one: LangGraph 1.2.11 hides them on some updates.
        needs_ancestors = unstored or (parent.ancestors and not delta_channels)
        notes.ancestors = delta.likely_ancestors(thread, ns, parent_id) if needs_ancestors else ()
        notes.step = step if isinstance(step := metadata.get("step"), int) else 0
        record = CheckpointRecord(
            checkpoint_ns=ns,
            checkpoint_id=checkpoint_id,
            parent_checkpoint_id=parent_id,
            checkpoint=thread.serializer.dump(checkpoint),
            metadata=thread.serializer.dump(metadata),
            ancestors="\n".join(notes.ancestors) or None,
        )
        own = tags.of_checkpoint(checkpoint, metadata)
        if not ns:
            own |= tags.pin(checkpoint, notes.run_began_at)
        if unstored:
            own |= tags.tasks_needed(gaps.tasks_needed(parent, run))
        return finish(tracking.pop_all())


def put_writes(
    thread: Thread,
    ns: str,
    checkpoint_id: str,
    writes: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
    run: object,
) -> Work[None]:
    """See task_writes.py for what a repeated or failed call leaves."""

    async def write(store: Store) -> None:
        now = await store_task(thread, list(records.values()))
        await renew_if_due(thread, store, now, ns, checkpoint_id)
        if not ns and WRITES_IDX_MAP[INTERRUPT] in records:
            pruning.prune_later(thread)

    async def finish(tracking: ExitStack) -> None:
        with tracking:
            if task_id == NULL_TASK_ID:  # which holds a run's input, and comes before its first checkpoint
                await gaps.require_found(thread, ns, checkpoint_id)
            if records:
                await thread.writing(write)

    with ExitStack() as tracking:
        if any(channel not in WRITES_IDX_MAP for channel, _ in writes):
            tracking.enter_context(gaps.storing(thread.activity.on(ns, checkpoint_id), run, task_id))
        records = {}
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            records[index] = WriteRecord(
                checkpoint_ns=ns,
                checkpoint_id=checkpoint_id,
                task_id=task_id,
                task_path=task_path,
                index=index,
                channel=channel,
                value=thread.serializer.dump(value),
            )
        return finish(tracking.pop_all())

"""Storing checkpoints and writes.

Values are serialized at once, in the caller's thread, before the next node can change them. What is
returned does the I/O.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import INTERRUPT

from ..client.concurrency import Work, both
from ..client.connection import Json
from ..format import channels, names, tags
from ..format.entries import Filter, Kind
from ..format.records import CheckpointRecord, WriteRecord
from . import refusals
from .delta.read import likely_ancestors, roll_up_if_due
from .items import store
from .listing import scan, store_cursors
from .runs import Position, config_of
from .task_writes import store_task
from .thread import Thread
from .upkeep.prune import prune_later
from .upkeep.renew import fresh_since, renew_if_due


def put(
    thread: Thread, at: Position, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Work[RunnableConfig]:
    """Store a checkpoint under the parent that `at` names. It replaces any other with its ID.

    A failed call may leave parts that nothing names.
    """

    async def finish(failures: ExitStack) -> RunnableConfig:
        with failures:
            await new.check()
            await thread.writing(new.store)
        return config_of(thread.address.thread_id, at.ns, checkpoint["id"])

    with ExitStack() as failures:
        failures.enter_context(refusals.noting_failure(thread.step(at.ns, checkpoint["id"]), at.run))
        new = _NewCheckpoint(thread, at, checkpoint, metadata)
        return finish(failures.pop_all())


class _NewCheckpoint:
    """It is serialized when it is made, and then checked, stored and followed by upkeep."""

    def __init__(
        self, thread: Thread, at: Position, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> None:
        self._thread, self._at, self._source = thread, at, metadata.get("source")
        self._parent = parent = thread.step(at.ns, at.checkpoint_id)
        self._step = step = thread.step(at.ns, checkpoint["id"])
        refusals.check_answer(thread, at, refusals.is_answer(checkpoint))
        refusals.check_order(at, parent, step, self._source)
        step.follow(parent, at)

        delta = channels.delta_channels(checkpoint, metadata)
        self._unstored = delta.difference(checkpoint["channel_values"])
        self._is_final = channels.is_final(checkpoint)
        # The next run begins from a final checkpoint, and rebuilds its delta channels from a snapshot.
        self._is_read_soon = self._is_final or self._unstored != delta
        # With no delta channel in sight it may still have one: LangGraph 1.2.11 hides them on some updates.
        needs_ancestors = self._unstored or (parent.ancestors and not delta)
        step.ancestors = likely_ancestors(thread, parent) if needs_ancestors else ()
        step.number = number if isinstance(number := metadata.get("step"), int) else 0

        self._record = CheckpointRecord(
            checkpoint_ns=at.ns,
            checkpoint_id=step.checkpoint_id,
            parent_checkpoint_id=at.checkpoint_id,
            checkpoint=thread.serializer.dump(checkpoint),
            metadata=thread.serializer.dump(metadata),
            ancestors="\n".join(step.ancestors) or None,
        )
        self._tags = tags.of_checkpoint(checkpoint, metadata)
        if not at.ns:
            self._tags |= tags.pin(step.began_at, is_final=self._is_final)
        if self._unstored:
            self._tags |= tags.tasks_needed(refusals.tasks_needed(parent, at.run))

    async def check(self) -> None:
        """Refuse a parent that is not whole, and note what the checkpoint comes after."""
        thread, at, parent, step = self._thread, self._at, self._parent, self._step
        if parent.found is False:
            step.found = False  # If this one is refused, so are its children.
            await refusals.check_found(thread, parent)
        step.found = step.found or None
        if parent.latest_for is at.reader or parent.awaits_child:
            return
        if not at.ns and parent.found and not at.in_run and self._source == "update" and not self._is_final:
            await refusals.check_update(thread, parent)
        elif at.ns and names.outlasts_its_call(at.ns):
            listed = await scan(thread, Filter(Kind.CHECKPOINT, names.fit(at.ns)))
            previous = max(
                (each.checkpoint_id for each in listed if each.checkpoint_id < step.checkpoint_id), default=""
            )
            if previous > at.checkpoint_id:
                self._tags |= tags.stored_after(previous)

    async def store(self, described: Json) -> None:
        """Store it in a store that exists."""
        thread, at = self._thread, self._at
        own = self._tags | tags.fresh_since(fresh_since(thread, described))
        storing = store(thread, self._record, own, remember=self._is_read_soon)
        if self._unstored and refusals.may_overlap(thread, at, self._parent, self._source):
            now, listed = await both(storing, scan(thread, Filter(Kind.CHECKPOINT, names.fit(at.ns))))
            await refusals.check_overlap(thread, at, self._step, self._unstored, listed)
        else:
            now = await storing
        self._parent.awaits_child, self._step.awaits_child = False, True
        await self._keep_up(described, now)

    async def _keep_up(self, described: Json, now: int | None) -> None:
        thread, step = self._thread, self._step
        known = thread.memory.last_listing(thread.address, names.fit(step.ns))
        known.latest_id = max(known.latest_id, step.checkpoint_id)
        store_cursors(thread, names.fit(step.ns))
        if self._unstored:
            roll_up_if_due(thread, step, self._unstored)
        await renew_if_due(thread, described, now, step.place)
        if self._is_final:
            step.end_run()
        every = thread.settings.tuning.prune_every_steps
        if (self._is_final and not step.ns) or step.number % every == every - 1:
            prune_later(thread)


def put_writes(
    thread: Thread, at: Position, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
) -> Work[None]:
    """Store a task's writes on a checkpoint. task_writes.py says what a repeated or failed call leaves."""

    async def write(described: Json) -> None:
        # `update_state` also stores under a finished task's id, with the checkpoint ID that it was given.
        is_rerun = (at.in_run or at.given is not None) and task_id in step.stored_tasks
        now = await store_task(thread, list(records.values()), is_rerun=is_rerun)
        await renew_if_due(thread, described, now, step.place)
        if not at.ns and WRITES_IDX_MAP[INTERRUPT] in records:
            prune_later(thread)

    async def finish(failures: ExitStack) -> None:
        with failures:
            if refusals.holds_input(task_id):
                await refusals.check_found(thread, step)
            if records:
                await thread.writing(write)
        if finishes_task:
            step.stored_tasks.add(task_id)

    step = thread.step(at.ns, at.checkpoint_id)
    step.begin_update(at)
    with ExitStack() as failures:
        if finishes_task := any(channel not in WRITES_IDX_MAP for channel, _ in writes):
            failures.enter_context(refusals.noting_failure(step, at.run))
        refusals.check_answer(thread, at, refusals.holds_answer(task_id, writes))
        records = {}
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            records[index] = WriteRecord(
                checkpoint_ns=at.ns,
                checkpoint_id=at.checkpoint_id,
                task_id=task_id,
                task_path=task_path,
                index=index,
                channel=channel,
                value=thread.serializer.dump(value),
            )
        return finish(failures.pop_all())

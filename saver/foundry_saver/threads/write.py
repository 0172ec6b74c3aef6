"""Stores checkpoints and writes.

Values are serialized at once, in the caller's thread, before the next node can change them. What is
returned does the I/O.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from ..client.concurrency import Work
from ..errors import DamagedThreadError
from ..format import channels, ids, langgraph, names, tags
from ..format.channels import Channels
from ..format.delta import DeltaHistory
from ..format.entries import Filter, Kind
from ..format.errors import MissingHistoryError, missing_history
from ..format.records import CheckpointRecord, WriteRecord
from ..format.tasks import records_of
from . import carrying, walk
from .items import fetch_checkpoint, store
from .listing import scan, store_cursors
from .loading import load_by_id
from .run import Position, Run, Step, Stored, Upkeep, config_of
from .start import adopt, begin_update, wait_out_skew
from .task_writes import store_task
from .thread import Thread
from .upkeep import renew
from .upkeep.prune import prune_later

logger = logging.getLogger("foundry_saver")


def put(
    thread: Thread, at: Position, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Work[RunnableConfig]:
    """Store a checkpoint under the parent that `at` names. It replaces any other with its ID.

    A failed call may leave parts or a segment that nothing names.
    """

    async def work() -> RunnableConfig:
        with _counted(thread, at), _noting_gap(at.run):
            return config_of(thread.address.thread_id, at.ns, await new.store())

    with _noting_gap(at.run):
        new = _NewCheckpoint(thread, at, checkpoint, metadata)
    return work()


class _NewCheckpoint:
    """It is serialized when it is made. Then it is given its history, stored, and followed by upkeep."""

    def __init__(
        self, thread: Thread, at: Position, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> None:
        self._thread, self._at = thread, at
        self._source, self._number = metadata.get("source"), metadata.get("step")
        self._channels = Channels.of(checkpoint, metadata)
        self._is_final = channels.is_final(checkpoint)
        self._tags = tags.of_metadata(metadata)
        self._record = CheckpointRecord(
            checkpoint_ns=at.ns,
            checkpoint_id=checkpoint["id"],
            parent_checkpoint_id=at.checkpoint_id,
            checkpoint=thread.serializer.dump(checkpoint),
            metadata=thread.serializer.dump(metadata),
        )

    async def store(self) -> str:
        """Store it, and return its ID."""
        at = self._at
        if at.run:
            await self._store_in(at.run)
        elif at.is_from_graph and not at.in_run and self._source != "loop":
            await self._store_in(await self._begin_update())
        else:
            await self._store_bare()
        if self._record.checkpoint_id < at.checkpoint_id:
            logger.warning(
                "Checkpoint %r has a lower ID than its parent %r, so it will not be the thread's latest. "
                "IDs come from the clock: the parent's writer ran ahead, or this replica runs behind.",
                self._record.checkpoint_id,
                at.checkpoint_id,
            )
        every = self._thread.settings.tuning.prune_every_steps
        if (self._is_final and not at.ns) or (
            isinstance(self._number, int) and self._number % every == every - 1
        ):
            prune_later(self._thread)
        return self._record.checkpoint_id

    async def _begin_update(self) -> Run:
        thread, at = self._thread, self._at
        run = Run(thread.client.caller, thread.address.thread_id, at.ns)
        called_at = ids.new_id()
        latest_id = await begin_update(thread, at, run, is_final=self._is_final)
        if ids.seconds_ahead(latest_id, of=called_at):
            # LangGraph has already taken an ID from a clock that is behind, so the update is given another.
            await wait_out_skew(thread, latest_id, is_pinned=False)
            checkpoint = thread.serializer.load_checkpoint(self._record.checkpoint)
            checkpoint["id"] = ids.new_id()
            blob = thread.serializer.dump(checkpoint)
            self._record = replace(self._record, checkpoint_id=checkpoint["id"], checkpoint=blob)
        self._tags |= tags.follows_expiry() if run.follows_expiry else {}
        return run

    async def _store_bare(self) -> None:
        """Nothing says that all its parent's writes are stored yet, so it carries no history."""
        thread, at = self._thread, self._at
        if self._channels.need_no_history(self._source):
            self._tags |= tags.history(())
        elif self._source == "fork":
            await self._take_history_of_original()
        if not at.ns:
            self._tags |= tags.pin(None, is_final=self._is_final)
        await self._note_previous(is_on_latest=thread.tip(names.fit(at.ns)).checkpoint_id == at.checkpoint_id)
        upkeep = thread.memory.upkeep(thread.client.caller, thread.address)
        await self._store_item(upkeep)
        await renew.renew_if_due(thread, upkeep, at.ns, self._record.checkpoint_id)

    async def _take_history_of_original(self) -> None:
        """`update_state` copies a checkpoint as another child of its parent, which may have been pruned."""
        thread, at = self._thread, self._at
        if await fetch_checkpoint(thread, at.ns, at.checkpoint_id) is None:
            with suppress(MissingHistoryError):  # Then its parent may be yet to come, as in a backfill.
                self._give_history(await walk.history_of_child(thread, at.ns, at.checkpoint_id), tasks=0)

    async def _store_in(self, run: Run) -> None:
        thread, at = self._thread, self._at
        parent = await self._parent_in(run)
        # The checkpoints of a run's input come before any node, and must not be kept waiting.
        after_node = self._source == "loop" and not (parent.stored and parent.stored.source == "input")
        history, tasks = await carrying.history_for_child(
            thread, run, parent, self._channels, after_node=after_node
        )
        self._tags |= tags.history(())
        self._give_history(history, tasks)
        await self._note_previous(is_on_latest=run.is_on_latest)
        may_be_last = self._is_final or run.has_breakpoints or at.stores_on_exit or not at.in_run
        waits_for_renewal = after_node or may_be_last
        if waits_for_renewal:
            await renew.wait_for_renewal(thread)
        if not at.ns:
            self._record = replace(self._record, subgraphs="\n".join(sorted(run.upkeep.subgraphs)) or None)
            self._tags |= tags.pin(run.start_id, is_final=self._is_final)
            self._tags |= (
                tags.pinned_at(run.start_id) if self._is_final and run.is_pinned and run.start_id else {}
            )
        since = await self._store_item(run.upkeep)

        record = self._record
        step = run.step(record.checkpoint_id)
        step.stored, step.history = Stored(record.key, record, self._channels, self._source, since), history
        run.steps.pop(at.checkpoint_id, None)
        run.lineage.append(record.checkpoint_id)
        run.start, run.is_on_latest = None, True
        run.has_only_stub = self._number == langgraph.STUB_STEP
        if at.ns and names.outlasts_its_call(at.ns):
            run.upkeep.subgraphs.add(names.fit(at.ns))
        if waits_for_renewal:
            await renew.renew_if_due(thread, run.upkeep, at.ns, record.checkpoint_id)

    async def _parent_in(self, run: Run) -> Step:
        thread, at = self._thread, self._at
        parent = run.step(at.checkpoint_id)
        if at.checkpoint_id and not (parent.stored or parent.is_empty or run.has_gap):
            # A wrapper has answered the run's first read by itself.
            loaded = await load_by_id(thread, at.ns, at.checkpoint_id, from_memory=True)
            if loaded:
                adopt(thread, run, loaded, at.checkpoint_id)
            else:
                raise missing_history((), "the checkpoint that this run began from is not in the store")
        return parent

    def _give_history(self, history: DeltaHistory, tasks: int) -> None:
        if history.tail:
            self._record = replace(self._record, history=history.to_blob())
            self._tags |= tags.history(history.segments) | tags.tasks_needed(tasks)

    async def _note_previous(self, *, is_on_latest: bool) -> None:
        """A replay finds a subgraph's state by ID, and must be able to tell when that checkpoint is gone."""
        at = self._at
        if is_on_latest or not at.ns or not names.outlasts_its_call(at.ns):
            return
        listed = await scan(self._thread, Filter(Kind.CHECKPOINT, names.fit(at.ns)))
        earlier = [
            entry.checkpoint_id for entry in listed if entry.checkpoint_id < self._record.checkpoint_id
        ]
        if max(earlier, default="") > at.checkpoint_id:
            self._tags |= tags.stored_after(max(earlier))

    async def _store_item(self, upkeep: Upkeep) -> int:
        """Store the checkpoint's own item, and return its `since`."""
        thread, record, ns = self._thread, self._record, names.fit(self._at.ns)

        async def write(_: object) -> int:
            since = renew.fresh_since(thread, upkeep)
            # The next run begins from a final checkpoint.
            await store(thread, record, self._tags | tags.fresh_since(since), remember=self._is_final)
            return since

        with upkeep.storing_more():
            since = await thread.writing(write)
        thread.note_latest(ns, max(thread.tip(ns).checkpoint_id, record.checkpoint_id))
        store_cursors(thread, ns)
        return since


def put_writes(
    thread: Thread, at: Position, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
) -> Work[None]:
    """Store a task's writes on a checkpoint. task_writes.py says what a repeated or failed call leaves."""
    has_results = any(channel not in WRITES_IDX_MAP for channel, _ in writes)
    with _noting_gap(at.run if has_results else None):
        records = records_of(writes, thread.serializer, at.ns, at.checkpoint_id, task_id, task_path)

    async def work() -> None:
        if records:
            if has_results and at.in_run and not at.stores_on_exit:
                thread.traffic.note_results()
            with _counted(thread, at), _noting_gap(at.run if has_results else None):
                await _store_writes(thread, at, records)

    return work()


async def _store_writes(thread: Thread, at: Position, writes: list[WriteRecord]) -> None:
    run, ns = at.run, names.fit(at.ns)
    channels = {write.channel for write in writes}
    stops = not channels.isdisjoint((INTERRUPT, ERROR))
    if run and run.is_past(at.checkpoint_id):
        await _require_not_carried(thread, run, at.checkpoint_id, channels)
    step = run.step(at.checkpoint_id) if run and not run.is_past(at.checkpoint_id) else Step()
    # `update_state` stores under the id of a task that may have finished.
    is_rerun = step.has_finished(writes[0].task_id) if run else at.is_from_graph
    step.add(writes)
    step.has_stopped |= stops
    if run and not stops and any(write.index >= 0 for write in writes):
        is_node = bool(writes[0].task_path) and not (step.stored and step.stored.source == "input")
        carrying.prepare_child(thread, run, step, after_node=is_node)
    with step.storing.counted(), run.upkeep.storing_more() if run else nullcontext():
        await thread.writing(lambda _: store_task(thread, writes, is_rerun=is_rerun))
    thread.note_writes(ns, at.checkpoint_id, (write.key for write in writes))

    if run is None:
        upkeep = thread.memory.upkeep(thread.client.caller, thread.address)
        if not at.is_from_graph or at.in_run:  # The `put` of an update sees to it.
            await renew.renew_if_due(thread, upkeep, at.ns, at.checkpoint_id)
    elif stops and not at.ns:
        await renew.renew_at_stop(thread, run.upkeep, at.checkpoint_id, step.stored)
    if INTERRUPT in channels and not at.ns:
        prune_later(thread)


async def _require_not_carried(thread: Thread, run: Run, checkpoint_id: str, channels: set[str]) -> None:
    """Take back the descendants whose history lacks a write that came late, as on LangGraph 1.2.11."""
    newest = run.step(run.lineage[-1]).stored
    if newest is None or channels.isdisjoint(newest.channels.delta):
        return
    run.upkeep.refusal = DamagedThreadError(
        "LangGraph handed over a DeltaChannel's write after the checkpoint that should hold it. "
        "Run the thread again: it resumes from before that checkpoint."
    )
    for descendant_id in reversed(run.lineage[run.lineage.index(checkpoint_id) + 1 :]):
        await thread.delete(names.checkpoint_key(run.ns, descendant_id))
    raise run.upkeep.refusal


def _counted(thread: Thread, at: Position) -> AbstractContextManager[None]:
    """A direct caller waits for its own calls, so only a run's can outlast whoever reads next."""
    return thread.traffic.call_of(at.run) if at.in_run else nullcontext()


@contextmanager
def _noting_gap(run: Run | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if run:
            run.has_gap = True
        raise

"""Each call to a saver is noted in a model. Every value tells where it was written."""

import random
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
)

from foundry_saver.errors import ConfigurationError, DamagedThreadError
from foundry_saver.format.entries import Filter, Kind
from foundry_saver.format.langgraph import DELTA_COUNTERS, RUNTIME
from foundry_saver.format.tasks import NULL_TASK_ID
from foundry_saver.saver import FoundryCheckpointSaver
from foundry_saver.threads import scan

from .model import CheckpointKey, Model, Read, Rebuilt, Seen, Slot, Stored, Writes


@dataclass
class Recorder:
    """A recorder makes the calls of one run of a graph, or of one other operation."""

    saver: FoundryCheckpointSaver
    model: Model
    now: Callable[[], float]
    listed_up_to: Callable[[], float]  # If listings lag, a read need show only what came before this.
    _run: dict[str, Any] = field(default_factory=dict)  # A run hands back what its first read left here.

    async def load(self, ns: str, pin: CheckpointKey | None) -> CheckpointTuple | None:
        """Read the checkpoint from which a run begins."""
        self._run = {RUNTIME: object()}
        config = self._config(ns, pin)
        self._run = config["configurable"]
        with self._reading(Read("run" if pin else "latest", self.listed_up_to(), ns, pin)) as read:
            if found := await self.saver.aget_tuple(config):
                read.seen.append(seen(found))
        return found

    def leave_run(self) -> None:
        """Make the next calls as a direct caller does."""
        self._run = {}

    async def rebuild(self, place: CheckpointKey, channels: Collection[str]) -> None:
        """Read the histories of a checkpoint's delta channels."""
        with self._reading(Read("delta", self.listed_up_to(), place.ns, place)) as read:
            config = self._config(place.ns, place)
            histories = await self.saver.aget_delta_channel_history(config=config, channels=sorted(channels))
            read.rebuilt = {channel: _rebuilt(histories[channel], place.ns) for channel in sorted(channels)}

    async def history(self) -> list[Seen]:
        """List the whole thread."""
        with self._reading(Read("history", self.listed_up_to())) as read:
            listing = self.saver.alist({"configurable": {"thread_id": self.model.thread_id}})
            read.seen = [seen(found) async for found in listing]
        return read.seen

    async def put(self, place: CheckpointKey, stored: Stored, step: int, written: Collection[str]) -> None:
        """Store a checkpoint. `written` are the channels that have a version."""
        after = stored.parent or stored.anew_from
        checkpoint = Checkpoint(
            v=4,
            id=place.id,
            ts="",
            channel_values=dict(stored.values),
            channel_versions=dict.fromkeys(sorted({*written, *stored.values}), 1),
            versions_seen={},
            updated_channels=None,
        )
        metadata = {
            "owner": self.model.user,
            "source": "loop",
            "step": step,
            DELTA_COUNTERS: dict.fromkeys(sorted(stored.deltas), (1, 1)),
        }
        self.model.begin_put(place, stored)
        with self._writing(place, after, stored.values["payload"]):
            config = self._config(place.ns, after)
            await self.saver.aput(config, checkpoint, cast(CheckpointMetadata, metadata), {})
        self.model.acknowledge_put(place, self.now())

    async def put_writes(self, place: CheckpointKey, task_id: str, writes: Writes) -> None:
        """Store a task's writes."""
        slots = _by_slot((task_id, *write) for write in writes)
        attempts = [self.model.begin_write(place, slot, own, self.now()) for slot, own in slots.items()]
        with self._writing(place, place, *(value for _, value in writes)):
            await self.saver.aput_writes(
                self._config(place.ns, place), writes, task_id, "" if task_id == NULL_TASK_ID else task_id
            )
        for attempt in attempts:
            attempt.acknowledged = self.now()

    async def prune(self) -> None:
        """Prune the thread."""
        self.model.round.pruned = self.model.was_pruned = True
        with self._refusable(None):
            await self.saver.aprune([self.model.thread_id])
        self.model.round.finished = self.now()

    async def delete(self) -> None:
        """Delete the thread."""
        self.model.round.deleted, self.model.unfinished, self.model.marked = True, "delete", False
        self.model.undeleted = []
        await self.saver.adelete_thread(self.model.thread_id)
        self.model.round.finished = self.now()

    async def copy_from(self, source: Model) -> None:
        """Copy another thread into this one."""
        self.model.round.copied = (source, self.listed_up_to())
        self.model.unfinished, self.model.marked = "copy", False
        try:
            await self.saver.acopy_thread(source.thread_id, self.model.thread_id)
        except ConfigurationError:
            if not self.model.stored:
                raise
            # An earlier try has finished unheard, and the source has changed since. The error advises this.
            self.model.round.copied = None
            await self.delete()
            return
        self.model.round.finished = self.now()

    async def lose_cursors(self, rng: random.Random) -> None:
        """Take away an item that the saver adds only for speed."""
        thread = self.saver._threads().named(self.model.thread_id)
        if keys := sorted(entry.key for entry in await scan(thread, Filter(Kind.CURSORS))):
            self.model.round.lost_cursors = True
            await thread.delete(rng.choice(keys))

    def _config(self, ns: str, place: CheckpointKey | None) -> RunnableConfig:
        fields = {"thread_id": self.model.thread_id, "checkpoint_ns": ns, "checkpoint_id": place and place.id}
        return {"configurable": self._run | fields}

    @contextmanager
    def _reading(self, read: Read) -> Iterator[Read]:
        with self._noting_damage(read):
            yield read
        self.model.round.reads.append(read)

    @contextmanager
    def _writing(
        self, place: CheckpointKey, builds_on: CheckpointKey | None, *values: list[Any]
    ) -> Iterator[None]:
        self.model.round.written.add(place)
        if any(value[-1] for value in values):
            self.model.round.large.add(place)
        with self._refusable(builds_on):
            yield

    @contextmanager
    def _refusable(self, builds_on: CheckpointKey | None) -> Iterator[None]:
        with self._noting_damage(Read("write", self.listed_up_to(), place=builds_on)):
            yield

    @contextmanager
    def _noting_damage(self, read: Read) -> Iterator[None]:
        try:
            yield
        except DamagedThreadError as error:
            read.damage = str(error)
            self.model.round.reads.append(read)
            raise


def seen(found: CheckpointTuple) -> Seen:
    """Put what the saver gave in the model's terms."""
    place = CheckpointKey(found.checkpoint["id"], found.config["configurable"]["checkpoint_ns"])
    owner = str(found.metadata.get("owner"))
    return Seen(place, owner, found.checkpoint["channel_values"], _by_slot(found.pending_writes or []))


def _rebuilt(history: DeltaChannelHistory, ns: str) -> Rebuilt:
    steps = groupby(history["writes"], lambda write: write[2][0])
    return Rebuilt(history.get("seed"), [(CheckpointKey(at, ns), _by_slot(writes)) for at, writes in steps])


def _by_slot(writes: Iterable[PendingWrite]) -> dict[Slot, Writes]:
    slots: dict[Slot, Writes] = {}
    for task_id, channel, value in writes:
        slot = Slot(task_id, channel if channel in WRITES_IDX_MAP else "")
        slots[slot] = (*slots.get(slot, ()), (channel, value))
    return slots

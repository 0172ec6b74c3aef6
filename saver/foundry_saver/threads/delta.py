"""Reads `DeltaChannel` histories, for the saver and its tools alike. A history is read whole, or raises."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from langgraph.checkpoint.base import DeltaChannelHistory

from ..format.channels import STEP_SOURCES
from ..format.delta import DeltaHistory
from ..format.entries import Entry
from ..format.errors import missing_history
from ..format.records import CheckpointRecord
from .ancestors import Ancestors, Chain
from .items import fetch_checkpoint, fetch_listed
from .loading import find_latest
from .run import Position, Step
from .segments import Segments
from .thread import Thread


class DeltaReader:
    """Reads the histories of one namespace's checkpoints, and fetches what they share once.

    Args:
        thread: The thread.
        listed: All the namespace's entries, if the caller has them. Otherwise they are listed if need be.
        confirm: Whether a segment must be found in the store, and not only in the saver's memory.
    """

    def __init__(
        self, thread: Thread, listed: Collection[Entry] | None = None, *, confirm: bool = False
    ) -> None:
        self._thread = thread
        self._listed = listed
        self._segments = Segments(thread, confirm=confirm)
        self._ancestors: Ancestors | None = None
        self._walking = asyncio.Lock()  # Walks share most of their ancestors, so each waits for the last.

    async def history(self, record: CheckpointRecord, channels: Collection[str]) -> DeltaHistory:
        """Return the histories of at least these channels, or raise `MissingHistoryError`."""
        carried = await self._segments.carried_by(record)
        others = set(channels).difference(carried.tail)
        if not others or not record.parent_checkpoint_id:
            return carried.only({*carried.tail, *channels})
        async with self._walking:
            ancestors = await self._ancestors_of(record)
            return carried.then((await ancestors.history(record, others, self._segments)).tail)

    async def whole_history(self, entry: Entry, record: CheckpointRecord) -> DeltaHistory:
        """Return the histories of all of a checkpoint's delta channels, with no graph to name them."""
        return await self.history(record, await self.uncarried_channels(entry, record))

    async def uncarried_channels(self, entry: Entry, record: CheckpointRecord) -> set[str]:
        """Name the delta channels that a checkpoint needs its ancestors for."""
        if entry.needs_no_ancestor:
            return set()
        channels = self._thread.serializer.channels(record)
        if not channels.unstored or entry.source in STEP_SOURCES:
            return set(channels.delta & channels.unstored)
        async with self._walking:
            return await (await self._ancestors_of(record)).delta_channels(record)

    async def chain(self, record: CheckpointRecord, channels: Collection[str]) -> Chain:
        """Find the ancestors that these channels need, without fetching their writes."""
        async with self._walking:
            return await (await self._ancestors_of(record)).chain(record, channels)

    async def _ancestors_of(self, record: CheckpointRecord) -> Ancestors:
        if self._ancestors is None and self._listed is None:
            self._ancestors = await Ancestors.listed(self._thread, record.checkpoint_ns)
        self._ancestors = self._ancestors or Ancestors(self._thread, record.checkpoint_ns, self._listed or ())
        return self._ancestors


async def delta_history(
    thread: Thread, at: Position, channels: Sequence[str]
) -> Mapping[str, DeltaChannelHistory]:
    """Answer `get_delta_channel_history`. LangGraph calls that right after it has read the checkpoint."""
    if not channels:
        return {}
    step = at.run.steps.get(at.checkpoint_id) if at.run else None
    if step and step.stored:
        history = await history_of_step(thread, step, channels)
    else:
        record = await _record_at(thread, at, channels)
        history = await DeltaReader(thread).history(record, channels) if record else DeltaHistory()
    return {channel: decoded(thread, history, channel) for channel in channels}


async def history_of_step(thread: Thread, step: Step, channels: Collection[str]) -> DeltaHistory:
    """Return what a run's checkpoint carries, and the histories of these channels. The run keeps them."""
    assert step.stored
    if step.history is None or not step.history.tail.keys() >= set(channels):
        known = step.history.tail if step.history else ()
        step.history = await DeltaReader(thread).history(step.stored.record, {*known, *channels})
    return step.history


def decoded(thread: Thread, history: DeltaHistory, channel: str) -> DeltaChannelHistory:
    """Decode one channel's history into LangGraph's form."""
    writes, seed = history.of(channel)
    load = thread.serializer.load
    result = DeltaChannelHistory(writes=[(task_id, channel, load(value)) for task_id, value in writes])
    if seed:
        result["seed"] = load(seed)
    return result


async def _record_at(thread: Thread, at: Position, channels: Collection[str]) -> CheckpointRecord | None:
    """Find the checkpoint whose history is asked for. Return None for a thread that has none."""
    just_read = thread.memory.just_read.pop(thread.memory_key(at.ns, at.checkpoint_id), None)
    if just_read:
        return just_read
    # LangGraph 1.2.11 also asks for a run that found no checkpoint. That run must not get the latest's.
    if at.run or (at.in_run and not at.checkpoint_id):
        return None
    if not at.checkpoint_id:
        latest = await find_latest(thread, at.ns)
        return await fetch_listed(thread, latest, CheckpointRecord) if latest else None
    found = await fetch_checkpoint(thread, at.ns, at.checkpoint_id)
    if found is None and not at.in_run:  # An empty history would pass for its state.
        raise missing_history(channels, "its checkpoint has expired or been deleted")
    return found[1] if found else None

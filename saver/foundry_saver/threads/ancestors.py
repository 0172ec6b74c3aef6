"""Rebuilds `DeltaChannel` histories from ancestors, for a checkpoint that carries none.

Such checkpoints come from the published saver, from releases that stored rollups, and from direct puts.
The next run gives its own checkpoints their history, so a thread passes through here once.
"""

import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Self

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..format import delta, names, tasks
from ..format.channels import STEP_SOURCES, Channels
from ..format.delta import DeltaHistory, Stretch
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.errors import missing_history
from ..format.records import Blob, CheckpointRecord, RollupRecord, WriteRecord
from ..format.rollups import Rollup
from .items import fetch, fetch_checkpoint, fetch_listed
from .listing import scan, snapshot
from .segments import Segments
from .thread import Thread

logger = logging.getLogger("foundry_saver")

FETCHED_TOGETHER = 32


@dataclass
class Chain:
    """The ancestors from which some channels of a checkpoint are rebuilt."""

    links: dict[str, frozenset[str]] = field(default_factory=dict)  # The channels read at each, newest first.
    # Before those writes, a channel has one of these. Each is by channel.
    seeds: dict[str, Blob] = field(default_factory=dict)  # A checkpoint that holds its value.
    carriers: dict[str, CheckpointRecord] = field(default_factory=dict)
    rolled_up: dict[str, Stretch] = field(default_factory=dict)

    rolled_up_at: CheckpointRecord | None = None
    rollups: set[str] = field(default_factory=set)  # The rollups of these checkpoints were read.


class Ancestors:
    """One listing of a namespace, of which each item is fetched at most once."""

    def __init__(self, thread: Thread, ns: str, entries: Collection[Entry]) -> None:
        checkpoints = newest_first(entry for entry in entries if entry.kind == Kind.CHECKPOINT)
        self.entries = {entry.checkpoint_id: entry for entry in checkpoints}
        self._thread = thread
        self._ns = ns
        self._rollups = {entry.checkpoint_id: entry for entry in entries if entry.kind == Kind.ROLLUP}
        self._writes: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.kind == Kind.WRITE:
                self._writes[entry.checkpoint_id].append(entry)
        self._records: dict[str, CheckpointRecord | None] = {}
        self._channels: dict[str, Channels] = {}
        self._steps: dict[tuple[str, frozenset[str]], list[WriteRecord]] = {}
        self._loaded_rollups: dict[str, tuple[RollupRecord, Rollup] | None] = {}
        self._seeds: dict[tuple[Blob, str], Blob] = {}

    @classmethod
    async def listed(cls, thread: Thread, ns: str) -> Self:
        """List a namespace. Its checkpoints are listed after their writes, as loading.py explains."""
        entries, is_one_moment = await snapshot(thread, Filter(None, names.fit(ns)))
        if not is_one_moment:
            entries = [entry for entry in entries if entry.kind != Kind.CHECKPOINT]
            entries += await scan(thread, Filter(Kind.CHECKPOINT, names.fit(ns)))
        return cls(thread, ns, entries)

    async def delta_channels(self, record: CheckpointRecord) -> set[str]:
        """Name the delta channels that have been written, and have no value at a checkpoint."""
        named: set[str] = set()
        # LangGraph 1.2.11 drops its counters on some updates, so an ancestor may have to name them.
        async with aclosing(self._lineage(record)) as lineage:
            async for ancestor in lineage:
                named |= self._channels_of(ancestor).delta
                entry = self.entries.get(ancestor.checkpoint_id)
                if entry and entry.source in STEP_SOURCES:
                    break
                rollup = await self._rollup_at(ancestor)
                named.update(rollup.stretches if rollup else delta.carried_channels(ancestor))
        own = self._channels_of(record)
        return named & (own.written - own.held)

    async def chain(self, record: CheckpointRecord, channels: Collection[str]) -> Chain:
        """Walk back until each channel has a value, a rollup or a carried history.

        Raises:
            MissingHistoryError: An ancestor is gone, or has lost the writes of a task.
        """
        chain, unseeded, oldest = Chain(), frozenset(channels), record
        async with aclosing(self._lineage(record)) as lineage:
            async for ancestor in lineage:
                if ancestor is not record:
                    self._require_tasks(oldest, unseeded)
                    chain.links[ancestor.checkpoint_id] = unseeded
                    chain.seeds |= dict.fromkeys(
                        unseeded & self._channels_of(ancestor).held, ancestor.checkpoint
                    )
                    unseeded = unseeded.difference(chain.seeds)
                oldest = ancestor
                chain.carriers |= dict.fromkeys(
                    unseeded.intersection(delta.carried_channels(ancestor)), ancestor
                )
                unseeded = unseeded.difference(chain.carriers)
                if not unseeded or await self._end_at_rollup(chain, ancestor, unseeded):
                    return chain
        # A channel with no version at a gap had never been written, so it lost nothing.
        lost = unseeded & self._channels_of(oldest).written
        if oldest.parent_checkpoint_id and lost:
            raise missing_history(lost, "an earlier checkpoint has expired or been deleted")
        return chain

    async def history(
        self, record: CheckpointRecord, channels: Collection[str], segments: Segments
    ) -> DeltaHistory:
        """Fetch the values along a checkpoint's chain, or raise `MissingHistoryError`."""
        chain = await self.chain(record, channels)
        steps = await gather(self._writes_to(*link) for link in reversed(chain.links.items()))
        stretches = {}
        for channel in channels:
            writes = [
                (write.task_id, write.value) for step in steps for write in step if write.channel == channel
            ]
            start = await self._start_of(chain, channel, segments)
            stretches[channel] = start.then(Stretch(tuple(writes)))
        return DeltaHistory(stretches)

    async def _start_of(self, chain: Chain, channel: str, segments: Segments) -> Stretch:
        if channel in chain.carriers:
            return (await segments.carried_by(chain.carriers[channel])).of(channel)
        writes, checkpoint = chain.rolled_up.get(channel, Stretch(seed=chain.seeds.get(channel)))
        if checkpoint and (checkpoint, channel) not in self._seeds:
            self._seeds[checkpoint, channel] = self._thread.serializer.seeds(checkpoint, [channel])[channel]
        return Stretch(writes, checkpoint and self._seeds[checkpoint, channel])

    async def _lineage(self, record: CheckpointRecord) -> AsyncGenerator[CheckpointRecord]:
        """Yield a checkpoint and then its ancestors, up to the first one, a gap or a loop."""
        visited = {""}
        ancestor: CheckpointRecord | None = record
        while ancestor:
            yield ancestor
            visited.add(ancestor.checkpoint_id)
            parent_id = ancestor.parent_checkpoint_id
            ancestor = None if parent_id in visited else await self._record(parent_id)

    async def _record(self, checkpoint_id: str) -> CheckpointRecord | None:
        async def prefetch(entry: Entry) -> None:
            # A damaged neighbour matters only if the walk comes to it, and is fetched again then.
            with suppress(DamagedThreadError):
                self._records[entry.checkpoint_id] = await fetch_listed(self._thread, entry, CheckpointRecord)

        if checkpoint_id not in self._records:
            # The next ancestors are likely to be the next lower IDs. Only parent links decide which are used.
            unfetched = self.entries.keys() - self._records.keys()
            likely = sorted((other for other in unfetched if other <= checkpoint_id), reverse=True)
            await gather(prefetch(self.entries[other]) for other in likely[:FETCHED_TOGETHER])
        if checkpoint_id not in self._records:  # The listing may only be behind.
            found = await fetch_checkpoint(self._thread, self._ns, checkpoint_id)
            self._records[checkpoint_id] = found[1] if found else None
            self.entries |= {checkpoint_id: found[0]} if found else {}
        return self._records[checkpoint_id]

    def _channels_of(self, record: CheckpointRecord) -> Channels:
        if record.checkpoint_id not in self._channels:
            self._channels[record.checkpoint_id] = self._thread.serializer.channels(record)
        return self._channels[record.checkpoint_id]

    def _require_tasks(self, child: CheckpointRecord, channels: Iterable[str]) -> None:
        writes = tasks.visible(self._writes[child.parent_checkpoint_id])
        finished = {write.slot[0] for write in writes if write.slot[1] >= 0}
        entry = self.entries.get(child.checkpoint_id)
        if entry and len(finished) < (entry.tasks_needed or 0):
            raise missing_history(channels, "a write that it needs is gone, or is not listed yet")

    async def _writes_to(self, checkpoint_id: str, channels: frozenset[str]) -> list[WriteRecord]:
        """Fetch a checkpoint's writes to some channels, in the order in which LangGraph applied them."""
        if (checkpoint_id, channels) not in self._steps:
            listed = [
                write for write in tasks.visible(self._writes[checkpoint_id]) if write.may_write_to(channels)
            ]
            fetched = await gather(fetch_listed(self._thread, write, WriteRecord) for write in listed)
            if not all(fetched):
                raise missing_history(channels, "a write that it needs has just expired or been deleted")
            writes = [write for write in fetched if write and write.channel in channels]
            self._steps[checkpoint_id, channels] = sorted(writes, key=lambda write: write.order)
        return self._steps[checkpoint_id, channels]

    async def _end_at_rollup(self, chain: Chain, record: CheckpointRecord, channels: frozenset[str]) -> bool:
        """End a chain here, if this checkpoint has a rollup that is whole for these channels."""
        rollup = await self._rollup_at(record)
        if rollup is None or not channels.isdisjoint(rollup.uncovered):
            return False
        covered = channels.intersection(rollup.stretches)
        refs = sorted({ref for channel in covered for ref in rollup.earlier[channel]})
        loaded = await gather(self._load_rollup(ref.checkpoint_id) for ref in refs)
        earlier = {(found[0].checkpoint_id, found[0].digest): found[1] for found in loaded if found}
        rolled_up = {}
        for channel in covered:
            stretch = rollup.stretches[channel]
            for ref in rollup.earlier[channel]:
                if ref not in earlier or channel not in earlier[ref].stretches:
                    return False
                stretch = earlier[ref].stretches[channel].then(stretch)
            rolled_up[channel] = stretch
        chain.rolled_up, chain.rolled_up_at = rolled_up, record
        chain.rollups = {record.checkpoint_id, *(ref.checkpoint_id for ref in refs)}
        return True

    async def _rollup_at(self, record: CheckpointRecord) -> Rollup | None:
        """Fetch a checkpoint's rollup. One that was made under another parent is void."""
        found = await self._load_rollup(record.checkpoint_id)
        return found[1] if found and found[0].parent_checkpoint_id == record.parent_checkpoint_id else None

    async def _load_rollup(self, checkpoint_id: str) -> tuple[RollupRecord, Rollup] | None:
        if checkpoint_id in self._rollups and checkpoint_id not in self._loaded_rollups:
            self._loaded_rollups[checkpoint_id] = None
            try:
                found = await fetch(self._thread, self._rollups[checkpoint_id].key, RollupRecord)
                if found:
                    self._loaded_rollups[checkpoint_id] = found[1], Rollup.of(found[1])
            except DamagedThreadError as error:  # The ancestors may still serve.
                logger.warning("The rollup of checkpoint %r was passed over. %s", checkpoint_id, error)
        return self._loaded_rollups.get(checkpoint_id)

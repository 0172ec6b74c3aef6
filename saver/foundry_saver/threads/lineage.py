"""Parent links among one namespace's checkpoints, from a listing where its tags suffice."""

from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from ..client.concurrency import gather
from ..format.entries import Entry, newest_first
from ..format.hints import Outline, fingerprint
from ..format.records import CheckpointRecord
from .thread import Thread

PREFETCH = 32


@dataclass
class Chain:
    """The ancestors from which some channels are rebuilt."""

    links: dict[str, frozenset[str]] = field(default_factory=dict)  # nearest first, with the channels read
    seeds: dict[str, Any] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)  # channels whose past is out of reach


class Lineage:
    def __init__(self, thread: Thread, ns: str, checkpoints: Iterable[Entry]) -> None:
        self.entries = {entry.checkpoint_id: entry for entry in newest_first(checkpoints)}
        self._thread = thread
        self._ns = ns
        self._records: dict[str, CheckpointRecord | None] = {}

    async def checkpoint(self, checkpoint_id: str) -> Checkpoint | None:
        record = await self._record(checkpoint_id)
        return self._thread.undump(record.checkpoint) if record else None

    async def ancestry(self, checkpoint_id: str) -> AsyncIterator[tuple[str, Outline]]:
        """A checkpoint and then its ancestors, to the root, a gap or a loop."""
        visited = {""}
        while checkpoint_id not in visited and (outline := await self._outline(checkpoint_id)):
            yield checkpoint_id, outline
            visited.add(checkpoint_id)
            checkpoint_id = outline.parent_id

    async def chain(self, checkpoint_id: str, channels: Collection[str]) -> Chain | None:
        """Walk back until each channel has a stored value. None when the checkpoint itself is missing."""
        chain, unseeded = Chain(), frozenset(channels)
        ancestry = self.ancestry(checkpoint_id)
        if (start := await anext(ancestry, None)) is None:
            return None
        oldest_id, outline = start
        while unseeded and (ancestor := await anext(ancestry, None)):
            oldest_id, outline = ancestor
            chain.links[oldest_id] = unseeded
            if any(fingerprint(channel) in outline.held for channel in unseeded):
                if (checkpoint := await self.checkpoint(oldest_id)) is None:
                    chain.broken.update(unseeded)
                    return chain
                values = checkpoint["channel_values"]
                chain.seeds |= {channel: values[channel] for channel in unseeded if channel in values}
                unseeded = unseeded.difference(values)
        if unseeded and outline.parent_id:
            # A channel with no version at the gap had never been written, so it lost nothing.
            oldest = await self.checkpoint(oldest_id)
            chain.broken.update(unseeded.intersection(oldest["channel_versions"]) if oldest else unseeded)
        return chain

    async def delta_chain(self, checkpoint_id: str) -> Chain:
        """The ancestors that a checkpoint cannot be read without."""
        # LangGraph 1.2.11 drops the counters on some updates, so any ancestor may name a delta channel.
        delta = {mark async for _, outline in self.ancestry(checkpoint_id) for mark in outline.delta}
        if not delta or (checkpoint := await self.checkpoint(checkpoint_id)) is None:
            return Chain()
        unstored = checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys()
        channels = [channel for channel in unstored if fingerprint(channel) in delta]
        return await self.chain(checkpoint_id, channels) or Chain()

    async def _outline(self, checkpoint_id: str) -> Outline | None:
        entry = self.entries.get(checkpoint_id)
        if entry and (outline := Outline.listed(entry)):
            return outline
        if entry and checkpoint_id not in self._records:
            # The next ancestors are likely to be the next lower IDs. Only links decide which are used.
            lower = (each for each in self.entries.values() if each.checkpoint_id <= checkpoint_id)
            untagged = [each.checkpoint_id for each in lower if not Outline.listed(each)]
            await gather(map(self._record, untagged[:PREFETCH]))
        if (record := await self._record(checkpoint_id)) is None:
            return None
        checkpoint, metadata = map(self._thread.undump, (record.checkpoint, record.metadata))
        return Outline.of(record.parent_checkpoint_id, checkpoint, metadata)

    async def _record(self, checkpoint_id: str) -> CheckpointRecord | None:
        if checkpoint_id not in self._records:
            if entry := self.entries.get(checkpoint_id):
                self._records[checkpoint_id] = await self._thread.read_listed(entry, CheckpointRecord)
            elif found := await self._thread.read_checkpoint(self._ns, checkpoint_id):  # a listing may lag
                self.entries[checkpoint_id], self._records[checkpoint_id] = found
        return self._records.get(checkpoint_id)

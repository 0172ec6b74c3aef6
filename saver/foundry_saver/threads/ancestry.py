"""Parent links among one namespace's checkpoints, from a listing where its tags suffice."""

from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from ..client.concurrency import gather
from ..format import names
from ..format.channels import outline_of
from ..format.entries import CheckpointRef, Entry, Outline, newest_first
from ..format.errors import SealedError
from ..format.records import CheckpointRecord
from .fetching import fetch_checkpoint, fetch_listed
from .listing import Listing
from .thread import Thread

PREFETCH = 32


@dataclass
class Chain:
    """The ancestors from which some channels are rebuilt."""

    links: dict[str, frozenset[str]] = field(default_factory=dict)  # nearest first, with the channels read
    seeds: dict[str, Any] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)  # channels whose past is out of reach
    by_tags: bool = False  # then channels are fingerprints, and a broken one may never have been written


class Ancestry:
    def __init__(self, thread: Thread, ns: str, checkpoints: Iterable[Entry]) -> None:
        self.entries = {entry.checkpoint_id: entry for entry in newest_first(checkpoints)}
        self._thread = thread
        self._ns = ns
        self._records: dict[str, CheckpointRecord | None] = {}

    async def checkpoint(self, checkpoint_id: str) -> Checkpoint | None:
        record = await self._record(checkpoint_id)
        return self._thread.serializer.load_checkpoint(record.checkpoint) if record else None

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
            if any(names.fingerprint(channel) in outline.held for channel in unseeded):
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
        """The ancestors that a checkpoint cannot be read without.

        Raises `SealedError` where a checkpoint can be neither opened nor told by its tags.
        """
        try:
            return await self._delta_chain(checkpoint_id)
        except SealedError:
            return await self._chain_by_tags(checkpoint_id)

    async def _delta_chain(self, checkpoint_id: str) -> Chain:
        # LangGraph 1.2.11 drops the counters on some updates, so any ancestor may name a delta channel.
        delta = {mark async for _, outline in self.ancestry(checkpoint_id) for mark in outline.delta}
        if not delta or (checkpoint := await self.checkpoint(checkpoint_id)) is None:
            return Chain()
        unstored = checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys()
        channels = [channel for channel in unstored if names.fingerprint(channel) in delta]
        return await self.chain(checkpoint_id, channels) or Chain()

    async def _chain_by_tags(self, checkpoint_id: str) -> Chain:
        ancestry = [each async for each in self.ancestry(checkpoint_id)]
        chain = Chain(by_tags=True)
        delta = unseeded = frozenset(mark for _, outline in ancestry for mark in outline.delta)
        for ancestor_id, outline in ancestry:
            if ancestor_id != checkpoint_id:
                chain.links[ancestor_id] = unseeded
            unseeded -= outline.held
            # Fingerprints may collide, so links go on to a checkpoint that surely holds every delta
            # channel: its tasks are counted, by the full names, on each one that does not.
            if delta <= outline.held & outline.delta and self.entries[ancestor_id].tasks_needed is None:
                return chain
        if ancestry and ancestry[-1][1].parent_id:
            chain.broken.update(unseeded)
        return chain

    async def _outline(self, checkpoint_id: str) -> Outline | None:
        entry = self.entries.get(checkpoint_id)
        if entry and (outline := entry.outline):
            return outline
        if entry and checkpoint_id not in self._records:
            # The next ancestors are likely to be the next lower IDs. Only links decide which are used.
            lower = (each for each in self.entries.values() if each.checkpoint_id <= checkpoint_id)
            untagged = [each.checkpoint_id for each in lower if not each.outline]
            await gather(map(self._record, untagged[:PREFETCH]))
        if (record := await self._record(checkpoint_id)) is None:
            return None
        checkpoint = self._thread.serializer.load_checkpoint(record.checkpoint)
        metadata = self._thread.serializer.load(record.metadata)
        return outline_of(record.parent_checkpoint_id, checkpoint, metadata)

    async def _record(self, checkpoint_id: str) -> CheckpointRecord | None:
        if checkpoint_id not in self._records:
            if entry := self.entries.get(checkpoint_id):
                self._records[checkpoint_id] = await fetch_listed(self._thread, entry, CheckpointRecord)
            elif found := await fetch_checkpoint(self._thread, self._ns, checkpoint_id):  # a listing may lag
                self.entries[checkpoint_id], self._records[checkpoint_id] = found
        return self._records.get(checkpoint_id)


async def ancestry_of(listing: Listing, checkpoint: Entry) -> Ancestry | None:
    """Of the checkpoint's namespace. None when the checkpoint has vanished."""
    record = await fetch_listed(listing.thread, checkpoint, CheckpointRecord)
    if record is None:
        return None
    return Ancestry(listing.thread, record.checkpoint_ns, listing.namespaces[checkpoint.ns])


async def ancestors_needed(listing: Listing, checkpoint: Entry) -> set[CheckpointRef] | None:
    """Those that the checkpoint's delta channels are rebuilt from. None when it has vanished."""
    if checkpoint.parent_id == "":
        return set()
    if (ancestry := await ancestry_of(listing, checkpoint)) is None:
        return None
    chain = await ancestry.delta_chain(checkpoint.checkpoint_id)
    return {(checkpoint.ns, ancestor_id) for ancestor_id in chain.links}

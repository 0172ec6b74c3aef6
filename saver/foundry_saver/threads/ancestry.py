"""Parent links among one namespace's checkpoints, from a listing where its tags suffice."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from langgraph.checkpoint.base import Checkpoint

from ..client.concurrency import gather
from ..format import names
from ..format.channels import outline_of
from ..format.entries import Entry, Kind, Outline, newest_first
from ..format.records import CheckpointRecord
from ..format.rollups import History
from .fetching import fetch_checkpoint, fetch_listed
from .rollups import Rollups
from .thread import Thread

PREFETCH = 32


@dataclass
class Chain:
    """The ancestors from which some channels are rebuilt."""

    links: dict[str, frozenset[str]] = field(default_factory=dict)  # nearest first, with the channels read
    seeds: dict[str, str] = field(default_factory=dict)  # the ancestor that holds each channel's value
    rolled_up_at: str | None = None  # the checkpoint whose rollup stands for the ancestors before it
    rolled_up: Mapping[str, History] = field(default_factory=dict)
    has_gap: bool = False  # it ended at a missing ancestor, which may have held nothing of these channels
    broken: set[str] = field(default_factory=set)  # channels whose past is out of reach
    by_tags: bool = False  # then channels are fingerprints, and a broken one may never have been written

    @property
    def rollups(self) -> set[str]:
        """The checkpoints whose rollups it is read from."""
        sources = (segment.source for history in self.rolled_up.values() for segment in history)
        return {*filter(None, [self.rolled_up_at]), *(source.checkpoint_id for source in sources if source)}


class Ancestry:
    """`within` names the only checkpoints to consider, where `entries` are not the whole namespace's."""

    def __init__(
        self,
        thread: Thread,
        ns: str,
        entries: Collection[Entry],
        *,
        within: Collection[str] | None = None,
        confirm_rollups: bool = False,
    ) -> None:
        checkpoints = newest_first(entry for entry in entries if entry.kind == Kind.CHECKPOINT)
        self.ns = ns
        self.entries = {entry.checkpoint_id: entry for entry in checkpoints}
        self.rollups = Rollups(thread, ns, entries, confirm=confirm_rollups)
        self._thread = thread
        self._within = within
        self._records: dict[str, CheckpointRecord | None] = {}
        self._checkpoints: dict[str, Checkpoint] = {}

    async def record(self, checkpoint_id: str) -> CheckpointRecord | None:
        if checkpoint_id not in self._records and (self._within is None or checkpoint_id in self._within):
            if entry := self.entries.get(checkpoint_id):
                self._records[checkpoint_id] = await fetch_listed(self._thread, entry, CheckpointRecord)
            elif found := await fetch_checkpoint(self._thread, self.ns, checkpoint_id):  # a listing may lag
                self.entries[checkpoint_id], self._records[checkpoint_id] = found
            else:
                self._records[checkpoint_id] = None
        return self._records.get(checkpoint_id)

    async def checkpoint(self, checkpoint_id: str) -> Checkpoint | None:
        if checkpoint_id not in self._checkpoints and (record := await self.record(checkpoint_id)):
            self._checkpoints[checkpoint_id] = self._thread.serializer.load_checkpoint(record.checkpoint)
        return self._checkpoints.get(checkpoint_id)

    async def ancestry(self, checkpoint_id: str) -> AsyncIterator[tuple[str, Outline]]:
        """A checkpoint and then its ancestors, to the root, a gap or a loop."""
        visited = {""}
        while checkpoint_id not in visited and (outline := await self._outline(checkpoint_id)):
            yield checkpoint_id, outline
            visited.add(checkpoint_id)
            checkpoint_id = outline.parent_id

    async def chain(self, checkpoint_id: str, channels: Collection[str]) -> Chain | None:
        """Walk back until each channel has a stored value or a rollup. None if the checkpoint is missing."""
        chain, unseeded = Chain(), frozenset(channels)
        oldest: tuple[str, Outline] | None = None
        async for oldest in self.ancestry(checkpoint_id):
            own_id, outline = oldest
            if own_id != checkpoint_id:
                chain.links[own_id] = unseeded
                if _may_hold(outline, unseeded):
                    if (checkpoint := await self.checkpoint(own_id)) is None:
                        chain.broken.update(unseeded)
                        return chain
                    chain.seeds |= dict.fromkeys(unseeded.intersection(checkpoint["channel_values"]), own_id)
                    unseeded = unseeded.difference(chain.seeds)
            if not unseeded or await self.end_at_rollup(chain, own_id, outline, unseeded):
                return chain
        if oldest is None:
            return None
        if oldest[1].parent_id:
            # A channel with no version at the gap had never been written, so it lost nothing.
            checkpoint = await self.checkpoint(oldest[0])
            chain.has_gap = True
            chain.broken.update(
                unseeded.intersection(checkpoint["channel_versions"]) if checkpoint else unseeded
            )
        return chain

    async def end_at_rollup(
        self, chain: Chain, checkpoint_id: str, outline: Outline, channels: Collection[str]
    ) -> bool:
        """If the checkpoint has a rollup that is whole for these channels."""
        rollup = await self.rollups.at(checkpoint_id, outline.parent_id)
        if rollup is None or (histories := await self.rollups.histories(rollup, channels)) is None:
            return False
        chain.rolled_up_at, chain.rolled_up = checkpoint_id, histories
        return True

    def likely_links(self, path: Iterable[str], channels: Collection[str]) -> dict[str, frozenset[str]]:
        """Where `chain` would go by the tags alone, if `path` is a checkpoint and its ancestors."""
        links: dict[str, frozenset[str]] = {}
        unseeded = frozenset(channels)
        for own_id in path:
            outline = entry.outline if (entry := self.entries.get(own_id)) else None
            is_ancestor = bool(links)
            links[own_id] = unseeded if is_ancestor else frozenset()
            if outline and is_ancestor:
                unseeded = frozenset(each for each in unseeded if not _may_hold(outline, [each]))
            if not unseeded or own_id in self.rollups.listed:
                break
        return links

    async def prefetch(self, checkpoint_id: str, seeded: Collection[str], rolled_up: Collection[str]) -> None:
        """Fetch what `chain` would, if it came to this checkpoint for these channels."""
        outline = entry.outline if (entry := self.entries.get(checkpoint_id)) else None

        async def fetch_rollups() -> None:
            unseeded = [each for each in rolled_up if each not in seeded or not _may_hold(outline, [each])]
            if unseeded and (rollup := await self.rollups.at(checkpoint_id)):
                await self.rollups.histories(rollup, unseeded)

        needs_record = outline is None or _may_hold(outline, seeded)
        await gather([fetch_rollups(), *([self.record(checkpoint_id)] if needs_record else [])])

    async def _outline(self, checkpoint_id: str) -> Outline | None:
        entry = self.entries.get(checkpoint_id)
        if entry and (outline := entry.outline):
            return outline
        if entry and checkpoint_id not in self._records:
            # The next ancestors are likely to be the next lower IDs. Only links decide which are used.
            lower = (each for each in self.entries.values() if each.checkpoint_id <= checkpoint_id)
            untagged = [each.checkpoint_id for each in lower if not each.outline]
            await gather(map(self.record, untagged[:PREFETCH]))
        if (record := await self.record(checkpoint_id)) is None:
            return None
        checkpoint = self._thread.serializer.load_checkpoint(record.checkpoint)
        metadata = self._thread.serializer.load(record.metadata)
        return outline_of(record.parent_checkpoint_id, checkpoint, metadata)


def _may_hold(outline: Outline | None, channels: Iterable[str]) -> bool:
    return outline is not None and any(names.fingerprint(channel) in outline.held for channel in channels)

"""Follows the parents of a namespace's checkpoints, and lists only as much as a reader needs.

Parent links are read from a listing's tags where those suffice. Each record is fetched once.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint

from ...client.concurrency import gather
from ...format import names, tasks
from ...format.channels import link_of
from ...format.entries import Entry, Filter, Kind, Link, newest_first
from ...format.errors import SealedError
from ...format.records import Blob, CheckpointRecord, WriteRecord
from ...format.rollups import Segment, Segments
from ..items import fetch_checkpoint, fetch_listed
from ..listing import scan, snapshot
from ..thread import Thread
from .rollups import Rollups

FETCHED_TOGETHER = 32  # The published saver's checkpoints must be fetched to learn their parents.
_STEP_SOURCES = ("input", "loop")  # A checkpoint from these sources names all its delta channels.


@dataclass
class Chain:
    """A chain holds the ancestors from which some channels of a checkpoint are rebuilt."""

    links: dict[str, frozenset[str]] = field(default_factory=dict)  # It maps IDs to the channels read there.
    seeds: dict[str, str] = field(default_factory=dict)  # It maps a channel to the ancestor with its value.
    rolled_up_at: str | None = None  # This checkpoint's rollup stands for the ancestors before it.
    rolled_up: Mapping[str, Segments] = field(default_factory=dict)
    has_gap: bool = False  # It ended at a missing ancestor, which may have held nothing of these channels.
    broken: set[str] = field(default_factory=set)  # The past of these channels is out of reach.
    by_tags: bool = False  # If so, channels are fingerprints, and a broken one may never have been written.

    @property
    def rollups(self) -> set[str]:
        """Return the IDs of the checkpoints whose rollups the chain is read from."""
        sources = (segment.source for history in self.rolled_up.values() for segment in history)
        return {*filter(None, [self.rolled_up_at]), *(source.checkpoint_id for source in sources if source)}


class _Channels(NamedTuple):
    held: frozenset[str]
    written: frozenset[str]


class Ancestry:
    """An ancestry holds what has been listed and fetched of one namespace.

    It starts empty, or with the `entries` of the whole namespace. A caller that is about to delete ancestors,
    or let them expire, must set `confirm`: see `Rollups`. With `look_up`, a checkpoint that is not listed is
    asked for by its key, as a listing may lag.
    """

    def __init__(
        self,
        thread: Thread,
        ns: str,
        entries: Iterable[Entry] | None = None,
        *,
        confirm: bool = False,
        look_up: bool = True,
    ) -> None:
        self.ns = ns
        self.entries: dict[str, Entry] = {}
        self.rollups = Rollups(thread, ns, confirm=confirm)
        self.is_complete = entries is not None
        self._thread = thread
        self._look_up = look_up
        self._listed: set[str] = set()
        self._writes: defaultdict[str, list[Entry]] = defaultdict(list)
        self._records: dict[str, CheckpointRecord | None] = {}
        self._write_records: dict[str, WriteRecord | None] = {}
        self._channels: dict[str, _Channels] = {}
        self._decoded: dict[Blob, Checkpoint] = {}
        self.add(entries or ())

    def add(self, entries: Iterable[Entry], checkpoint_ids: Iterable[str] = ()) -> None:
        """Add all the items of some checkpoints. A checkpoint that was listed before stays as it was."""
        new = [entry for entry in entries if entry.checkpoint_id not in self._listed]
        checkpoints = newest_first(entry for entry in new if entry.kind == Kind.CHECKPOINT)
        self.entries.update((entry.checkpoint_id, entry) for entry in checkpoints)
        self.rollups.add(new)
        for entry in new:
            if entry.kind == Kind.WRITE:
                self._writes[entry.checkpoint_id].append(entry)
        self._listed.update(checkpoint_ids, (entry.checkpoint_id for entry in new))

    def has_listed(self, checkpoint_id: str) -> bool:
        """Tell whether a checkpoint's items have been listed."""
        return self.is_complete or checkpoint_id in self._listed

    async def list_some(self, checkpoint_ids: Iterable[str]) -> None:
        """List the items of these checkpoints, side by side."""

        async def list_one(checkpoint_id: str) -> None:
            self.add(await self._list(checkpoint_id), [checkpoint_id])

        await gather(list_one(each) for each in checkpoint_ids if not self.has_listed(each))

    async def list_all(self) -> None:
        """List the whole namespace."""
        if not self.is_complete:
            self.add(await self._list(None))
            self.is_complete = True

    async def record(self, checkpoint_id: str) -> CheckpointRecord | None:
        """Fetch a checkpoint. Return None if it is gone, or if its items have not been listed."""
        if checkpoint_id not in self._records and self.has_listed(checkpoint_id):
            if entry := self.entries.get(checkpoint_id):
                self._records[checkpoint_id] = await fetch_listed(self._thread, entry, CheckpointRecord)
            elif self._look_up and (found := await fetch_checkpoint(self._thread, self.ns, checkpoint_id)):
                self.entries[checkpoint_id], self._records[checkpoint_id] = found
            else:
                self._records[checkpoint_id] = None
        return self._records.get(checkpoint_id)

    def take_values(self, seed: Blob) -> Mapping[str, Any] | None:
        """Hand over a checkpoint's values if they were decoded here. Only one caller may have them."""
        checkpoint = self._decoded.pop(seed, None)
        return checkpoint["channel_values"] if checkpoint else None

    async def chain(self, checkpoint_id: str, channels: Collection[str]) -> Chain | None:
        """Walk back until each channel has a stored value or a rollup. Return None for a missing start."""
        chain, unseeded = Chain(), frozenset(channels)
        oldest: tuple[str, Link] | None = None
        async for oldest in self._lineage(checkpoint_id):
            own_id, link = oldest
            if own_id != checkpoint_id:
                chain.links[own_id] = unseeded
                if any(names.fingerprint(channel) in link.held for channel in unseeded):
                    if (own := await self._channels_of(own_id)) is None:
                        chain.broken.update(unseeded)
                        return chain
                    chain.seeds |= dict.fromkeys(unseeded & own.held, own_id)
                    unseeded -= own.held
            if not unseeded or await self._end_at_rollup(chain, own_id, link, unseeded):
                return chain
        if oldest is None:
            return None
        if oldest[1].parent_id:
            chain.has_gap = True
            # A channel with no version at the gap had never been written, so it lost nothing.
            own = await self._channels_of(oldest[0]) if self.has_listed(oldest[1].parent_id) else None
            chain.broken.update(unseeded & own.written if own else unseeded)
        return chain

    async def whole_chain(self, checkpoint_id: str) -> Chain | None:
        """Find the chain of all of a checkpoint's delta channels, with no graph to say which those are.

        Raises `SealedError` if the serde cannot load a checkpoint whose tags do not name its channels.
        """
        try:
            if (channels := await self.delta_channels(checkpoint_id)) is None:
                return None
            return await self.chain(checkpoint_id, channels) if channels else Chain()
        except SealedError:
            return await self._chain_by_tags(checkpoint_id)

    async def delta_channels(self, checkpoint_id: str) -> list[str] | None:
        """Name the delta channels that have no value at a checkpoint. Return None if it has vanished."""
        if not (delta := await self.delta_fingerprints(checkpoint_id)):
            return []
        if (own := await self._channels_of(checkpoint_id)) is None:
            return None
        return [channel for channel in own.written - own.held if names.fingerprint(channel) in delta]

    async def delta_fingerprints(self, checkpoint_id: str) -> set[str]:
        """Return the fingerprints of a checkpoint's delta channels."""
        # LangGraph 1.2.11 drops its counters on some updates, so another checkpoint may have to name them.
        delta = {mark for entry in self.entries.values() if (own := entry.link) for mark in own.delta}
        async for own_id, link in self._lineage(checkpoint_id):
            delta |= link.delta
            if self.entries[own_id].source in _STEP_SOURCES:
                break
            if rollup := await self.rollups.at(own_id):
                delta.update(map(names.fingerprint, rollup.segments))
        return delta

    async def has_history(self, checkpoint_id: str) -> bool:
        """Tell whether a checkpoint is there, with all that its delta channels are rebuilt from."""
        chain = await self.whole_chain(checkpoint_id)
        return chain is not None and not chain.broken and not self.lacks_tasks([checkpoint_id, *chain.links])

    def lacks_tasks(self, path: Sequence[str]) -> bool:
        """Tell whether a parent on this path shows fewer tasks than its child was built from."""
        return any(
            len({entry.slot[0] for entry in tasks.visible(self._writes[parent_id]) if entry.slot[1] >= 0})
            < (self.entries[child_id].tasks_needed or 0)
            for child_id, parent_id in pairwise(path)
        )

    async def histories(self, chain: Chain, channels: Collection[str]) -> dict[str, Segments] | None:
        """Fetch the values along a chain. Return None if part of it is gone."""
        if chain.broken:
            return None
        oldest_first = list(chain.links.items())[::-1]
        fetched = await gather(self._writes_to(*link) for link in oldest_first)
        if any(own is None for own in fetched):
            return None
        histories: dict[str, Segments] = {}
        for channel in channels:
            writes = [
                (each.task_id, each.value) for own in fetched for each in own or () if each.channel == channel
            ]
            seed = self._records.get(chain.seeds.get(channel, ""))
            histories[channel] = [
                Segment(writes, seed.checkpoint if seed else None),
                *chain.rolled_up.get(channel, ()),
            ]
        return histories

    async def _list(self, checkpoint_id: str | None) -> list[Entry]:
        ns = names.fit(self.ns)
        entries, is_one_moment = await snapshot(self._thread, Filter(None, ns, checkpoint_id))
        if is_one_moment:
            return entries
        # Checkpoints are listed after their writes, as ../read.py explains. `record` fetches a single one.
        checkpoints = [] if checkpoint_id else await scan(self._thread, Filter(Kind.CHECKPOINT, ns))
        return [*(entry for entry in entries if entry.kind != Kind.CHECKPOINT), *checkpoints]

    async def _writes_to(self, checkpoint_id: str, channels: Collection[str]) -> list[WriteRecord] | None:
        """Fetch a checkpoint's writes to some channels, in replay order. Return None if one is gone."""

        async def fetch(entry: Entry) -> WriteRecord | None:
            if entry.key not in self._write_records:
                self._write_records[entry.key] = await fetch_listed(self._thread, entry, WriteRecord)
            return self._write_records[entry.key]

        wanted = [
            entry for entry in tasks.visible(self._writes[checkpoint_id]) if entry.may_write_to(channels)
        ]
        if not all(fetched := await gather(map(fetch, wanted))):
            return None
        return sorted(
            (each for each in fetched if each and each.channel in channels), key=lambda each: each.order
        )

    async def _channels_of(self, checkpoint_id: str) -> _Channels | None:
        if checkpoint_id not in self._channels and (record := await self.record(checkpoint_id)):
            checkpoint = self._thread.serializer.load_checkpoint(record.checkpoint)
            self._decoded[record.checkpoint] = checkpoint
            held, written = checkpoint["channel_values"], checkpoint["channel_versions"]
            self._channels[checkpoint_id] = _Channels(frozenset(held), frozenset(written))
        return self._channels.get(checkpoint_id)

    async def _lineage(self, checkpoint_id: str) -> AsyncIterator[tuple[str, Link]]:
        """Yield a checkpoint and then its ancestors, up to the first one, a gap or a loop."""
        visited = {""}
        while checkpoint_id not in visited and (link := await self._link(checkpoint_id)):
            yield checkpoint_id, link
            visited.add(checkpoint_id)
            checkpoint_id = link.parent_id

    async def _link(self, checkpoint_id: str) -> Link | None:
        entry = self.entries.get(checkpoint_id)
        if entry and (link := entry.link):
            return link
        if entry and checkpoint_id not in self._records:
            # The next ancestors are likely to be the next lower IDs. Only parent links decide which are used.
            untagged = (
                own_id for own_id, each in self.entries.items() if own_id <= checkpoint_id and not each.link
            )
            await gather(map(self.record, sorted(untagged, reverse=True)[:FETCHED_TOGETHER]))
        if (record := await self.record(checkpoint_id)) is None:
            return None
        checkpoint = self._thread.serializer.load_checkpoint(record.checkpoint)
        return link_of(record.parent_checkpoint_id, checkpoint, self._thread.serializer.load(record.metadata))

    async def _end_at_rollup(
        self, chain: Chain, checkpoint_id: str, link: Link, channels: Collection[str]
    ) -> bool:
        """End a chain here, if this checkpoint has a rollup that is whole for these channels."""
        rollup = await self.rollups.at(checkpoint_id, link.parent_id)
        if rollup is None or (histories := await self.rollups.histories(rollup, channels)) is None:
            return False
        chain.rolled_up_at, chain.rolled_up = checkpoint_id, histories
        return True

    async def _chain_by_tags(self, checkpoint_id: str) -> Chain:
        """Find a chain from the fingerprints in the tags, for checkpoints that the serde cannot load."""
        path = [each async for each in self._lineage(checkpoint_id)]
        chain = Chain(by_tags=True)
        delta = unseeded = frozenset(mark for _, link in path for mark in link.delta)
        for own_id, link in path:
            if own_id != checkpoint_id:
                chain.links[own_id] = unseeded
            unseeded -= link.held
            # Fingerprints may collide, so the chain goes on to a checkpoint that surely holds every delta
            # channel. Only such a checkpoint lacks `tasks_needed`, which its writer set by the full names.
            if delta <= link.held & link.delta and self.entries[own_id].tasks_needed is None:
                return chain
            rollup = await self.rollups.at(own_id, link.parent_id)
            left_out = set(map(names.fingerprint, rollup.uncovered if rollup else ())) & (delta - link.held)
            if rollup and not left_out and await self._end_at_rollup(chain, own_id, link, rollup.segments):
                return chain
        if path and path[-1][1].parent_id:
            chain.broken.update(unseeded)
        return chain

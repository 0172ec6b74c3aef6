"""Listing a delta chain's items, and fetching the values along it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ..client.concurrency import gather
from ..format import names, tasks
from ..format.entries import Entry, Filter, Kind
from ..format.records import Blob, WriteRecord
from ..format.rollups import History, Segment
from .ancestry import Ancestry, Chain
from .fetching import fetch_listed
from .listing import scan, snapshot
from .thread import Thread


class Found(NamedTuple):
    histories: dict[str, History]
    seeds: dict[Blob, Mapping[str, Any]]  # the values of those that had to be decoded already


class ChainReader:
    """One attempt to read some channels' histories, from one listing."""

    def __init__(
        self, thread: Thread, ancestry: Ancestry, writes: Iterable[Entry], channels: Collection[str]
    ) -> None:
        self.ancestry = ancestry
        self.writes = visible_by_checkpoint(writes)
        self._thread = thread
        self._channels = channels
        self._fetched: dict[str, WriteRecord | None] = {}

    @classmethod
    async def of(
        cls, thread: Thread, ns: str, within: Sequence[str] | None, channels: Collection[str]
    ) -> "ChainReader":
        """Lists the checkpoints in `within`, side by side, or else the whole namespace."""

        async def listed(checkpoint_id: str | None) -> list[Entry]:
            entries, is_one_moment = await snapshot(thread, Filter(None, names.fit(ns), checkpoint_id))
            if is_one_moment:
                return entries
            # Checkpoints after their writes, for the reason given in reading.py. One alone is looked up.
            checkpoints = [] if checkpoint_id else await scan(thread, Filter(Kind.CHECKPOINT, names.fit(ns)))
            return [*(entry for entry in entries if entry.kind != Kind.CHECKPOINT), *checkpoints]

        listings = await gather(map(listed, within)) if within else [await listed(None)]
        entries = [entry for own in listings for entry in own]
        writes = (entry for entry in entries if entry.kind == Kind.WRITE)
        return cls(thread, Ancestry(thread, ns, entries, within=within), writes, channels)

    async def prefetch(self, path: Sequence[str]) -> None:
        """All the values at once, which following the chain would ask for one after another."""
        links = self.ancestry.likely_links(path, self._channels)
        ahead = (
            self.ancestry.prefetch(own_id, read, read or self._channels) for own_id, read in links.items()
        )
        await gather([*ahead, self._fetch_writes(links)])

    async def follow(self, chain: Chain) -> Found | None:
        """None when part of the chain is gone."""
        if chain.broken or (writes := await self._fetch_writes(chain.links)) is None:
            return None
        found = Found({}, {})
        for channel in self._channels:
            own = [(write.task_id, write.value) for write in writes if write.channel == channel]
            seed = None
            if seed_id := chain.seeds.get(channel):
                record = await self.ancestry.record(seed_id)
                checkpoint = await self.ancestry.checkpoint(seed_id)
                assert record and checkpoint  # the chain has read both
                seed = record.checkpoint
                found.seeds[seed] = checkpoint["channel_values"]
            found.histories[channel] = [Segment(own, seed), *chain.rolled_up.get(channel, ())]
        return found

    async def _fetch_writes(self, links: Mapping[str, Collection[str]]) -> list[WriteRecord] | None:
        """Those to each link's channels, in the order in which they are replayed. None if one is gone."""

        async def fetch(entry: Entry) -> WriteRecord | None:
            if entry.key not in self._fetched:
                self._fetched[entry.key] = await fetch_listed(self._thread, entry, WriteRecord)
            return self._fetched[entry.key]

        wanted = {
            link: [entry for entry in self.writes[link] if entry.may_write_to(read)]
            for link, read in reversed(list(links.items()))
            if read
        }
        fetched = await gather(gather(map(fetch, entries)) for entries in wanted.values())
        if not all(map(all, fetched)):
            return None
        return [
            write
            for link, own in zip(wanted, fetched, strict=True)
            for write in sorted(filter(None, own), key=lambda write: write.order)
            if write.channel in links[link]
        ]


def visible_by_checkpoint(writes: Iterable[Entry]) -> Mapping[str, list[Entry]]:
    grouped = defaultdict(list)
    for entry in writes:
        grouped[entry.checkpoint_id].append(entry)
    return defaultdict(list, {checkpoint_id: tasks.visible(own) for checkpoint_id, own in grouped.items()})


def lacks_tasks(ancestry: Ancestry, path: Sequence[str], writes: Mapping[str, list[Entry]]) -> bool:
    """Whether some parent on `path` shows fewer tasks than its child was built from."""
    return any(
        len({entry.slot[0] for entry in writes[parent_id] if entry.slot[1] >= 0})
        < (ancestry.entries[child_id].tasks_needed or 0)
        for child_id, parent_id in pairwise(path)
    )

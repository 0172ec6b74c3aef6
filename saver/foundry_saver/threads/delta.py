"""A `DeltaChannel`'s history: its nearest stored value, and every write since. Whole, or an error.

A checkpoint names the ancestors that it is likely to need, so that their items are listed side by side.
Parent links decide what is used; if they lead anywhere else, the whole namespace is listed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from langgraph.checkpoint.base import DeltaChannelHistory

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..format import names, tasks
from ..format.entries import Entry, Filter, Kind
from ..format.records import Blob, WriteRecord
from ..format.rollups import History, Segment
from . import rollups
from .ancestry import Ancestry, Chain
from .fetching import fetch_listed
from .listing import scan, snapshot
from .thread import Thread

LAG_TRIES = 8  # some five seconds in all
SHORT_THREAD_STEPS = 36  # until which one page is likely to hold a whole namespace
MAX_LIKELY_ANCESTORS = 32
# How many ancestors call for a rollup. A run has them in hand when it begins, and later must read them.
ROLL_UP_AT_START, ROLL_UP_IN_RUN = 12, 24

_VERIFY = "Try again; if it lasts, `foundry-saver verify` shows what is left of the thread."
_NOT_LATEST = "This checkpoint is not the latest, which may well be whole. To read history, give a limit."


class _Found(NamedTuple):
    histories: dict[str, History]
    seeds: dict[Blob, Mapping[str, Any]]  # those that had to be decoded already


async def delta_history(
    thread: Thread, ns: str, checkpoint_id: str | None, channels: Sequence[str]
) -> Mapping[str, DeltaChannelHistory]:
    if not channels:
        return {}
    histories, seeds = await _read(thread, ns, checkpoint_id, channels)
    decoded = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
    for channel, history in histories.items():
        for segment in reversed(history):
            if (seed := segment.seed) is not None:
                if seed not in seeds:
                    seeds[seed] = thread.serializer.load_checkpoint(seed)["channel_values"]
                decoded[channel]["seed"] = seeds[seed][channel]
            decoded[channel]["writes"] += [
                (task_id, channel, thread.serializer.load(value)) for task_id, value in segment.writes
            ]
    if checkpoint_id and (notes := thread.activity.on(ns, checkpoint_id)).starts_run:
        notes.starts_run = False
        if len(notes.ancestors) >= ROLL_UP_AT_START:
            rollups.store_later(thread, ns, checkpoint_id, histories)
    return decoded


def likely_ancestors(thread: Thread, ns: str, parent_id: str) -> tuple[str, ...]:
    """Of a new checkpoint: its parent, and what that needed, back to a rollup."""
    path = (parent_id, *thread.activity.on(ns, parent_id).ancestors)[:MAX_LIKELY_ANCESTORS]
    for count, ancestor_id in enumerate(path, 1):
        if thread.activity.on(ns, ancestor_id).rollup == "stored":
            return path[:count]
    return path if parent_id else ()


def roll_up_if_due(thread: Thread, ns: str, checkpoint_id: str, channels: Collection[str]) -> None:
    """After a put, so that a long run does not leave a long chain."""

    async def roll_up(thread: Thread) -> None:
        found = await _read(thread, ns, checkpoint_id, channels)
        await rollups.store_rollup(thread, ns, checkpoint_id, found.histories)

    notes = thread.activity.on(ns, checkpoint_id)
    recent = (thread.activity.on(ns, each) for each in notes.ancestors[:ROLL_UP_AT_START])
    if len(notes.ancestors) >= ROLL_UP_IN_RUN and not any(each.rollup for each in recent):
        notes.rollup = "begun"
        thread.in_background(rollups.JOB, ns, roll_up)


async def _read(thread: Thread, ns: str, checkpoint_id: str | None, channels: Collection[str]) -> _Found:
    notes = thread.activity.on(ns, checkpoint_id or "")
    likely = [checkpoint_id, *notes.ancestors[:MAX_LIKELY_ANCESTORS]] if checkpoint_id else []
    within = likely if notes.ancestors and notes.step >= SHORT_THREAD_STEPS else None
    failures, is_final = 0, False
    while True:
        reading = await _Reading.of(thread, ns, within, channels)
        await reading.prefetch(likely if notes.ancestors else [])
        target_id = checkpoint_id or max(reading.ancestry.entries, default="")
        chain = await reading.ancestry.chain(target_id, channels)
        if chain is None and not notes.found and within is None:
            return _Found({}, {})
        if within and (chain is None or chain.has_gap):
            within = None
        elif (
            chain
            and not chain.broken
            and lacks_tasks(reading.ancestry, [target_id, *chain.links], reading.writes)
        ):
            if (failures := failures + 1) == LAG_TRIES:
                raise _broken(channels, "a write that it needs is gone, or is not listed yet")
            await thread.client.pause(failures - 1, target_id)  # the listing may only be behind
        elif chain and (found := await reading.follow(chain)):
            notes.ancestors = tuple(chain.links)[:MAX_LIKELY_ANCESTORS]
            if rollup := reading.ancestry.rollups.listed.get(chain.rolled_up_at or ""):
                thread.activity.freshness.saw(rollup.updated_at)  # an older saver's renewal leaves it out
            if chain.rolled_up_at == target_id:
                notes.rollup = "stored"
            return found
        elif is_final:
            raise reading.loss(target_id, chain)
        else:
            # A prune may have stored a rollup, and deleted its ancestors, since they were listed.
            within, is_final = None, True


class _Reading:
    """One attempt, from one listing."""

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
    ) -> "_Reading":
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

    async def follow(self, chain: Chain) -> _Found | None:
        """None when part of the chain is gone."""
        if chain.broken or (writes := await self._fetch_writes(chain.links)) is None:
            return None
        found = _Found({}, {})
        for channel in self._channels:
            own = [(write.task_id, write.value) for write in writes if write.channel == channel]
            seed = None
            if seed_id := chain.seeds.get(channel):
                record, checkpoint = (
                    await self.ancestry.record(seed_id),
                    await self.ancestry.checkpoint(seed_id),
                )
                assert record and checkpoint  # the chain has read both
                seed = record.checkpoint
                found.seeds[seed] = checkpoint["channel_values"]
            found.histories[channel] = [Segment(own, seed), *chain.rolled_up.get(channel, ())]
        return found

    def loss(self, target_id: str, chain: Chain | None) -> DamagedThreadError:
        if chain is None:
            return _broken(self._channels, "the checkpoint that was just read has expired or been deleted")
        if chain.broken:
            advice = _VERIFY if target_id == max(self.ancestry.entries) else _NOT_LATEST
            return _broken(chain.broken, "an earlier checkpoint has expired or been deleted", advice)
        return _broken(self._channels, "a write that it needs has just expired or been deleted")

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


def _broken(channels: Iterable[str], cause: str, advice: str = _VERIFY) -> DamagedThreadError:
    named = ", ".join(map(repr, sorted(channels)))
    return DamagedThreadError(f"The DeltaChannel {named} cannot be rebuilt: {cause}. {advice}")

"""What a checkpoint cannot be read without, found with no graph at hand: for pruning, renewal and checks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..client.concurrency import gather
from ..format import markers, names
from ..format.entries import CheckpointRef, Entry, Kind
from ..format.errors import SealedError
from ..format.items import Item
from ..format.records import CheckpointRecord
from .ancestry import Ancestry, Chain
from .fetching import fetch_listed
from .listing import Listing

_STEPS = ("input", "loop")  # sources whose checkpoints name all their delta channels


@dataclass
class Needs:
    """Of some checkpoints, which are among `checkpoints`."""

    checkpoints: set[CheckpointRef] = field(default_factory=set)  # each with all its items
    rollups: set[CheckpointRef] = field(default_factory=set)  # those of other checkpoints
    notices: dict[CheckpointRef, Item] = field(default_factory=dict)  # to store before any ancestor goes

    def includes(self, entry: Entry) -> bool:
        is_rollup = entry.kind in (Kind.ROLLUP, Kind.ROLLUP_PART)
        return entry.ref in self.checkpoints or (is_rollup and entry.ref in self.rollups)

    def update(self, other: "Needs") -> None:
        self.checkpoints |= other.checkpoints
        self.rollups |= other.rollups
        self.notices |= other.notices


async def needs_of(listing: Listing, heads: Iterable[Entry]) -> Needs:
    by_ns: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for head in heads:
        by_ns[head.ns][head.checkpoint_id] = head
    needs = Needs()
    for own in await gather(_needs_within(listing, ns, own) for ns, own in by_ns.items()):
        needs.update(own)
    return needs


async def _needs_within(listing: Listing, ns: str, heads: dict[str, Entry]) -> Needs:
    needs = Needs({head.ref for head in heads.values()})
    if all(head.parent_id == "" for head in heads.values()):
        return needs
    everything = Needs({entry.ref for entry in listing.in_namespace(ns)} | needs.checkpoints)
    # This also raises if the newest is damaged, when its history may be all that is left.
    if (ancestry := await ancestry_of(listing, heads[max(heads)])) is None:
        return everything
    for head_id, head in heads.items():
        # What a head needs of its parent's past, the parent needs too.
        if head.parent_id == "" or (head.parent_id in heads and head_id not in ancestry.rollups.listed):
            continue
        if (chain := await delta_chain(ancestry, head_id)) is None:
            return everything  # it has vanished, and the needs of whichever takes its place are unknown
        rollups = (entry for own_id, entry in ancestry.rollups.listed.items() if own_id in chain.rollups)
        if any(entry.updated_at < head.fresh_since for entry in rollups):
            return everything  # a saver that knows no rollups renewed it, so they may be about to expire
        needs.checkpoints.update((ns, link) for link in chain.links)
        # A listing that lagged may be all that is wrong with a broken chain.
        needs.rollups.update(
            (ns, each) for each in (ancestry.rollups.listed if chain.broken else chain.rollups)
        )
        if (rolled_up_at := chain.rolled_up_at) and ancestry.entries[rolled_up_at].parent_id not in heads:
            needs.notices[ns, rolled_up_at] = markers.rollup_notice(ancestry.ns, rolled_up_at)
    return needs


async def ancestry_of(listing: Listing, checkpoint: Entry) -> Ancestry | None:
    """Of the checkpoint's namespace. None when the checkpoint has vanished."""
    if (record := await fetch_listed(listing.thread, checkpoint, CheckpointRecord)) is None:
        return None
    entries = listing.in_namespace(checkpoint.ns)
    return Ancestry(listing.thread, record.checkpoint_ns, entries, confirm_rollups=True)


async def delta_chain(ancestry: Ancestry, checkpoint_id: str) -> Chain | None:
    """None when the checkpoint has vanished.

    Raises `SealedError` where a checkpoint can be neither opened nor told by its tags.
    """
    try:
        if not (delta := await delta_fingerprints(ancestry, checkpoint_id)):
            return Chain()
        if (checkpoint := await ancestry.checkpoint(checkpoint_id)) is None:
            return None
        unstored = checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys()
        channels = [channel for channel in unstored if names.fingerprint(channel) in delta]
        return await ancestry.chain(checkpoint_id, channels)
    except SealedError:
        return await _chain_by_tags(ancestry, checkpoint_id)


async def delta_marks(listing: Listing, record: CheckpointRecord) -> set[str]:
    """The fingerprints of a checkpoint's delta channels."""
    entries = listing.in_namespace(names.fit(record.checkpoint_ns))
    ancestry = Ancestry(listing.thread, record.checkpoint_ns, entries)
    return await delta_fingerprints(ancestry, record.checkpoint_id)


async def delta_fingerprints(ancestry: Ancestry, checkpoint_id: str) -> set[str]:
    """LangGraph 1.2.11 drops its counters on some updates, so another checkpoint may have to name them."""
    delta = {mark for entry in ancestry.entries.values() if (own := entry.outline) for mark in own.delta}
    async for own_id, outline in ancestry.ancestry(checkpoint_id):
        delta |= outline.delta
        if ancestry.entries[own_id].source in _STEPS:
            break
        if rollup := await ancestry.rollups.at(own_id):
            delta.update(map(names.fingerprint, rollup.segments))
    return delta


async def _chain_by_tags(ancestry: Ancestry, checkpoint_id: str) -> Chain:
    path = [each async for each in ancestry.ancestry(checkpoint_id)]
    chain = Chain(by_tags=True)
    delta = unseeded = frozenset(mark for _, outline in path for mark in outline.delta)
    for own_id, outline in path:
        if own_id != checkpoint_id:
            chain.links[own_id] = unseeded
        unseeded -= outline.held
        # Fingerprints may collide, so links go on to a checkpoint that surely holds every delta
        # channel: its tasks are counted, by the full names, on each one that does not.
        if delta <= outline.held & outline.delta and ancestry.entries[own_id].tasks_needed is None:
            return chain
        rollup = await ancestry.rollups.at(own_id, outline.parent_id)
        left_out = set(map(names.fingerprint, rollup.uncovered if rollup else ())) & (delta - outline.held)
        if rollup and not left_out and await ancestry.end_at_rollup(chain, own_id, outline, rollup.segments):
            return chain
    if path and path[-1][1].parent_id:
        chain.broken.update(unseeded)
    return chain

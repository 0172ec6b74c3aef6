"""Turns a page of checkpoints into the rows of a drawn tree, newest first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..format import names
from ..format.entries import CheckpointRef, Entry
from ..format.records import CheckpointRecord
from ..inspection.contents import Contents
from ..inspection.inert import Opaque
from ..inspection.tree import Forks, TreeNode, lay_out, nodes_of
from ..progress import UNWATCHED
from ..threads import Listing, Thread, fetch_listed
from .listings import Listings
from .skimming import skimming
from .values import Block, last_message

DEEPEST_LEVEL = 8


class Line(NamedTuple):
    """This says where one level's line goes from the middle of a row."""

    up: bool
    down: bool
    right: bool


@dataclass(frozen=True)
class Row:
    """A row shows one checkpoint."""

    entry: Entry
    node: TreeNode
    heading: str  # It is empty unless the row begins a fork or a subgraph.
    lines: list[Line]  # The last has the row's dot.
    origin: Entry | None  # A fork links to its parent on another page.
    branches: list[Entry]  # A parent of several links to its children on other pages.
    message: Block | None  # This is the last in its state, unless its parent has the same.


async def nodes_by_ref(
    listings: Listings, listing: Listing, checkpoints: Sequence[Entry]
) -> dict[CheckpointRef, TreeNode]:
    """Read these checkpoints of a listing that has no writes."""
    listing = await listings.with_writes_on(Listing(skimming(listing.thread), listing.entries), checkpoints)
    return {_ref(node): node for node in await nodes_of(listing, UNWATCHED, among=checkpoints)}


async def rows_of(listings: Listings, listing: Listing, checkpoints: Sequence[Entry]) -> list[Row]:
    """Read these checkpoints, and lay them out."""
    entries = {entry.ref: entry for entry in checkpoints}
    nodes = await nodes_by_ref(listings, listing, checkpoints)
    forks = Forks(listing, list(nodes.values()))
    messages = {
        ref: await _last_message(listings.thread, entries[ref]) for ref in nodes if not nodes[ref].damage
    }
    parents = {ref: (ref[0], node.parent_id or "") for ref, node in nodes.items()}
    shown = {node.ref for node in nodes.values()}
    rows = []
    below: set[int] = set()  # The lines of these levels go on downwards.
    for rails, heading, node in reversed(list(lay_out(list(nodes.values())))):
        ref, level = _ref(node), min(len(rails) // 2, DEEPEST_LEVEL)
        above, below = below, {each for each in below if each < level}
        joins = bool(heading) and (parents[ref] in nodes or node.called_from in shown)
        if joins:
            below.add(level - 1)
        elif parents[ref] in nodes:
            below.add(level)
        lines = [Line(each in above, each in below, joins and each == level - 1) for each in range(level + 1)]
        message = messages.get(ref) if messages.get(ref) != messages.get(parents[ref]) else None
        rows.append(
            Row(entries[ref], node, heading, lines, forks.origin(node), forks.branches(node), message)
        )
    return rows


async def _last_message(thread: Thread, entry: Entry) -> Block | None:
    record = await fetch_listed(thread, entry, CheckpointRecord)
    if record is None:
        return None
    checkpoint = Contents.of(skimming(thread), record).checkpoint
    return None if isinstance(checkpoint, Opaque) else last_message(checkpoint["channel_values"].values())


def _ref(node: TreeNode) -> CheckpointRef:
    return names.fit(node.ns), node.checkpoint_id

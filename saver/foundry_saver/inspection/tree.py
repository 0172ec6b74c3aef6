"""A thread's checkpoints, with their parents, the checkpoints that called them, and their listed order."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from ..errors import DamagedThreadError
from ..format import names
from ..format.entries import CheckpointRef, Entry
from ..format.records import CheckpointRecord
from ..progress import Progress
from ..threads.fetching import fetch_listed
from ..threads.listing import Listing
from .contents import Contents, cause, for_each, halt


@dataclass
class Node:
    checkpoint_id: str
    ns: str
    parent_id: str | None
    step: int | None
    source: str | None
    stored_at: int
    latest: bool  # in its namespace, as are both positions, which count from 1 for the oldest
    id_position: int = 0
    listed_position: int = 0
    called_from: CheckpointRef | None = None
    next: list[str] | None = None
    halt: str | None = None
    damage: str | None = None

    @property
    def ref(self) -> CheckpointRef:
        return self.ns, self.checkpoint_id


async def nodes_of(listing: Listing, progress: Progress) -> list[Node]:
    """By ascending ID."""
    listing.require_finished()
    by_id = {ns: entries[::-1] for ns, entries in listing.namespaces.items()}
    entries = [entry for own in by_id.values() for entry in own]
    writes = defaultdict(list)
    for write in listing.writes:
        writes[write.ref].append(write)
    nodes = await for_each(entries, lambda entry: _node(listing, entry, writes[entry.ref]), progress)

    listed_at = {entry.key: -number for number, entry in enumerate(listing.checkpoints)}
    by_key = {entry.key: node for entry, node in zip(entries, nodes, strict=True)}
    for own in by_id.values():
        for position, entry in enumerate(own, 1):
            by_key[entry.key].id_position = position
        for position, entry in enumerate(sorted(own, key=lambda entry: listed_at[entry.key]), 1):
            by_key[entry.key].listed_position = position
    for node in nodes:
        if node.ns and node.called_from is None:
            node.called_from = _preceding(node, by_id)
    return sorted(nodes, key=lambda node: (node.checkpoint_id, node.ns))


async def _node(listing: Listing, entry: Entry, writes: list[Entry]) -> Node:
    latest = entry is listing.latest[entry.ns]
    origin = (entry.checkpoint_id, entry.ns, entry.parent_id or None)
    node = Node(*origin, entry.step, entry.source, entry.created_at, latest)
    try:
        node.halt = halt(writes)
        if record := await fetch_listed(listing.thread, entry, CheckpointRecord):
            node.ns, node.parent_id = record.checkpoint_ns, record.parent_checkpoint_id or None
            contents = Contents.of(listing.thread, record)
            node.next = contents.next_nodes
            if isinstance(callers := contents.told("parents"), dict) and callers:
                nearest = max(callers, key=lambda ns: len(str(ns)))
                node.called_from = str(nearest), str(callers[nearest])
    except DamagedThreadError as error:
        node.damage = cause(error)
    return node


def _preceding(node: Node, by_id: dict[str, list[Entry]]) -> CheckpointRef | None:
    """Where the metadata is closed, the caller is the last checkpoint before it in an enclosing graph."""
    ns = node.ns
    while ns:
        ns = ns.rpartition("|")[0]
        outer = by_id.get(names.fit(ns), [])
        if earlier := bisect_left(outer, node.checkpoint_id, key=lambda entry: entry.checkpoint_id):
            return ns, outer[earlier - 1].checkpoint_id
    return None

"""Arranges a thread's checkpoints as a tree of parents, forks and subgraph calls."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import DamagedThreadError
from ...format import names
from ...format.entries import CheckpointRef, Entry, newest_first
from ...format.errors import SealedError
from ...format.records import CheckpointRecord
from ...progress import Progress
from ...threads import Listing, Query, fetch_listed
from .contents import Contents, for_each, require_known_format
from .tasks import TaskReader, statuses_of
from .text import cause
from .values import Opaque


@dataclass
class TreeNode:
    """A node is one checkpoint. `latest` and both positions, which count from 1, are within its namespace."""

    checkpoint_id: str
    ns: str
    parent_id: str | None
    step: int | None
    source: str | None
    stored_at: int
    latest: bool
    id_position: int = 0
    listed_position: int = 0
    called_from: CheckpointRef | None = None
    next: list[str] | None = None
    statuses: list[str] = field(default_factory=list)
    answered: bool = False
    damage: str | None = None

    @property
    def ref(self) -> CheckpointRef:
        """Its namespace, in full, and its ID."""
        return self.ns, self.checkpoint_id


EVERY = (Query(None, None, None, {}),)


async def nodes_of(
    listing: Listing,
    progress: Progress,
    queries: Sequence[Query] = EVERY,
    limit: int | None = None,
    among: Sequence[Entry] | None = None,
) -> list[TreeNode]:
    """Read the newest `limit` checkpoints that match any of the queries, and return them by ascending ID."""
    require_known_format(listing)
    listing.require_finished()
    by_id = {ns: entries[::-1] for ns, entries in listing.namespaces.items()}
    reader = TaskReader(listing)
    listed_at = {entry.key: -number for number, entry in enumerate(listing.checkpoints)}
    id_positions: dict[str, int] = {}
    listed_positions: dict[str, int] = {}
    for own in by_id.values():
        id_positions |= {entry.key: position for position, entry in enumerate(own, 1)}
        as_listed = sorted(own, key=lambda entry: listed_at[entry.key])
        listed_positions |= {entry.key: position for position, entry in enumerate(as_listed, 1)}

    async def matching(entry: Entry) -> TreeNode | None:
        node, metadata = await _node(listing, entry, reader)
        node.id_position, node.listed_position = id_positions[entry.key], listed_positions[entry.key]
        return node if any(_matches(query, node, metadata) for query in queries) else None

    candidates = newest_first(listing.checkpoints if among is None else among)
    entries = [entry for entry in candidates if any(query.admits(entry) for query in queries)]
    nodes: list[TreeNode] = []
    size = limit or len(entries)
    while entries and (limit is None or len(nodes) < limit):
        batch, entries, size = entries[:size], entries[size:], 2 * size
        nodes += filter(None, await for_each(batch, matching, progress))
    nodes = nodes[:limit]
    for node in nodes:
        if node.ns and node.called_from is None:
            node.called_from = _preceding(node, by_id)
    return sorted(nodes, key=lambda node: (node.checkpoint_id, node.ns))


async def _node(
    listing: Listing, entry: Entry, reader: TaskReader
) -> tuple[TreeNode, dict[str, Any] | Opaque]:
    """Read a checkpoint and its metadata. For a damaged one, the tags stand in for the metadata."""
    latest = entry is listing.latest[entry.ns]
    origin = (entry.checkpoint_id, entry.ns, entry.parent_id or None)
    node = TreeNode(*origin, entry.step, entry.source, entry.created_at, latest)
    metadata: dict[str, Any] | Opaque = _told_by_tags(node)
    try:
        record = await fetch_listed(listing.thread, entry, CheckpointRecord)
        if record:
            node.ns, node.parent_id = record.checkpoint_ns, record.parent_checkpoint_id or None
            contents = Contents.of(listing.thread, record)
            node.next, metadata = contents.next_nodes, contents.metadata
            callers = contents.told("parents")
            if isinstance(callers, dict) and callers:
                nearest = max(callers, key=lambda ns: len(str(ns)))
                node.called_from = str(nearest), str(callers[nearest])
            tasks = await reader.stopped_tasks(entry)
            node.statuses = statuses_of(tasks)
            node.next = await reader.next_nodes(entry, contents, tasks)
            node.answered = any(asked.status == "answered" for task in tasks for asked in task.interrupts)
    except DamagedThreadError as error:
        node.damage = cause(error)
    return node, metadata


def _told_by_tags(node: TreeNode) -> dict[str, Any]:
    return {"source": node.source, "step": node.step}


def _matches(query: Query, node: TreeNode, metadata: dict[str, Any] | Opaque) -> bool:
    if not isinstance(metadata, Opaque):
        return query.matches(metadata)
    told = _told_by_tags(node)
    if query.metadata.keys() - told.keys():
        raise SealedError(
            f"A checkpoint is {metadata.reason}, so a filter can name only its source and step."
        )
    return query.matches(told)


def _preceding(node: TreeNode, by_id: dict[str, list[Entry]]) -> CheckpointRef | None:
    """If the metadata cannot be opened, the caller is the last earlier checkpoint of an enclosing graph."""
    ns = node.ns
    while ns:
        ns = ns.rpartition("|")[0]
        outer = by_id.get(names.fit(ns), [])
        earlier = bisect_left(outer, node.checkpoint_id, key=lambda entry: entry.checkpoint_id)
        if earlier:
            return ns, outer[earlier - 1].checkpoint_id
    return None


class Forks:
    """A checkpoint's first child goes on from it, and every later one is a fork."""

    def __init__(self, listing: Listing, nodes: Sequence[TreeNode]) -> None:
        self._shown = {(names.fit(node.ns), node.checkpoint_id) for node in nodes}
        self._stored = {entry.ref: entry for entry in listing.checkpoints}
        self._children: defaultdict[CheckpointRef, list[Entry]] = defaultdict(list)
        for entry in reversed(newest_first(listing.checkpoints)):
            self._children[entry.ns, entry.parent_id or ""].append(entry)

    def origin(self, node: TreeNode) -> Entry | None:
        """Return the node's parent, if the node is a fork."""
        parent = names.fit(node.ns), node.parent_id or ""
        is_fork = any(fork.checkpoint_id == node.checkpoint_id for fork in self._children[parent][1:])
        return self._stored.get(parent) if is_fork else None

    def branches(self, node: TreeNode) -> list[Entry]:
        """Return the forks from a node that are not shown."""
        forks = self._children[names.fit(node.ns), node.checkpoint_id][1:]
        return [fork for fork in forks if fork.ref not in self._shown]


def lay_out(nodes: list[TreeNode]) -> Iterator[tuple[str, str, TreeNode]]:
    """Yield each node with the lines to its left, and with a heading if it begins a branch."""
    by_place = {node.ref: node for node in nodes}
    children: defaultdict[CheckpointRef, list[TreeNode]] = defaultdict(list)
    calls: defaultdict[CheckpointRef | None, list[TreeNode]] = defaultdict(list)
    for node in nodes:
        parent = node.ns, node.parent_id or ""
        if parent in by_place:
            children[parent].append(node)
        else:
            calls[node.called_from if node.called_from in by_place else None].append(node)
    # The line goes straight on towards the highest ID, and other children branch off.
    onward: dict[CheckpointRef, TreeNode | None] = {}
    for node in reversed(nodes):
        ancestor: TreeNode | None = node
        child = None
        while ancestor and ancestor.ref not in onward:
            onward[ancestor.ref], child = child, ancestor
            ancestor = by_place.get((ancestor.ns, ancestor.parent_id or ""))

    drawn: set[CheckpointRef] = set()
    for root in (*calls[None], *nodes):  # Nodes that no root leads to have parents that form a loop.
        stack = [("│ ", _subgraph(root), root) if root.ns else ("", "", root)]
        while stack:
            rails, heading, node = stack.pop()
            if node.ref in drawn:
                continue
            drawn.add(node.ref)
            yield rails, heading, node
            own, straight = children[node.ref], onward[node.ref]
            following = [
                *((f"{rails}│ ", _subgraph(call), call) for call in calls[node.ref]),
                *((f"{rails}│ ", "earlier branch", child) for child in own if child is not straight),
                *([(rails, "", straight)] if straight else []),
            ]
            stack.extend(reversed(following))


def _subgraph(node: TreeNode) -> str:
    return f"subgraph {node.ns.rpartition('|')[2]}"

"""Turns a page of checkpoints into the rows of a drawn tree, newest first."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import DamagedThreadError
from ...format import channels, names
from ...format.entries import CheckpointRef, Entry
from ...format.records import CheckpointRecord, WriteRecord
from ...progress import UNWATCHED
from ...threads import Listing, fetch_listed
from ..inspection.contents import Contents
from ..inspection.messages import as_message, conversation
from ..inspection.state import DecodedWrite
from ..inspection.tree import Forks, TreeNode, lay_out, nodes_of
from .skimming import skimming
from .values import PREVIEW_CHARACTERS, Block, block_of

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
    heading: str  # Empty unless the row begins a branch or a subgraph.
    lines: list[Line]  # The last has the row's dot.
    origin: Entry | None  # A fork links to its parent.
    branches: list[Entry]  # A parent links to its forks on other pages.
    message: Block | None


async def rows_of(listing: Listing, checkpoints: Sequence[Entry]) -> list[Row]:
    """Read these checkpoints, and lay them out."""
    entries = {entry.ref: entry for entry in checkpoints}
    skimmed = skimming(listing)
    nodes = await nodes_of(skimmed, UNWATCHED, among=checkpoints)
    forks = Forks(listing, nodes)
    last_messages = {entry.ref: await _last_message(skimmed, entry) for entry in checkpoints}
    shown = {node.ref for node in nodes}
    rows = []
    below: set[int] = set()  # The lines of these levels go on downwards.
    for rails, heading, node in reversed(list(lay_out(nodes))):
        ns, level = names.fit(node.ns), min(len(rails) // 2, DEEPEST_LEVEL)
        entry, parent = entries[ns, node.checkpoint_id], (ns, node.parent_id or "")
        above, below = below, {outer for outer in below if outer < level}
        joins = bool(heading) and (parent in entries or node.called_from in shown)
        if joins:
            below.add(level - 1)
        elif parent in entries:
            below.add(level)
        lines = [Line(own in above, own in below, joins and own == level - 1) for own in range(level + 1)]
        message = await _written_message(listing, node, parent)
        if message is None and last_messages[entry.ref] != last_messages.get(parent):
            message = last_messages[entry.ref]
        block = None if message is None else block_of(message, PREVIEW_CHARACTERS)
        rows.append(Row(entry, node, heading, lines, forks.origin(node), forks.branches(node), block))
    return rows


async def _written_message(listing: Listing, node: TreeNode, parent: CheckpointRef) -> Any:
    """Return the last message that the step before a checkpoint wrote, or else its last failed tool's.

    The checkpoint itself does not hold the messages of a `DeltaChannel`.
    """
    thread, messages = listing.thread, []
    with suppress(DamagedThreadError):  # The thread's findings report it.
        entries = listing.visible_writes[parent] if node.source in ("loop", "update") else []
        wanted = [
            entry for entry in entries if entry.slot[1] >= 0 and not channels.is_trigger(entry.channel or "")
        ]
        records = [await fetch_listed(thread, entry, WriteRecord) for entry in wanted]
        for record in sorted(filter(None, records), key=lambda record: record.order):
            write = DecodedWrite.of(thread, record)
            if write.is_update == (node.source == "update"):  # Otherwise it is another branch's.
                messages += conversation([write.value]) or []
    failures = [value for value in messages if _is_error(value)]
    return (failures or messages or [None])[-1]


def _is_error(value: Any) -> bool:
    message = as_message(value)
    return message is not None and message.is_error


async def _last_message(listing: Listing, entry: Entry) -> Any:
    """Return the last message of the first conversation that a checkpoint holds."""
    with suppress(DamagedThreadError):
        record = await fetch_listed(listing.thread, entry, CheckpointRecord)
        checkpoint = Contents.of(listing.thread, record).checkpoint if record else None
        if isinstance(checkpoint, dict):
            for value in checkpoint["channel_values"].values():
                if isinstance(value, list) and value and as_message(value[-1]):
                    return value[-1]
    return None

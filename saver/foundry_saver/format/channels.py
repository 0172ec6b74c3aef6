"""A checkpoint's channels tell some things without the graph that they belong to."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START

from .langgraph import BRANCH, DELTA_COUNTERS, JOIN, TASKS, is_delta_snapshot

_JOIN = re.compile(rf"{JOIN}(?P<sources>.+):(?P<node>[^:]+)")


STEP_SOURCES = ("input", "loop")  # A checkpoint from these sources names all its delta channels.


class Channels(NamedTuple):
    """The names of a checkpoint's channels, which outlast its decoded values."""

    held: frozenset[str]  # These have a value in it.
    written: frozenset[str]
    delta: frozenset[str]

    @classmethod
    def of(cls, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> "Channels":
        """Take the names from a checkpoint."""
        held, written = frozenset(checkpoint["channel_values"]), frozenset(checkpoint["channel_versions"])
        return cls(held, written, frozenset(delta_channels(checkpoint, metadata)))

    @property
    def unstored(self) -> frozenset[str]:
        """The channels of state that were written but have no value here, as is usual for delta ones."""
        return frozenset(
            name for name in self.written - self.held if name != START and not is_trigger(str(name))
        )


def delta_channels(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> set[str]:
    """Return the channels that this checkpoint shows to be `DeltaChannel`s."""
    values = checkpoint["channel_values"]
    snapshots = {channel for channel, value in values.items() if is_delta_snapshot(value)}
    return snapshots.union(metadata.get(DELTA_COUNTERS) or ())


def spell_versions(checkpoint: Checkpoint) -> None:
    """Turn a checkpoint's whole-number versions into text that sorts as the server's versions do."""
    for versions in (checkpoint["channel_versions"], *checkpoint.get("versions_seen", {}).values()):
        versions.update({name: f"{number:032}.0" for name, number in versions.items() if type(number) is int})


def is_trigger(channel: str) -> bool:
    """Tell whether LangGraph keeps this channel to schedule nodes, rather than to hold state."""
    return is_branch(channel) or channel == TASKS or bool(_JOIN.fullmatch(channel))


def is_branch(channel: str) -> bool:
    """Tell whether a write to this channel only says that a node is next, so that its value is `None`."""
    return channel.startswith(BRANCH)


def next_nodes(checkpoint: Checkpoint) -> list[str]:
    """Return the nodes that a `StateGraph` would run from here."""
    values = checkpoint["channel_values"]
    return [node for channel, value in values.items() for node in _triggered(str(channel), value)]


def sent_nodes(checkpoint: Checkpoint) -> list[str]:
    """Return the node of each `Send` that is due here, in order."""
    return _triggered(TASKS, checkpoint["channel_values"].get(TASKS))


def is_final(checkpoint: Checkpoint) -> bool:
    """Tell whether no node is left to run from this checkpoint."""
    return not next_nodes(checkpoint)


def _triggered(channel: str, value: Any) -> list[str]:
    """Return the nodes that a channel schedules. An object decoded without its class has only `value`."""
    match value:
        case [inner, bool(released)] if channel != START and is_trigger(channel):  # The node is deferred.
            return _triggered(channel, inner) if released else []
    if channel == START or is_branch(channel):
        return [channel.removeprefix(BRANCH)]
    nodes = []
    if channel == TASKS and isinstance(value, list):
        for send in value:
            match send:
                case object(node=node) | object(value=[node, *_]):
                    nodes.append(str(node))
    elif join := _JOIN.fullmatch(channel):
        match value:  # A join holds the sources that it has seen.
            case (set() as seen) | object(value=list(seen)) if len(seen) > join["sources"].count("+"):
                nodes.append(join["node"])
    return nodes

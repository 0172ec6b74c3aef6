"""Reads from a checkpoint's channels, without its graph, which are delta channels and what runs next."""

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

    held: frozenset[str]  # With a value in the checkpoint itself.
    written: frozenset[str]
    delta: frozenset[str]

    @classmethod
    def of(cls, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> "Channels":
        """Take the names from a checkpoint."""
        return cls(
            held=frozenset(checkpoint["channel_values"]),
            written=frozenset(checkpoint["channel_versions"]),
            delta=frozenset(delta_channels(checkpoint, metadata)),
        )

    @property
    def unstored(self) -> frozenset[str]:
        """The channels of state that were written but have no value here, as is usual for delta ones."""
        without_value = self.written - self.held
        return frozenset(name for name in without_value if name != START and not is_trigger(str(name)))

    def need_no_history(self, source: str | None) -> bool:
        """Tell whether a checkpoint with this `source` is sure to hold all its state by itself."""
        return not self.unstored or (source in STEP_SOURCES and self.delta.isdisjoint(self.unstored))


def delta_channels(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> set[str]:
    """Return the channels that this checkpoint shows to be `DeltaChannel`s."""
    values = checkpoint["channel_values"]
    snapshots = {channel for channel, value in values.items() if is_delta_snapshot(value)}
    return snapshots.union(metadata.get(DELTA_COUNTERS) or ())


def spell_versions(checkpoint: Checkpoint) -> None:
    """Turn a checkpoint's whole-number versions into text that sorts as the server's versions do."""
    seen_by_nodes = checkpoint.get("versions_seen", {}).values()
    for versions in (checkpoint["channel_versions"], *seen_by_nodes):
        for channel, version in versions.items():
            if type(version) is int:
                versions[channel] = f"{version:032}.0"


def is_trigger(channel: str) -> bool:
    """Tell whether LangGraph keeps this channel to schedule nodes, rather than to hold state."""
    return is_branch(channel) or channel == TASKS or bool(_JOIN.fullmatch(channel))


def is_branch(channel: str) -> bool:
    """Tell whether a write to this channel only says that a node is next, so that its value is `None`."""
    return channel.startswith(BRANCH)


def next_nodes(checkpoint: Checkpoint) -> list[str]:
    """Return the nodes that a `StateGraph` would run from here."""
    nodes = []
    for channel, value in checkpoint["channel_values"].items():
        nodes += _triggered(str(channel), value)
    return nodes


def sent_nodes(checkpoint: Checkpoint) -> list[str]:
    """Return the node of each `Send` that is due here, in order."""
    return _triggered(TASKS, checkpoint["channel_values"].get(TASKS))


def triggered_by_write(channel: str, value: Any) -> list[str]:
    """Return the nodes that a pending write schedules."""
    return _triggered(channel, [value] if channel == TASKS else value)


def is_final(checkpoint: Checkpoint) -> bool:
    """Tell whether no node is left to run from this checkpoint."""
    return not next_nodes(checkpoint)


def _triggered(channel: str, value: Any) -> list[str]:
    """Return the nodes that a channel schedules."""
    match value:
        case [inner, bool(released)] if channel != START and is_trigger(channel):  # The node is deferred.
            return _triggered(channel, inner) if released else []
    if channel == START or is_branch(channel):
        return [channel.removeprefix(BRANCH)]
    if channel == TASKS and isinstance(value, list):
        return _recipients(value)
    join = _JOIN.fullmatch(channel)
    if join and _count_arrived(value) > join["sources"].count("+"):
        return [join["node"]]
    return []


def _recipients(sends: list[Any]) -> list[str]:
    nodes = []
    for send in sends:
        match send:  # An object that was decoded without its class has only `value`.
            case object(node=node) | object(value=[node, *_]):
                nodes.append(str(node))
    return nodes


def _count_arrived(join_value: Any) -> int:
    """Count the sources that have reached a join."""
    match join_value:
        case (set() as sources) | object(value=list(sources)):
            return len(sources)
    return 0

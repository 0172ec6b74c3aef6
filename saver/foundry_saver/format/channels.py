"""What a checkpoint's channels say, without the graph that they belong to."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from . import names
from .entries import Outline


def delta_channels(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> set[str]:
    """The channels that this checkpoint shows to be `DeltaChannel`s."""
    values = checkpoint["channel_values"]
    snapshots = {channel for channel, value in values.items() if isinstance(value, _DeltaSnapshot)}
    return snapshots.union(metadata.get("counters_since_delta_snapshot") or ())


def outline_of(parent_id: str, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> Outline:
    held, delta = checkpoint["channel_values"], delta_channels(checkpoint, metadata)
    return Outline(
        parent_id, frozenset(map(names.fingerprint, held)), frozenset(map(names.fingerprint, delta))
    )

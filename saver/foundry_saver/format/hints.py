"""Tags that let a listing answer without a fetch. Any of them may be absent; the value then decides."""

import hashlib
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from . import names
from .entries import Entry

_FINGERPRINT_LENGTH = 4
_FILTERABLE: dict[str, type] = {"source": str, "step": int}
_PORTABLE = ("source", "step", "run", "held", "delta", "needs", "set")


def fingerprint(channel: str) -> str:
    """Short, and so not unique: a match is confirmed against the value before anything rests on it."""
    return urlsafe_b64encode(hashlib.sha256(channel.encode()).digest()[:3]).decode()


def delta_channels(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> set[str]:
    """The channels that this checkpoint shows to be `DeltaChannel`s."""
    values = checkpoint["channel_values"]
    snapshots = {channel for channel, value in values.items() if isinstance(value, _DeltaSnapshot)}
    return snapshots.union(metadata.get("counters_since_delta_snapshot") or ())


class Outline(NamedTuple):
    """A checkpoint's place in a delta chain."""

    parent_id: str
    held: frozenset[str]  # fingerprints of the channels that have a value here
    delta: frozenset[str]  # fingerprints of the delta channels

    @classmethod
    def of(cls, parent_id: str, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> "Outline":
        held, delta = checkpoint["channel_values"], delta_channels(checkpoint, metadata)
        return cls(parent_id, frozenset(map(fingerprint, held)), frozenset(map(fingerprint, delta)))

    @classmethod
    def listed(cls, entry: Entry) -> "Outline | None":
        if not entry.tags.keys() >= {"parent", "held", "delta"}:
            return None
        return cls(entry.tags["parent"], _split(entry.tags["held"]), _split(entry.tags["delta"]))


def checkpoint_hints(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> dict[str, str]:
    outline = Outline.of("", checkpoint, metadata)
    hints = {name: names.fit(str(metadata[name])) for name in _FILTERABLE if metadata.get(name) is not None}
    hints["run"] = run_tag(metadata.get("run_id"))
    for name, fingerprints in (("held", outline.held), ("delta", outline.delta)):
        if len(fingerprints) * _FINGERPRINT_LENGTH <= names.MAX_TAG_LENGTH:
            hints[name] = "".join(sorted(fingerprints))
    return hints


def portable_hints(entry: Entry) -> dict[str, str]:
    """The hints that stay true when an item is stored again, here or elsewhere."""
    return {name: entry.tags[name][: names.MAX_TAG_LENGTH] for name in _PORTABLE if name in entry.tags}


def run_tag(run_id: object) -> str:
    return "" if run_id is None else names.digest(str(run_id))  # hashed, as metadata may be encrypted


def may_match(entry: Entry, wanted: Mapping[str, Any]) -> bool:
    """False only where the tags prove that the metadata does not match."""
    expected = {name: str(value) for name, value in wanted.items() if type(value) is _FILTERABLE.get(name)}
    if isinstance(wanted.get("run_id"), str):
        expected["run"] = run_tag(wanted["run_id"])
    return all(entry.tags.get(name, text) in (text, names.fit(text)) for name, text in expected.items())


def number(entry: Entry, name: str) -> int:
    text = entry.tags.get(name, "")
    return int(text) if text.isdecimal() else 0


def _split(joined: str) -> frozenset[str]:
    starts: Iterable[int] = range(0, len(joined), _FINGERPRINT_LENGTH)
    return frozenset(joined[start : start + _FINGERPRINT_LENGTH] for start in starts)

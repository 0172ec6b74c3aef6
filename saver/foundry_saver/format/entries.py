"""An item's key and tags describe it without a fetch. Tags are parsed here, and tags.py writes them.

The published saver's items have few tags, so their keys are read too.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from ..errors import ConfigurationError, DamagedThreadError
from . import names
from .errors import unreadable

VERSION = "1"

CheckpointRef = tuple[str, str]  # (namespace as in `Entry.ns`, checkpoint ID)


class Kind(StrEnum):
    """What an item holds, as its tag `kind` says."""

    CHECKPOINT = "checkpoint"
    WRITE = "write"
    PART = "part"
    CLAIM = "claim"
    TOMBSTONE = "doomed"  # Version 1 of the format spells it so.
    CURSORS = "cursors"
    SEGMENT = "segment"
    SEGMENT_PART = "segment-part"  # A `part` goes with its checkpoint, and these may stay.
    ROLLUP = "rollup"
    ROLLUP_PART = "rollup-part"


SEGMENT_KINDS = (Kind.SEGMENT, Kind.SEGMENT_PART)
ROLLUP_KINDS = (Kind.ROLLUP, Kind.ROLLUP_PART)

_PUBLISHED_TAGS = {"kind", "ns", "source", "step", "since"}  # Renewal adds the last.
_ESSENTIAL_TAGS: dict[str, set[str]] = {
    Kind.WRITE: {"task", "index"},
    Kind.PART: {"owner", "parts"},
    Kind.SEGMENT_PART: {"owner", "parts"},
    Kind.ROLLUP_PART: {"owner", "parts"},
    Kind.TOMBSTONE: {"run"},
}


class NewerFormatError(ConfigurationError):
    """An item was stored by a later release, in a format that this one would misread."""

    def __init__(self) -> None:
        super().__init__(
            f"This thread is stored in a format newer than version {VERSION}. Upgrade foundry-statestore."
        )


class WriteSet(NamedTuple):
    """The ordinary writes of one `put_writes`. Each names its set, so that a reader can tell half of one."""

    digest: str
    size: int
    last_index: int


class Entry(msgspec.Struct, frozen=True, gc=False):
    """An item as a listing shows it: its key, tags and times, without its value."""

    key: str
    etag: str
    tags: Mapping[str, str]
    created_at: int
    updated_at: int

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "Entry":
        """Make an entry from the store's JSON."""
        tags = listed.get("tags") or {}
        return cls(listed["key"], listed["etag"], tags, listed["created_at"], listed["updated_at"])

    # Any item has these.

    @property
    def kind(self) -> str:
        """A `Kind`, or whatever a later release has stored."""
        return self.tags.get("kind", "")

    @property
    def is_published(self) -> bool:
        """Whether langchain-azure-ai's saver, the published one, stored it."""
        return "fmt" not in self.tags

    @property
    def ns(self) -> str:
        """The namespace as `names.fit` gives it. Only the item's value is sure to have it in full."""
        ns = self.tags.get("ns", "")
        return names.fit(ns) if self.is_published else ns

    @property
    def checkpoint_id(self) -> str:
        """The ID of the checkpoint that it is, or belongs to."""
        return self.tags.get("ckpt") or self.key.removeprefix(f"{self.tags.get('ns', '')}/")

    @property
    def ref(self) -> CheckpointRef:
        """The namespace and ID of that checkpoint."""
        return self.ns, self.checkpoint_id

    @property
    def digest(self) -> str | None:
        """The digest of its record. Equal digests mean equal records."""
        return self.tags.get("sum") or self.parts_digest

    @property
    def parts_digest(self) -> str | None:
        """The digest that a packed item shares with its parts."""
        return self.tags.get("parts")

    @property
    def owner_key(self) -> str:
        """The key of the item that a part belongs to."""
        return self.tags.get("owner", "")

    @property
    def recency(self) -> tuple[int, bool]:
        """What sorts two copies of one record. A lenient store may hold it under a long key and a short."""
        return self.updated_at, not self.is_published

    @property
    def has_essential_tags(self) -> bool:
        """Whether it has every tag without which it would be misread. A listing may leave some out."""
        tags = self.tags
        if "kind" not in tags or "ns" not in tags:
            return False
        if self.key.endswith(names.UNFINISHED) and not self.unfinished:
            return False
        if self.is_published:
            return self._has_published_shape()
        kind = tags["kind"]
        is_ordinary_write = kind == Kind.WRITE and not tags.get("index", "").startswith("-")
        if is_ordinary_write and "set" not in tags:
            return False
        return "ckpt" in tags and (kind not in _ESSENTIAL_TAGS or tags.keys() >= _ESSENTIAL_TAGS[kind])

    def _has_published_shape(self) -> bool:
        """Keep one of our items whose `fmt` tag was left out from passing for the published saver's."""
        ns = self.tags["ns"]
        if self.kind == Kind.WRITE:
            return len(self.tags) == 3 and self.key.startswith(f"{ns}/writes/{self.tags.get('ckpt')}/")
        if self.kind == Kind.CHECKPOINT:
            return self.tags.keys() <= _PUBLISHED_TAGS and self.key.startswith(f"{ns}/")
        return False

    def shows_less_than(self, fetched: "Entry") -> bool:
        """Tell whether a listing left out tags that a fetch of the same item gave."""
        return self.etag == fetched.etag and self.tags != fetched.tags

    def require_known_format(self) -> None:
        """Raise `NewerFormatError` if this release would misread the item."""
        if self.tags.get("fmt", VERSION) != VERSION and self.kind in (Kind.CHECKPOINT, Kind.WRITE, Kind.PART):
            raise NewerFormatError

    # A checkpoint has these. None means that the tags do not say, and the value then decides.

    @property
    def parent_id(self) -> str | None:
        """The ID of its parent, which is empty if it has none."""
        return self.tags.get("parent")

    @property
    def previous_id(self) -> str | None:
        """The ID of its namespace's latest checkpoint at the time it was stored, usually its parent."""
        return self.tags.get("after", self.parent_id)

    @property
    def source(self) -> str | None:
        """The `source` in its metadata."""
        return self.tags.get("source")

    @property
    def step(self) -> int | None:
        """The `step` in its metadata."""
        return self._integer("step")

    @property
    def run_digest(self) -> str | None:
        """The digest of the `run_id` in its metadata."""
        return self.tags.get("run")

    @property
    def tasks_needed(self) -> int | None:
        """How many tasks on the parent its delta channels are built from, if it has any without a value."""
        return self._integer("needs")

    @property
    def fresh_since(self) -> int | None:
        """Nothing that the checkpoint needs was last written before this time."""
        since = self._integer("since")
        return None if since is None else min(since, self.updated_at)

    @property
    def is_final(self) -> bool | None:
        """Whether no node is left to run from it."""
        return self.tags["pin"] == "" if "pin" in self.tags else None

    @property
    def run_began_at(self) -> str | None:
        """The ID of the checkpoint from which its run began. A final checkpoint does not say."""
        return self.tags.get("pin") or None

    @property
    def run_was_pinned_at(self) -> str | None:
        """The ID of the checkpoint that the run of a final checkpoint was told to begin from, if any."""
        return self.tags.get("pinned")

    @property
    def follows_expiry(self) -> bool:
        """Whether `update_state` made it from nothing, in a thread whose checkpoints may have expired."""
        return "anew" in self.tags

    @property
    def needs_no_ancestor(self) -> bool:
        """Whether it carries its history, or has none. If not, only its value tells what it needs."""
        return "history" in self.tags or self.parent_id == ""

    @property
    def segment_count(self) -> int:
        """At least so many segments hold its history."""
        return len(self.tags.get("history", "")) // names.SHORT_DIGEST_LENGTH

    def names_segment(self, segment: "Entry") -> bool:
        """Tell whether its history may be in this segment, or in the segment that has this part."""
        history = self.tags.get("history", "")
        if history == names.UNKNOWN:
            return True
        size = names.SHORT_DIGEST_LENGTH
        digests = {history[start : start + size] for start in range(0, len(history), size)}
        return names.short_digest(segment.checkpoint_id) in digests

    @property
    def unfinished(self) -> str | None:
        """The operation that this item marks as begun, if it is such a marker."""
        return self.tags.get("unfinished")

    def require_finished(self) -> None:
        """Raise if this item marks an unfinished copy or deletion, so that half a thread is never read."""
        if self.unfinished:
            raise DamagedThreadError(
                f"A {self.unfinished} of this thread is in progress or was interrupted. "
                f"Run the {self.unfinished} again to finish it."
            )

    def may_match(self, metadata: Mapping[str, Any]) -> bool:
        """Return False only if the tags prove that the checkpoint's metadata lacks these values."""
        expected = {}
        if type(metadata.get("source")) is str:
            expected["source"] = metadata["source"]
        if type(metadata.get("step")) is int:
            expected["step"] = str(metadata["step"])
        if isinstance(metadata.get("run_id"), str):
            expected["run"] = names.run_digest(metadata["run_id"])
        for tag, text in expected.items():
            if tag in self.tags and self.tags[tag] not in (text, names.fit(text)):
                return False
        return True

    # A write has these.

    @property
    def slot(self) -> tuple[str, int]:
        """Its task, as `names.fit` gives it, and its index."""
        try:
            if not self.is_published:
                return self.tags["task"], int(self.tags["index"])
            start = f"{self.tags.get('ns', '')}/writes/{self.checkpoint_id}/"
            task_id, index = self.key.removeprefix(start).rsplit("/", 1)
            return names.fit(task_id), int(index)
        except (KeyError, ValueError):
            raise unreadable("write", "has a key that names no task and index") from None

    @property
    def write_set(self) -> WriteSet | None:
        """The set that it was stored in. A special write has none, and nor has a published one."""
        if "set" not in self.tags:
            return None
        try:
            digest, size, last_index = self.tags["set"].split(":")
            return WriteSet(digest, int(size), int(last_index))
        except ValueError:
            raise unreadable("write", "has a malformed `set` tag") from None

    @property
    def is_addition(self) -> bool:
        """Whether a finished task was run again, and wrote this at an index that was still free."""
        return "adds" in self.tags

    @property
    def claimed_by(self) -> str | None:
        """The digest of a set that is about to replace it."""
        return self.tags.get("claim")

    @property
    def is_gap_marker(self) -> bool:
        """Whether this is `markers.gap`, and no task's write."""
        return self.tags.get("task") == names.ROLLUP

    @property
    def channel(self) -> str | None:
        """The channel that it writes to, as `names.fit` gives it."""
        return self.tags.get("channel")

    def may_write_to(self, channels: Iterable[str]) -> bool:
        """Return False only if the tags prove that it writes to none of these channels."""
        return self.channel is None or self.channel in map(names.fit, channels)

    def _integer(self, name: str) -> int | None:
        try:
            return int(self.tags[name])
        except (KeyError, ValueError):
            return None


class Filter(NamedTuple):
    """Which items a listing is for. A field that is None admits any value."""

    kind: str | None = None
    ns: str | None = None  # As in `Entry.ns`.
    checkpoint_id: str | None = None

    @property
    def tags(self) -> dict[str, str]:
        """The tags to ask the store for."""
        # A lenient store may hold a long namespace in full, where a filter on the short form would miss it.
        ns = None if names.is_shortened(self.ns or "") else self.ns
        asked = {"kind": self.kind, "ns": ns, "ckpt": self.checkpoint_id}
        return {name: str(value) for name, value in asked.items() if value is not None}

    def select(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the entries that match. The store's own filter is reported to let others through."""
        asked = self.tags.items()
        return [entry for entry in entries if asked <= entry.tags.items() and self.ns in (None, entry.ns)]


def newest_first(checkpoints: Iterable[Entry]) -> list[Entry]:
    """Return each checkpoint once, by descending ID. The store's own order would resume a stale one."""
    distinct = {}
    for entry in sorted(checkpoints, key=lambda entry: entry.recency):
        entry.require_finished()
        distinct[entry.checkpoint_id, entry.ns] = entry
    return [distinct[position] for position in sorted(distinct, reverse=True)]

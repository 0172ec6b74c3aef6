"""What an item's key and tags tell of it. This is where tags are parsed; tags.py writes them.

The published saver's items have few tags, so their keys are read too.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from ..errors import ConfigurationError, DamagedThreadError
from . import names
from .errors import unreadable

VERSION = "1"

CheckpointRef = tuple[str, str]  # a namespace, as in `Entry.ns`, and a checkpoint ID


class Kind(StrEnum):
    CHECKPOINT = "checkpoint"
    WRITE = "write"
    PART = "part"
    CLAIM = "claim"
    TOMBSTONE = "doomed"  # as version 1 spells it
    CURSORS = "cursors"
    ROLLUP = "rollup"
    ROLLUP_PART = "rollup-part"  # not `part`, which a saver that knows no rollups would prune


_ESSENTIAL: dict[str, tuple[str, ...]] = {
    Kind.WRITE: ("task", "index"),
    Kind.PART: ("owner", "parts"),
    Kind.ROLLUP_PART: ("owner", "parts"),
    Kind.TOMBSTONE: ("run",),
}


class NewerFormatError(ConfigurationError):
    def __init__(self) -> None:
        super().__init__(
            f"This thread is stored in a format newer than version {VERSION}. Upgrade foundry-statestore."
        )


class WriteSet(NamedTuple):
    """The ordinary writes of one `put_writes`."""

    digest: str
    size: int
    last_index: int


class Link(NamedTuple):
    """What a delta chain needs to know of a checkpoint. Channels are named by `names.fingerprint`."""

    parent_id: str
    held: frozenset[str]  # the channels that have a value here
    delta: frozenset[str]


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    etag: str
    tags: Mapping[str, str]
    created_at: int
    updated_at: int

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "Entry":
        tags = listed.get("tags") or {}
        return cls(listed["key"], listed["etag"], tags, listed["created_at"], listed["updated_at"])

    # Of any item.

    @property
    def kind(self) -> str:
        return self.tags.get("kind", "")

    @property
    def is_published(self) -> bool:
        return "fmt" not in self.tags

    @property
    def ns(self) -> str:
        """The namespace as `names.fit` gives it. Only the item's value is sure to have it in full."""
        ns = self.tags.get("ns", "")
        return names.fit(ns) if self.is_published else ns

    @property
    def checkpoint_id(self) -> str:
        return self.tags.get("ckpt") or self.key.removeprefix(f"{self.tags.get('ns', '')}/")

    @property
    def ref(self) -> CheckpointRef:
        return self.ns, self.checkpoint_id

    @property
    def digest(self) -> str | None:
        """Equal digests mean equal records."""
        return self.tags.get("sum") or self.parts_digest

    @property
    def parts_digest(self) -> str | None:
        """Shared by a packed item and its parts."""
        return self.tags.get("parts")

    @property
    def part_count(self) -> int | None:
        """Told by a rollup, so that a listing can vouch for all of it."""
        return self._integer("count")

    @property
    def owner_key(self) -> str:
        """Of the item that a part belongs to."""
        return self.tags.get("owner", "")

    @property
    def recency(self) -> tuple[int, bool]:
        """Decides between an item's short key and the over-long one that a lenient store may also hold."""
        return self.updated_at, not self.is_published

    @property
    def has_essential_tags(self) -> bool:
        """False when a listing may have left out a tag without which the item would be misread."""
        present = self.tags.keys()
        if not present >= {"kind", "ns"} or (self.key.endswith(names.UNFINISHED) and not self.unfinished):
            return False
        if not self.is_published:
            ordinary = self.kind == Kind.WRITE and not self.tags.get("index", "").startswith("-")
            return present >= {"ckpt", *_ESSENTIAL.get(self.kind, ()), *["set"] * ordinary}
        ns = self.tags["ns"]
        if self.kind == Kind.WRITE:
            return len(present) == 3 and self.key.startswith(f"{ns}/writes/{self.tags.get('ckpt')}/")
        published = self.kind == Kind.CHECKPOINT and present <= {"kind", "ns", "source", "step"}
        return published and self.key.startswith(f"{ns}/")

    def shows_less_than(self, fetched: "Entry") -> bool:
        return self.etag == fetched.etag and self.tags != fetched.tags

    def require_known_format(self) -> None:
        if self.tags.get("fmt", VERSION) != VERSION and self.kind in (Kind.CHECKPOINT, Kind.WRITE, Kind.PART):
            raise NewerFormatError

    # Of a checkpoint. None means that the tags do not say; the value then decides.

    @property
    def parent_id(self) -> str | None:
        return self.tags.get("parent")

    @property
    def previous_id(self) -> str | None:
        """The ID of its namespace's latest checkpoint at the time it was stored, usually its parent."""
        return self.tags.get("after", self.parent_id)

    @property
    def source(self) -> str | None:
        return self.tags.get("source")

    @property
    def step(self) -> int | None:
        return self._integer("step")

    @property
    def run_digest(self) -> str | None:
        return self.tags.get("run")

    @property
    def tasks_needed(self) -> int | None:
        """How many tasks its writer had stored or read on the parent, if a delta channel needs them."""
        return self._integer("needs")

    @property
    def fresh_since(self) -> int:
        """Nothing that the checkpoint needs was last written before this time."""
        return min(self._integer("since") or 0, self.updated_at)

    @property
    def is_final(self) -> bool | None:
        """Whether no node is left to run from it."""
        return self.tags["pin"] == "" if "pin" in self.tags else None

    @property
    def run_began_at(self) -> str | None:
        """The checkpoint that its run was resumed from. Told only if it is not final."""
        return self.tags.get("pin") or None

    @property
    def link(self) -> Link | None:
        """What a delta chain needs to know of it."""
        if not self.tags.keys() >= {"parent", "held", "delta"}:
            return None
        held, delta = (names.split_fingerprints(self.tags[name]) for name in ("held", "delta"))
        return Link(self.tags["parent"], held, delta)

    @property
    def unfinished(self) -> str | None:
        """The operation that this item marks as begun, if it is such a marker."""
        return self.tags.get("unfinished")

    def require_finished(self) -> None:
        if self.unfinished:
            raise DamagedThreadError(
                f"A {self.unfinished} of this thread is in progress or was interrupted. "
                f"Run the {self.unfinished} again to finish it."
            )

    def may_match(self, metadata: Mapping[str, Any]) -> bool:
        """False only where the tags prove that the checkpoint's metadata lacks these values."""
        types = {"source": str, "step": int}
        expected = {name: str(value) for name, value in metadata.items() if type(value) is types.get(name)}
        if isinstance(metadata.get("run_id"), str):
            expected["run"] = names.run_digest(metadata["run_id"])
        return all(self.tags.get(name, text) in (text, names.fit(text)) for name, text in expected.items())

    # Of a write.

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
    def is_rollup_marker(self) -> bool:
        """Whether this is `markers.rolled_up`, and no task's write."""
        return self.tags.get("task") == names.ROLLUP

    @property
    def channel(self) -> str | None:
        """As `names.fit` gives it."""
        return self.tags.get("channel")

    def may_write_to(self, channels: Iterable[str]) -> bool:
        return self.channel is None or self.channel in map(names.fit, channels)

    def _integer(self, name: str) -> int | None:
        try:
            return int(self.tags[name])
        except (KeyError, ValueError):
            return None


class Filter(NamedTuple):
    """Which items a listing is for. None admits any."""

    kind: str | None = None
    ns: str | None = None  # as in `Entry.ns`
    checkpoint_id: str | None = None

    @property
    def tags(self) -> dict[str, str]:
        # A lenient store may hold a long namespace in full, where a filter on the short form would miss it.
        ns = None if names.is_shortened(self.ns or "") else self.ns
        asked = {"kind": self.kind, "ns": ns, "ckpt": self.checkpoint_id}
        return {name: str(value) for name, value in asked.items() if value is not None}

    def select(self, entries: Iterable[Entry]) -> list[Entry]:
        """The store's own filter is reported to let others through."""
        asked = self.tags.items()
        return [each for each in entries if asked <= each.tags.items() and self.ns in (None, each.ns)]


def newest_first(checkpoints: Iterable[Entry]) -> list[Entry]:
    """Each checkpoint once, by descending ID. This is the only order that the saver trusts."""
    distinct = {}
    for entry in sorted(checkpoints, key=lambda entry: entry.recency):
        entry.require_finished()
        distinct[entry.checkpoint_id, entry.ns] = entry
    return [distinct[position] for position in sorted(distinct, reverse=True)]

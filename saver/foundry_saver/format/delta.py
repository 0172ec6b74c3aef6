"""The `DeltaChannel` history that a checkpoint carries, so that it needs no ancestor.

The newest part, the tail, is in the checkpoint's own item. Older parts are sealed into segments, which never
change, and which descendants share. Each segment is over twice the size of the next, so they are few, and a
byte is rewritten only a few times. Values stay the blobs that they were stored as, so no serde is needed.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ormsgpack

from .errors import unreadable
from .records import Blob, CheckpointRecord, SegmentRecord

LARGEST_MERGED_BYTES = 4 << 20

_BLOB_TYPE = "history"


class Stretch(NamedTuple):
    """A stretch of one channel's history. One that has a seed makes all before it irrelevant."""

    writes: tuple[tuple[str, Blob], ...] = ()  # Each has its task's id. The oldest comes first.
    seed: Blob | None = None  # The channel's value before the writes.

    @property
    def size_bytes(self) -> int:
        """The size of its values and task ids."""
        seed_bytes = len(self.seed.data) if self.seed else 0
        return seed_bytes + sum(len(task_id) + len(value.data) for task_id, value in self.writes)

    @property
    def values(self) -> list[Blob]:
        """Its seed, if it has one, and what each write wrote."""
        return [*filter(None, [self.seed]), *(value for _, value in self.writes)]

    def then(self, later: "Stretch") -> "Stretch":
        """Return this stretch followed by another."""
        return later if later.seed else Stretch(self.writes + later.writes, self.seed)


Stretches = Mapping[str, Stretch]  # The key is a channel.


class SegmentRef(NamedTuple):
    """A segment is named by the checkpoint at which it was sealed, and by its digest."""

    checkpoint_id: str
    digest: str


@dataclass(frozen=True)
class DeltaHistory:
    """The whole histories of some channels. Each of them has a stretch in `tail`, if only an empty one."""

    tail: Stretches = field(default_factory=dict)
    segments: Mapping[SegmentRef, Stretches] = field(default_factory=dict)  # The oldest comes first.

    def of(self, channel: str) -> Stretch:
        """Return one channel's history, from its newest seed on."""
        whole = Stretch()
        for stretches in (*self.segments.values(), self.tail):
            whole = whole.then(stretches.get(channel, Stretch()))
        return whole

    def then(self, later: Stretches) -> "DeltaHistory":
        """Return the history that follows from more writes, or from new seeds."""
        return DeltaHistory(_joined(self.tail, later), self.segments)

    def only(self, channels: Collection[str]) -> "DeltaHistory":
        """Return the history of these channels, without what a later seed has made irrelevant."""
        tail = {channel: self.tail.get(channel, Stretch()) for channel in sorted(channels)}
        unseeded = {channel for channel, stretch in tail.items() if not stretch.seed}
        segments = {}
        for ref, stretches in reversed(list(self.segments.items())):
            relevant = {channel: stretch for channel, stretch in stretches.items() if channel in unseeded}
            unseeded -= {channel for channel, stretch in relevant.items() if stretch.seed}
            if relevant:
                segments[ref] = relevant
        return DeltaHistory(tail, dict(reversed(segments.items())))

    @property
    def tail_bytes(self) -> int:
        """The size of what a checkpoint holds itself."""
        return _size_bytes(self.tail)

    def sealed(self, ns: str, checkpoint_id: str) -> tuple["DeltaHistory", SegmentRecord]:
        """Move the tail into a new segment, together with the newest segments unless they are much larger."""
        segments = dict(self.only(self.tail).segments)
        merged = {channel: stretch for channel, stretch in self.tail.items() if stretch != Stretch()}
        while segments:
            newest = next(reversed(segments))
            worth_merging = min(2 * _size_bytes(merged), LARGEST_MERGED_BYTES - _size_bytes(merged))
            if _size_bytes(segments[newest]) > worth_merging:
                break
            merged = _joined(segments.pop(newest), merged)
        record = SegmentRecord(checkpoint_ns=ns, checkpoint_id=checkpoint_id, history=_packed(merged, ()))
        segments[SegmentRef(checkpoint_id, record.digest)] = merged
        return DeltaHistory(dict.fromkeys(self.tail, Stretch()), segments), record

    def to_blob(self) -> Blob:
        """Return what a checkpoint stores: the tail, and the names of the segments."""
        return _packed(self.tail, self.segments)


def parse(history: Blob) -> tuple[Stretches, list[SegmentRef]]:
    """Return the stretches that a checkpoint or a segment holds, and the segments that come before them."""
    try:
        value = ormsgpack.unpackb(history.data)
        stretches = {}
        for channel, stretch in value["channels"].items():
            seed = None if stretch["seed"] is None else parse_blob(stretch["seed"])
            stretches[channel] = Stretch(parse_writes(stretch["writes"]), seed)
        return stretches, [SegmentRef(*map(str, ref)) for ref in value["segments"]]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise unreadable("history", "is not in the saver's format") from None


def carried_channels(record: CheckpointRecord) -> set[str]:
    """Name the channels whose history a checkpoint carries."""
    return set(parse(record.history)[0]) if record.history else set()


def parse_writes(pairs: Any) -> tuple[tuple[str, Blob], ...]:
    """Turn MessagePack's lists into task ids and values."""
    return tuple((str(task_id), parse_blob(value)) for task_id, value in pairs)


def parse_blob(pair: Any) -> Blob:
    """Turn a MessagePack list into a blob. Anything but bytes for its data raises `TypeError`."""
    kind, data = pair
    return Blob(str(kind), bytes(memoryview(data)))


def _packed(stretches: Stretches, segments: Collection[SegmentRef]) -> Blob:
    channels = {}
    for channel, stretch in sorted(stretches.items()):
        writes = [[task_id, list(value)] for task_id, value in stretch.writes]
        channels[channel] = {"seed": list(stretch.seed) if stretch.seed else None, "writes": writes}
    return Blob(_BLOB_TYPE, ormsgpack.packb({"channels": channels, "segments": list(map(list, segments))}))


def _joined(earlier: Stretches, later: Stretches) -> dict[str, Stretch]:
    joined = dict(earlier)
    for channel, stretch in later.items():
        joined[channel] = joined.get(channel, Stretch()).then(stretch)
    return joined


def _size_bytes(stretches: Stretches) -> int:
    return sum(stretch.size_bytes for stretch in stretches.values())

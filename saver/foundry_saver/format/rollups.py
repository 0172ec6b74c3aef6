"""What a rollup holds: the `DeltaChannel` histories of one checkpoint, so that its ancestors are not needed.

Values stay the blobs that they were stored as, so a rollup is made and read without the agent's serializer.
A rollup holds the newest segment of each history, and names the earlier rollups that hold the others.
Each segment is over twice the size of the next, so they are few, and a byte is rewritten a few times only.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ormsgpack

from .errors import unreadable
from .records import Blob, CheckpointRecord, RollupRecord

ALWAYS_MERGED_BYTES = 4 << 10
LARGEST_MERGED_BYTES = 4 << 20


class RollupRef(NamedTuple):
    checkpoint_id: str
    digest: str


class Segment(NamedTuple):
    """A stretch of one channel's history."""

    writes: Sequence[tuple[str, Blob]]  # with their task ids, oldest first
    seed: Blob | None = None  # the checkpoint that holds the channel's value before them
    source: RollupRef | None = None

    @property
    def size_bytes(self) -> int:
        return sum(len(task_id) + len(blob.data) for task_id, blob in self.writes) + (
            len(self.seed.data) if self.seed else 0
        )


History = Sequence[Segment]  # newest first


@dataclass(frozen=True)
class Rollup:
    segments: Mapping[str, Segment]
    earlier: Mapping[str, Sequence[RollupRef]]  # newest first
    uncovered: Collection[str]  # the other channels that had been written

    def answers_for(self, channel: str) -> bool:
        return channel not in self.uncovered

    def blobs(self) -> Iterator[Blob]:
        for segment in self.segments.values():
            yield from filter(None, [segment.seed, *(value for _, value in segment.writes)])

    @classmethod
    def of(cls, record: RollupRecord) -> "Rollup":
        source = RollupRef(record.checkpoint_id, record.digest)
        try:
            value = ormsgpack.unpackb(record.histories.data)
            seeds = [_blob(seed) for seed in value["seeds"]]
            segments, earlier = {}, {}
            for channel, own in value["channels"].items():
                writes = [(str(task_id), _blob(blob)) for task_id, blob in own["writes"]]
                segments[channel] = Segment(
                    writes, None if own["seed"] is None else seeds[own["seed"]], source
                )
                earlier[channel] = [RollupRef(*map(str, ref)) for ref in own["earlier"]]
            return cls(segments, earlier, frozenset(value["uncovered"]))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise unreadable(record.kind, "is not in the saver's format") from None


def roll_up(
    checkpoint: CheckpointRecord,
    histories: Mapping[str, History],
    written: Collection[str],
    stored: Collection[RollupRef],
) -> RollupRecord:
    """`written` are the checkpoint's channels that have a version. Only `stored` rollups are relied on."""
    seeds: dict[Blob, int] = {}  # channels often share one
    channels = {}
    for channel, history in sorted(histories.items()):
        own, *earlier = _merged(history, stored)
        channels[channel] = {
            "writes": [[task_id, list(blob)] for task_id, blob in own.writes],
            "seed": seeds.setdefault(own.seed, len(seeds)) if own.seed else None,
            "earlier": [list(segment.source or ()) for segment in earlier],
        }
    value = {
        "channels": channels,
        "seeds": list(map(list, seeds)),
        "uncovered": sorted({*written} - {*channels}),
    }
    return RollupRecord(
        checkpoint_ns=checkpoint.checkpoint_ns,
        checkpoint_id=checkpoint.checkpoint_id,
        parent_checkpoint_id=checkpoint.parent_checkpoint_id,
        histories=Blob("rollup", ormsgpack.packb(value)),
    )


def _merged(history: History, stored: Collection[RollupRef]) -> History:
    own, earlier = Segment([]), [segment for segment in history if segment.writes or segment.seed]
    while earlier:
        size = own.size_bytes
        worth_merging = max(ALWAYS_MERGED_BYTES, min(2 * size, LARGEST_MERGED_BYTES - size))
        if earlier[0].size_bytes > worth_merging and all(segment.source in stored for segment in earlier):
            break
        older = earlier.pop(0)
        own = Segment([*older.writes, *own.writes], older.seed)
    return [own, *earlier]


def _blob(pair: Any) -> Blob:
    kind, data = pair
    return Blob(str(kind), bytes(memoryview(data)))

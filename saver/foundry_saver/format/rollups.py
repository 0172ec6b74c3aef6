"""A rollup holds the `DeltaChannel` histories of one checkpoint, so that its ancestors are not needed.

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
from .tuning import DEFAULT_TUNING, Tuning

LARGEST_MERGED_BYTES = 4 << 20


class RollupRef(NamedTuple):
    """How one rollup names another."""

    checkpoint_id: str
    digest: str


class Segment(NamedTuple):
    """A stretch of one channel's history."""

    writes: Sequence[tuple[str, Blob]]  # Each has its task id. The oldest comes first.
    seed: Blob | None = None  # This is the channel's value before the writes.
    source: RollupRef | None = None

    @property
    def size_bytes(self) -> int:
        """The size of its values."""
        return sum(len(task_id) + len(blob.data) for task_id, blob in self.writes) + (
            len(self.seed.data) if self.seed else 0
        )


Segments = Sequence[Segment]  # These are one channel's whole history, newest first.


@dataclass(frozen=True)
class Rollup:
    """The content of a `RollupRecord`."""

    segments: Mapping[str, Segment]
    earlier: Mapping[str, Sequence[RollupRef]]  # The newest comes first.
    uncovered: Collection[str]  # These channels had been written too, and it holds nothing of them.

    def answers_for(self, channel: str) -> bool:
        """Tell whether it knows the channel's history, which may be empty."""
        return channel not in self.uncovered

    def blobs(self) -> Iterator[Blob]:
        """Yield every value that it holds."""
        for segment in self.segments.values():
            yield from filter(None, [segment.seed, *(value for _, value in segment.writes)])

    @classmethod
    def of(cls, record: RollupRecord) -> "Rollup":
        """Parse a record, or raise `DamagedThreadError`."""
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
    histories: Mapping[str, Segments],
    written: Collection[str],
    stored: Collection[RollupRef],
    tuning: Tuning = DEFAULT_TUNING,
) -> RollupRecord:
    """Make a checkpoint's rollup from its whole histories.

    `written` are its channels that have a version. Only the earlier rollups in `stored` are relied on.
    """
    seeds: dict[Blob, int] = {}  # Channels often share a seed.
    channels = {}
    for channel, history in sorted(histories.items()):
        own, *earlier = _merged(history, stored, tuning)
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


def _merged(history: Segments, stored: Collection[RollupRef], tuning: Tuning) -> Segments:
    own, earlier = Segment([]), [segment for segment in history if segment.writes or segment.seed]
    while earlier:
        size = own.size_bytes
        worth_merging = max(tuning.always_merged_bytes, min(2 * size, LARGEST_MERGED_BYTES - size))
        if earlier[0].size_bytes > worth_merging and all(segment.source in stored for segment in earlier):
            break
        older = earlier.pop(0)
        own = Segment([*older.writes, *own.writes], older.seed)
    return [own, *earlier]


def _blob(pair: Any) -> Blob:
    kind, data = pair
    return Blob(str(kind), bytes(memoryview(data)))

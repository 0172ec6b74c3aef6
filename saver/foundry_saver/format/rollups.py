"""A rollup holds the `DeltaChannel` histories of a checkpoint that carries none.

The saver writes no rollups. It reads them so that the stored threads which have them still open.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import ormsgpack

from .delta import SegmentRef, Stretch, Stretches, parse_blob, parse_writes
from .errors import unreadable
from .records import RollupRecord


@dataclass(frozen=True)
class Rollup:
    """The content of a `RollupRecord`."""

    stretches: Stretches  # Here a seed is a whole checkpoint, which has the channel's value.
    earlier: Mapping[str, Sequence[SegmentRef]]  # Rollups with a channel's earlier stretches, newest first.
    uncovered: Collection[str]  # Channels that had been written too, of which it holds nothing.

    @classmethod
    def of(cls, record: RollupRecord) -> "Rollup":
        """Parse a record, or raise `DamagedThreadError`."""
        try:
            value = ormsgpack.unpackb(record.histories.data)
            seeds = [parse_blob(seed) for seed in value["seeds"]]
            stretches = {}
            earlier = {}
            for channel, stretch in value["channels"].items():
                seed = None if stretch["seed"] is None else seeds[stretch["seed"]]
                stretches[channel] = Stretch(parse_writes(stretch["writes"]), seed)
                earlier[channel] = [SegmentRef(*map(str, ref)) for ref in stretch["earlier"]]
            return cls(stretches, earlier, frozenset(value["uncovered"]))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise unreadable(record.kind, "is not in the saver's format") from None

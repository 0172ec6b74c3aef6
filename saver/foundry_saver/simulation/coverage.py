"""Getting short threads to reach what the saver does for long ones, and counting that they did."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from foundry_emulator import Emulator

from ..format import items, packing, rollups
from ..format.entries import Kind
from ..threads import delta, history, writing
from .model import Model, Seen

LARGE_BYTES = 2000  # with the thresholds below, such a value is split into parts

COUNTED = (
    "pinned runs",
    "copies",
    "removals beside writes",
    "contested tasks",
    "backdated items",
    "pages ahead",
    "refused cursors",
    "cursor items",
    "rollups",
    "rollup parts",
    "histories past pruned ancestors",
    "checkpoints pruned by keep_last",
    *(f"lost {kind} items" for kind in (Kind.CURSORS, Kind.ROLLUP, Kind.ROLLUP_PART)),
)

_LOW_THRESHOLDS = [
    (delta, "ROLL_UP_AT_START", 2),
    (delta, "ROLL_UP_IN_RUN", 4),
    (delta, "SHORT_THREAD_STEPS", 3),
    (delta, "MAX_LIKELY_ANCESTORS", 5),
    (rollups, "ALWAYS_MERGED_BYTES", 16),
    (history, "MAX_CONCURRENT_REQUESTS", 3),
    (writing, "PRUNE_EVERY_STEPS", 4),
    (items, "MAX_VALUE_BYTES", LARGE_BYTES),
    (items, "WORTH_COMPRESSING_BYTES", 300),
    (packing, "PART_BYTES", LARGE_BYTES * 3 // 4),
]
_STORED = {Kind.ROLLUP: "rollups", Kind.ROLLUP_PART: "rollup parts", Kind.CURSORS: "cursor items"}


@contextmanager
def low_thresholds() -> Iterator[None]:
    """For every saver in the process."""
    with ExitStack() as lowered:
        for module, name, value in _LOW_THRESHOLDS:
            lowered.enter_context(patch.object(module, name, value))
        yield


def in_round(model: Model) -> Counter[str]:
    events = model.round
    counts = Counter(f"lost {kind} items" for kind in events.lost)
    counts["copies"] += bool(events.copied)
    counts["removals beside writes"] += bool(events.written) and (events.pruned or events.deleted)
    for read in events.reads:
        counts["pinned runs"] += read.kind == "run"
        ancestors = {place for rebuilt in read.rebuilt.values() for place, _ in rebuilt.steps}
        counts["histories past pruned ancestors"] += not ancestors <= model.possible
    return counts


def in_audit(model: Model, history: list[Seen]) -> Counter[str]:
    gone = model.reached.keys() - {seen.place for seen in history}
    return Counter({"checkpoints pruned by keep_last": 0 if model.was_pruned else len(gone)})


def in_journal(emulator: Emulator) -> Counter[str]:
    counts = Counter(requests=len(emulator.journal), faults=sum(rule.fired for rule in emulator.rules))
    for entry in emulator.journal:
        if entry.status == 201:
            counts.update(name for kind, name in _STORED.items() if entry.tags.get("kind") == kind)
            counts["backdated items"] += "backfill" in entry.faults
            counts["contested tasks"] += "claim" in entry.tags
    return counts


def pages_ahead(urls: Iterable[str]) -> int:
    """Of requests that were sent together, the pages that were asked for before the listing reached them."""
    listings = Counter(url.partition("&after=")[0] for url in set(urls) if "items:keys" in url)
    return sum(count - 1 for count in listings.values())

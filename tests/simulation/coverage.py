"""Short threads must reach what the saver does for long ones. These counts show that they did."""

from collections import Counter
from collections.abc import Iterable

from foundry_emulator import Emulator
from foundry_saver.format.entries import Kind
from foundry_saver.format.tuning import Tuning
from foundry_saver.saver import FoundryCheckpointSaver

from .model import Model, Seen

LARGE_BYTES = 2000  # With the thresholds below, such a value is split into parts.

COUNTED = (
    "pinned runs",
    "copies",
    "removals beside writes",
    "contested tasks",
    "backdated items",
    "pages ahead",
    "refused cursors",
    "cursor items",
    "segments",
    "segment parts",
    "histories past pruned ancestors",
    "checkpoints pruned by keep_last",
    "lost cursor items",
)

LOW = Tuning(
    max_tail_bytes=60,
    short_history=3,
    prune_every_steps=4,
    max_value_bytes=LARGE_BYTES,
    worth_compressing_bytes=300,
    part_bytes=LARGE_BYTES * 3 // 4,
)
_STORED = {Kind.SEGMENT: "segments", Kind.SEGMENT_PART: "segment parts", Kind.CURSORS: "cursor items"}


class LowSaver(FoundryCheckpointSaver):
    """This is the saver with low thresholds."""

    _tuning = LOW


def in_round(model: Model) -> Counter[str]:
    """Count what one thread met in a round."""
    events = model.round
    counts = Counter({"lost cursor items": int(events.lost_cursors)})
    counts["copies"] += bool(events.copied)
    counts["removals beside writes"] += bool(events.written) and (events.pruned or events.deleted)
    for read in events.reads:
        counts["pinned runs"] += read.kind == "run"
        ancestors = {place for rebuilt in read.rebuilt.values() for place, _ in rebuilt.steps}
        counts["histories past pruned ancestors"] += not ancestors <= model.possible
    return counts


def in_audit(model: Model, history: list[Seen]) -> Counter[str]:
    """Count the checkpoints that `keep_last` has removed from a thread."""
    gone = model.reached.keys() - {seen.place for seen in history}
    return Counter({"checkpoints pruned by keep_last": 0 if model.was_pruned else len(gone)})


def in_journal(emulator: Emulator) -> Counter[str]:
    """Count the requests, the faults and the kinds of item that were stored."""
    counts = Counter(requests=len(emulator.journal), faults=sum(rule.fired for rule in emulator.rules))
    for entry in emulator.journal:
        if entry.status == 201:
            counts.update(name for kind, name in _STORED.items() if entry.tags.get("kind") == kind)
            counts["backdated items"] += "backfill" in entry.faults
            counts["contested tasks"] += "claim" in entry.tags
    return counts


def pages_ahead(urls: Iterable[str]) -> int:
    """Count the pages, among requests sent together, that a listing had not yet reached."""
    listings = Counter(url.partition("&after=")[0] for url in set(urls) if "items:keys" in url)
    return sum(count - 1 for count in listings.values())

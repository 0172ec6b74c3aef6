"""Tags are written here. entries.py parses them, and the layers above pass them on unread."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import names
from .delta import SegmentRef
from .entries import VERSION, Entry, Kind, WriteSet
from .records import CheckpointRecord, Record, WriteRecord

Tags = dict[str, str]

# On a store, this keeps `foundry-emulator --embedded` from taking 30 days for a default, which it would lift.
CHOSEN_TTL = {"ttl": "chosen"}
# On a new store, this lets it replace an empty one in the embedded database.
REPLACES_EMPTY = {"replaces": "empty"}

_PORTABLE = ("source", "step", "run", "history", "needs", "pin", "pinned", "anew", "after", "set", "adds")
_PART_KINDS: dict[str, Kind] = {Kind.SEGMENT: Kind.SEGMENT_PART, Kind.ROLLUP: Kind.ROLLUP_PART}


def of_store(prefix: str) -> Tags:
    """Return the tags of a thread's store."""
    return {"prefix": names.digest(prefix)}


def store_has_prefix(store: Mapping[str, Any], prefix: str) -> bool | None:
    """Tell the prefix "app" from "app/test". A store of the published saver has no tag, and gives None."""
    tag = (store.get("tags") or {}).get("prefix")
    if not tag:
        return None
    return bool(tag == names.digest(prefix))


def of_item(kind: str, ns: str, checkpoint_id: str) -> Tags:
    """Return the tags that every item has. `ns` is as in `Entry.ns`."""
    return {"kind": str(kind), "ns": ns, "ckpt": checkpoint_id, "fmt": VERSION}


def of_record(record: Record) -> Tags:
    """Return the tags that follow from a record's fields."""
    tags = of_item(record.kind, names.fit(record.checkpoint_ns), record.checkpoint_id)
    if isinstance(record, CheckpointRecord):
        tags["parent"] = record.parent_checkpoint_id
    elif isinstance(record, WriteRecord):
        tags["task"] = names.fit(record.task_id)
        tags["index"] = str(record.index)
        tags["channel"] = names.fit(record.channel)
    return tags


def of_part(owner: Record, digest: str) -> Tags:
    """Return the tags of one of a record's parts."""
    kind = _PART_KINDS.get(owner.kind, Kind.PART)
    tags = of_item(kind, names.fit(owner.checkpoint_ns), owner.checkpoint_id)
    return tags | {"owner": owner.key} | parts(digest)


def of_metadata(metadata: Mapping[str, Any]) -> Tags:
    """Return the tags that let a listing describe a checkpoint without a fetch."""
    tags = {}
    for name in ("source", "step"):
        if metadata.get(name) is not None:
            tags[name] = names.fit(str(metadata[name]))
    return tags | run(names.run_digest(metadata.get("run_id")))


def portable(entry: Entry) -> Tags:
    """Return the tags that stay true when an item is stored again, here or elsewhere."""
    return {name: entry.tags[name][: names.MAX_TAG_LENGTH] for name in _PORTABLE if name in entry.tags}


# Each function below writes one tag. The property of `Entry` that reads it says what it means.


def checksum(digest: str) -> Tags:
    """Set `Entry.digest`."""
    return {"sum": digest}


def parts(digest: str) -> Tags:
    """Set `Entry.parts_digest`."""
    return {"parts": digest}


def run(digest: str) -> Tags:
    """Set `Entry.run_digest`."""
    return {"run": digest}


def tasks_needed(count: int) -> Tags:
    """Set `Entry.tasks_needed`."""
    return {"needs": str(count)}


def fresh_since(time: int) -> Tags:
    """Set `Entry.fresh_since`."""
    return {"since": str(time)}


def pin(run_began_at: str | None, *, is_final: bool) -> Tags:
    """Set `Entry.is_final` and `Entry.run_began_at`."""
    if is_final:
        return {"pin": ""}
    return {"pin": run_began_at or names.UNKNOWN}


def pinned_at(checkpoint_id: str) -> Tags:
    """Set `Entry.run_was_pinned_at`."""
    return {"pinned": checkpoint_id}


def follows_expiry() -> Tags:
    """Set `Entry.follows_expiry`."""
    return {"anew": "1"}


def history(segments: Iterable[SegmentRef]) -> Tags:
    """Set `Entry.needs_no_ancestor` and `Entry.names_segment`."""
    digests = "".join(names.short_digest(segment.checkpoint_id) for segment in segments)
    if len(digests) > names.MAX_TAG_LENGTH:
        return {"history": names.UNKNOWN}
    return {"history": digests}


def stored_after(checkpoint_id: str) -> Tags:
    """Set `Entry.previous_id`."""
    return {"after": checkpoint_id}


def addition() -> Tags:
    """Set `Entry.is_addition`."""
    return {"adds": "1"}


def write_set(members: WriteSet) -> Tags:
    """Set `Entry.write_set`."""
    return {"set": f"{members.digest}:{members.size}:{members.last_index}"}


def claimed_by(members: WriteSet) -> Tags:
    """Set `Entry.claimed_by`."""
    return {"claim": members.digest}


def unfinished(operation: str) -> Tags:
    """Set `Entry.unfinished`."""
    return {"unfinished": operation}

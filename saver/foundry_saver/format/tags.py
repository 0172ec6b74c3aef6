"""Tags are written here. entries.py parses them, and the layers above pass them on unread."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from . import names
from .channels import link_of
from .entries import VERSION, Entry, Kind, WriteSet
from .records import CheckpointRecord, Record, WriteRecord

Tags = dict[str, str]

_PORTABLE = ("source", "step", "run", "held", "delta", "needs", "pin", "after", "set", "adds")


def of_store(prefix: str) -> Tags:
    """Return the tags of a thread's store."""
    return {"prefix": names.digest(prefix)}


def store_has_prefix(store: Mapping[str, Any], prefix: str) -> bool | None:
    """Tell the prefix "app" from "app/test". A store of the published saver has no tag, and gives None."""
    tag = (store.get("tags") or {}).get("prefix")
    return bool(tag == names.digest(prefix)) if tag else None


def of_item(kind: str, ns: str, checkpoint_id: str) -> Tags:
    """Return the tags that every item has. `ns` is as in `Entry.ns`."""
    return {"kind": str(kind), "ns": ns, "ckpt": checkpoint_id, "fmt": VERSION}


def of_record(record: Record) -> Tags:
    """Return the tags that follow from a record's fields."""
    tags = of_item(record.kind, names.fit(record.checkpoint_ns), record.checkpoint_id)
    if isinstance(record, CheckpointRecord):
        tags["parent"] = record.parent_checkpoint_id
    elif isinstance(record, WriteRecord):
        tags.update(
            task=names.fit(record.task_id), index=str(record.index), channel=names.fit(record.channel)
        )
    return tags


def of_part(owner: Record, digest: str) -> Tags:
    """Return the tags of one of a record's parts."""
    kind = Kind.ROLLUP_PART if owner.kind == Kind.ROLLUP else Kind.PART
    tags = of_item(kind, names.fit(owner.checkpoint_ns), owner.checkpoint_id)
    return tags | {"owner": owner.key} | parts(digest)


def of_checkpoint(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> Tags:
    """Return the tags that let a listing describe a checkpoint without a fetch."""
    link = link_of("", checkpoint, metadata)
    tags = {
        name: names.fit(str(metadata[name])) for name in ("source", "step") if metadata.get(name) is not None
    }
    for name, fingerprints in (("held", link.held), ("delta", link.delta)):
        if len(joined := "".join(sorted(fingerprints))) <= names.MAX_TAG_LENGTH:
            tags[name] = joined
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


def part_count(count: int) -> Tags:
    """Set `Entry.part_count`."""
    return {"count": str(count)}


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
    return {"pin": "" if is_final else run_began_at or names.UNKNOWN}


def stored_after(checkpoint_id: str) -> Tags:
    """Set `Entry.previous_id`."""
    return {"after": checkpoint_id}


def addition() -> Tags:
    """Set `Entry.is_addition`."""
    return {"adds": "1"}


def write_set(members: WriteSet) -> Tags:
    """Set `Entry.write_set`."""
    return {"set": ":".join(map(str, members))}


def claimed_by(members: WriteSet) -> Tags:
    """Set `Entry.claimed_by`."""
    return {"claim": members.digest}


def unfinished(operation: str) -> Tags:
    """Set `Entry.unfinished`."""
    return {"unfinished": operation}

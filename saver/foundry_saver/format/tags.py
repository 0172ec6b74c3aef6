"""The tags that are written. entries.py parses them, and the layers above pass them on unread."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from . import names
from .channels import is_final, outline_of
from .entries import VERSION, Entry, Kind, WriteSet
from .records import CheckpointRecord, Record, WriteRecord

Tags = dict[str, str]

_PORTABLE = ("source", "step", "run", "held", "delta", "needs", "pin", "set")


def of_store(prefix: str) -> Tags:
    return {"prefix": names.digest(prefix)}


def store_has_prefix(store: Mapping[str, Any], prefix: str) -> bool | None:
    """Tells the prefix "app" from "app/test". None for a store of the published saver, which has no tag."""
    tag = (store.get("tags") or {}).get("prefix")
    return bool(tag == names.digest(prefix)) if tag else None


def of_item(kind: str, ns: str, checkpoint_id: str) -> Tags:
    """What every item has. `ns` is as in `Entry.ns`."""
    return {"kind": str(kind), "ns": ns, "ckpt": checkpoint_id, "fmt": VERSION}


def of_record(record: Record) -> Tags:
    tags = of_item(record.kind, names.fit(record.checkpoint_ns), record.checkpoint_id)
    if isinstance(record, CheckpointRecord):
        tags["parent"] = record.parent_checkpoint_id
    elif isinstance(record, WriteRecord):
        tags.update(
            task=names.fit(record.task_id), index=str(record.index), channel=names.fit(record.channel)
        )
    return tags


def of_part(owner: Record, digest: str) -> Tags:
    kind = Kind.ROLLUP_PART if owner.kind == Kind.ROLLUP else Kind.PART
    tags = of_item(kind, names.fit(owner.checkpoint_ns), owner.checkpoint_id)
    return tags | {"owner": owner.key} | parts(digest)


def of_checkpoint(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> Tags:
    """What lets a listing answer without a fetch."""
    outline = outline_of("", checkpoint, metadata)
    tags = {
        name: names.fit(str(metadata[name])) for name in ("source", "step") if metadata.get(name) is not None
    }
    for name, fingerprints in (("held", outline.held), ("delta", outline.delta)):
        if len(joined := "".join(sorted(fingerprints))) <= names.MAX_TAG_LENGTH:
            tags[name] = joined
    return tags | run(names.run_digest(metadata.get("run_id")))


def portable(entry: Entry) -> Tags:
    """Those that stay true when an item is stored again, here or elsewhere."""
    return {name: entry.tags[name][: names.MAX_TAG_LENGTH] for name in _PORTABLE if name in entry.tags}


def checksum(digest: str) -> Tags:
    return {"sum": digest}


def parts(digest: str) -> Tags:
    return {"parts": digest}


def part_count(count: int) -> Tags:
    return {"count": str(count)}


def run(digest: str) -> Tags:
    return {"run": digest}


def tasks_needed(count: int) -> Tags:
    return {"needs": str(count)}


def fresh_since(time: int) -> Tags:
    return {"since": str(time)}


def pin(checkpoint: Checkpoint, run_began_at: str | None) -> Tags:
    return {"pin": "" if is_final(checkpoint) else run_began_at or names.UNKNOWN}


def write_set(members: WriteSet) -> Tags:
    return {"set": ":".join(map(str, members))}


def claimed_by(members: WriteSet) -> Tags:
    return {"claim": members.digest}


def unfinished(operation: str) -> Tags:
    return {"unfinished": operation}

"""A record as items: one in the published form if that fits, else compressed and, if need be, split."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import names
from .records import MAX_RECORD_BYTES, Blob, Record, unreadable

VERSION = "1"
MAX_VALUE_BYTES = 1_048_576
PART_BYTES = 750_000  # a million characters of base64
MAX_PARTS = 2 * MAX_RECORD_BYTES // PART_BYTES

# No serializer knows this type, so a saver that cannot unpack the item fails on it, and says why.
_PLACEHOLDER = {"type": "packed by foundry-statestore, which is needed to read it", "data": ""}


class Item(NamedTuple):
    key: str
    value: dict[str, Any]
    tags: dict[str, str]


def is_large(record: Record) -> bool:
    """Whether the record may be near the limit on a value, however the store measures one."""
    return record.size_bytes > MAX_VALUE_BYTES // 2


def lay_out(record: Record, hints: Mapping[str, str], *, pack: bool = False) -> list[Item]:
    """The items to store. The last is the record's own, and names the parts before it."""
    tags = {**record.tags, **hints, "fmt": VERSION}
    if not pack and record.size_bytes < MAX_VALUE_BYTES:
        value = record.to_json()
        if len(json.dumps(value, separators=(",", ":"))) <= MAX_VALUE_BYTES:
            return [Item(record.key, value, tags | {"sum": record.digest})]

    payload = zlib.compress(record.to_bytes(), level=1)
    stub = {name: _abridged(field) for name, field in record.fields().items()}
    digest = names.digest(payload)
    if len(payload) <= PART_BYTES:
        return [Item(record.key, stub | {"packed": {"digest": digest, "data": _text(payload)}}, tags)]

    part_tags = {**tags, "kind": "part", "owner": record.key, "parts": digest}
    part_tags = {name: part_tags[name] for name in ("kind", "fmt", "ns", "ckpt", "owner", "parts")}
    parts = [
        Item(names.part_key(digest, number), {"data": _text(payload[start : start + PART_BYTES])}, part_tags)
        for number, start in enumerate(range(0, len(payload), PART_BYTES))
    ]
    value = stub | {"packed": {"digest": digest, "parts": len(parts)}}
    return [*parts, Item(record.key, value, tags | {"parts": digest})]


def part_keys(value: Mapping[str, Any]) -> list[str]:
    match value.get("packed"):
        case {"digest": str(digest), "parts": int(count)} if count <= MAX_PARTS:
            return [names.part_key(digest, number) for number in range(count)]
    return []


def unpack(kind: str, packed: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]) -> bytes:
    try:
        payload = b"".join(urlsafe_b64decode(piece["data"]) for piece in parts or [packed])
        intact = names.digest(payload) == packed["digest"]
    except (KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        raise unreadable(kind, "does not match its checksum")
    return zlib.decompressobj().decompress(payload, 2 * MAX_RECORD_BYTES)


def _abridged(field: object) -> object:
    return _PLACEHOLDER if isinstance(field, Blob) else names.fit(field) if isinstance(field, str) else field


def _text(data: bytes) -> str:
    return urlsafe_b64encode(data).decode()  # no "+", which some JSON writers escape and then count sixfold

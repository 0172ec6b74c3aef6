"""A memory of LangGraph's store is one item that names it and, if it is large, some parts.

docs/format.md describes the items. Tags only save requests, since a listing may leave them out.
"""

import dataclasses
import json
import math
import secrets
import struct
import time
from array import array
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import quote
from uuid import UUID

import msgspec

from ..errors import ConfigurationError, DamagedThreadError, StateTooLargeError
from . import names, packing

Labels = tuple[str, ...]  # A namespace, or the start of one.
Fields = Literal[False] | list[str] | None  # The `index` argument of a put.
Vector = Sequence[float]

# Version 1 cannot unpack vectors, so only a packed memory that has some is marked as version 2.
VERSION = "1"
VERSION_WITH_PACKED_VECTORS = "2"
MAX_TEXT_BYTES = 128 << 10  # Fits in an item even if the store escapes every character.
# These tag a namespace's first label, its first two, and so on. Only plain names are known to filter.
DEPTH_TAGS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")

CURSORS_TAGS = {"kind": "cursors", "fmt": VERSION}

_WRITE_ID_LENGTH = 32


class MemoryName(NamedTuple):
    """A namespace and a key identify a memory."""

    namespace: Labels
    key: str

    def __str__(self) -> str:
        return f"{self.key!r} in {self.namespace!r}"

    @property
    def item_key(self) -> str:
        """The key of the memory's own item."""
        return f"memory/{names.digest(_text(self))}"

    def is_under(self, prefix: Labels) -> bool:
        """Tell whether the namespace starts with these labels."""
        return self.namespace[: len(prefix)] == prefix


@dataclasses.dataclass(frozen=True)
class MemoryRecord:
    """A memory as it is stored. Times are Unix seconds, and 0 leaves them to the service."""

    name: MemoryName
    text: str  # The JSON of [namespace, key, value].
    fields: Fields = None
    vectors: Sequence[Vector] = ()
    created_at: int = 0
    updated_at: int = 0
    model: str | None = None  # The name of the model that made the vectors, if it has one.
    # The last two are set by a read.
    renewed_at: int = 0
    write: str = ""

    @classmethod
    def of(cls, name: MemoryName, value: Mapping[str, Any], fields: Fields = None) -> "MemoryRecord":
        """Check and serialize the arguments of a put."""
        if not isinstance(value, Mapping):
            raise ConfigurationError(f"A memory's value must be a dict, not {type(value).__name__}.")
        is_paths = isinstance(fields, list | tuple) and all(isinstance(path, str) for path in fields)
        if not (is_paths or fields is None or fields is False):
            raise ConfigurationError('A put\'s index must be False or a list of fields, such as ["text"].')
        for path in fields or ():
            names.require_text("A field of a put's index", path)
        text = to_json([name.namespace, name.key, dict(value)])
        return cls(name, text, list(fields) if fields else fields)

    @property
    def value(self) -> dict[str, Any]:
        """Return a new copy each time, so that no reader can change what another gets."""
        value: dict[str, Any] = json.loads(self.text)[2]
        return value

    @property
    def times(self) -> tuple[datetime, datetime]:
        """When the memory was created, and when it was last put."""
        return datetime.fromtimestamp(self.created_at, UTC), datetime.fromtimestamp(self.updated_at, UTC)

    @property
    def dims(self) -> int:
        """The length of each vector, or 0 if there is none."""
        return len(self.vectors[0]) if self.vectors else 0

    @cached_property
    def norms(self) -> list[float]:
        """The Euclidean norm of each vector, which is kept for later searches."""
        return [math.hypot(*vector) for vector in self.vectors]


class MemoryPart(NamedTuple):
    """A part holds a piece of a large memory. Its key is made of these fields."""

    item_key: str
    replaces: str  # The part's write can land only while the memory's item still has this write's id.
    write: str
    number: int

    @property
    def key(self) -> str:
        """The key of the part's item."""
        return f"part/{self.item_key}/{self.replaces}/{self.write}/{self.number}"


def store_name(prefix: str) -> str:
    """Return a name with no slash, which is therefore no thread's under any prefix."""
    return names.fit(f"memories:{quote(prefix, safe='')}", names.MAX_NAME_LENGTH)


def cursors_key(prefix: Labels) -> str:
    """Return the key of the item that holds the page cursors of the memories under a prefix."""
    return f"cursors/{names.digest(_text(prefix[: len(DEPTH_TAGS)]))}"


def new_write() -> str:
    """Return a random id that starts with the time, since the service's times are whole seconds."""
    return f"{time.time_ns():016x}{secrets.token_hex(8)}"


def recency(updated_at: int, write: str) -> tuple[int, str]:
    """Return what sorts memories by their last put. The shorter ids of earlier releases hold no time."""
    return updated_at, write if len(write) == _WRITE_ID_LENGTH else ""


def to_json(value: object, what: str = "A memory's value") -> str:
    """Write dates, times, UUIDs, enums and dataclasses as `SqliteStore` does."""

    def convert(other: object) -> object:
        match other:
            case date() | time_of_day():
                return other.isoformat()
            case UUID():
                return str(other)
            case Enum():
                return other.value
            case _ if dataclasses.is_dataclass(other) and not isinstance(other, type):
                public = (field.name for field in dataclasses.fields(other) if not field.name.startswith("_"))
                return {name: getattr(other, name) for name in public}
        raise ConfigurationError(
            f"{what} must be JSON, but it holds a value of type {type(other).__name__}. Convert that first."
        )

    try:
        return json.dumps(value, separators=(",", ":"), default=convert)
    except ConfigurationError:
        raise
    except (TypeError, ValueError, RecursionError):
        raise ConfigurationError(
            f"{what} must be JSON, but it holds itself, nests too deeply, or has a key or a "
            "number that JSON cannot write."
        ) from None


def stored_size(record: MemoryRecord) -> int:
    """Return the length of the memory's text and vectors, before any compression."""
    if not record.vectors:
        return len(record.text)
    vector_bytes = len(record.vectors) * record.dims * 4
    base64_length = math.ceil(vector_bytes / 3) * 4
    return len(record.text) + len("\n") + base64_length


def require_storable(record: MemoryRecord) -> MemoryRecord:
    """Refuse a memory that could be stored but never unpacked again."""
    if stored_size(record) > packing.MAX_UNPACKED_BYTES:
        raise StateTooLargeError(
            f"A memory is over {packing.MAX_UNPACKED_BYTES >> 20} MiB as JSON, counting any vectors. "
            "Split it over several keys."
        )
    return record


def encode_vectors(vectors: Sequence[Vector]) -> str:
    """Write vectors as little-endian float32 in base64url."""
    floats = b"".join(struct.pack(f"<{len(vector)}f", *vector) for vector in vectors)
    return urlsafe_b64encode(floats).decode()


def decode_vectors(text: str, dims: int) -> Sequence[Vector]:
    """Read vectors, or raise `ValueError` unless they are whole and finite."""
    if not text:
        return []
    try:
        vectors = [array("f", floats) for floats in struct.iter_unpack(f"<{dims}f", urlsafe_b64decode(text))]
    except struct.error as error:
        raise ValueError(error) from None
    if not all(math.isfinite(sum(vector)) for vector in vectors):
        raise ValueError("A vector is not finite.")
    return vectors


def lay_out(record: MemoryRecord) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """Return the value of the memory's own item, which still needs a `write`, and those of its parts."""
    value: dict[str, Any] = {} if record.fields is None else {"index": record.fields}
    optional = {
        "dims": record.dims,
        "model": record.model,
        "created_at": record.created_at,
        "updated_at": record.updated_at,
    }
    value |= {name: field for name, field in optional.items() if field}
    lines = {"json": record.text}
    if record.vectors:
        lines["vectors"] = encode_vectors(record.vectors)
    if stored_size(record) <= MAX_TEXT_BYTES:
        return value | lines, []
    packed = packing.pack("\n".join(lines.values()).encode())
    return value | {"packed": packed.header}, list(packed.parts.values())


def assemble(item: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]) -> MemoryRecord:
    """Return the memory in an item, given the values of its parts."""
    value = item["value"]
    with suppress(DamagedThreadError, KeyError, TypeError, ValueError, RecursionError):
        if "packed" in value:
            text, _, vectors = packing.unpack("memory", value["packed"], parts).decode().partition("\n")
        else:
            text, vectors = value["json"], value.get("vectors", "")
        match json.loads(text):
            case [list(labels), str(key), dict()] if MemoryName(tuple(labels), key).item_key == item["key"]:
                return MemoryRecord(
                    MemoryName(tuple(labels), key),
                    text,
                    value.get("index"),
                    decode_vectors(vectors, value.get("dims", 0)),
                    created_at=int(value.get("created_at", item["created_at"])),
                    updated_at=int(value.get("updated_at", item["updated_at"])),
                    model=value.get("model"),
                    renewed_at=item["updated_at"],
                    write=write_of(item),
                )
    raise damaged(item, "is not in the store's format, or does not match its checksum")


def is_memory(item: Mapping[str, Any]) -> bool:
    """Tell a memory from an item that only reserves its key."""
    if (item.get("tags") or {}).get("fmt", VERSION) not in (VERSION, VERSION_WITH_PACKED_VECTORS):
        raise ConfigurationError("A memory was stored in a newer format. Upgrade foundry-statestore.")
    return "reserved" not in item["value"]


def reservation(write: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the value and tags of an item that holds a new memory's key until the memory replaces it."""
    return {"reserved": True, "write": write}, {"kind": "reservation", "fmt": VERSION}


def renewed(item: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value to write again, so that the item's expiry moves and the memory's time does not."""
    return {"updated_at": item["updated_at"], "renewal": secrets.token_hex(8), **item["value"]}


def was_only_renewed(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Tell whether nothing but renewals changed an item between two looks at it.

    Equal write ids would not show that: a put that is retried after a lost reply brings its id back.
    """
    return "renewal" in before["value"] and before["value"]["renewal"] == after["value"].get("renewal")


def has_overtaken(began: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Tell whether a put that began after the write id `began` landed between two looks at an item."""
    # A renewal, a reindex and an import keep an old value, and its time.
    is_put = "reserved" not in after["value"] and "updated_at" not in after["value"]
    write = write_of(after)
    return is_put and write != write_of(before) and len(write) == _WRITE_ID_LENGTH and write > began


def write_of(item: Mapping[str, Any]) -> str:
    """Return the id of the write that stored an item."""
    return str(item["value"].get("write"))


def part_keys(item: Mapping[str, Any]) -> list[str]:
    """Return the keys of the parts that a memory's item needs."""
    replaces = str(item["value"].get("replaces"))
    count = len(packing.part_keys(item["value"].get("packed")))
    return [MemoryPart(item["key"], replaces, write_of(item), number).key for number in range(count)]


def tags_of(name: MemoryName, value: Mapping[str, Any]) -> dict[str, str]:
    """Return the tags of a memory's own item, which has this value."""
    tags = {
        "fmt": VERSION_WITH_PACKED_VECTORS if "packed" in value and "dims" in value else VERSION,
        "dims": str(value.get("dims", 0)),
        # One tag holds both, since a listing may show some tags and not others.
        "write": f"{value.get('write')}@{value.get('updated_at', '')}",
    }
    tags |= _place_tags(name.namespace)
    for tag, text in (("ns", _text(name.namespace)), ("key", _text(name.key))):
        if names.length(text) <= names.MAX_TAG_LENGTH:
            tags[tag] = text
    return tags


def tags_under(prefix: Labels) -> dict[str, str]:
    """Return the one tag that the memories under this prefix have, and no other kind of item has."""
    tagged = prefix[: len(DEPTH_TAGS)]
    if not tagged:
        return {"kind": "memory"}
    return {DEPTH_TAGS[len(tagged) - 1]: names.digest(_text(tagged))}


def _place_tags(namespace: Labels) -> dict[str, str]:
    """Return `tags_under` for each start of a namespace."""
    tags: dict[str, str] = {}
    for depth in range(min(len(namespace), len(DEPTH_TAGS)) + 1):
        tags |= tags_under(namespace[:depth])
    return tags


def tags_of_parts(item_key: str) -> dict[str, str]:
    """Return the tags by which a memory's parts are listed."""
    return {"kind": "part", "of": item_key}


class ListedMemory(msgspec.Struct, eq=False, gc=False):
    """A memory as a listing shows it. A value is None if the listing left out its tag.

    A search makes one for every memory, so each tag is parsed only when it is asked for.
    """

    entry: Mapping[str, Any]
    item_key: str
    tags: Mapping[str, str]

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "ListedMemory":
        """Make one from the store's JSON."""
        return cls(entry, entry["key"], entry.get("tags") or {})

    @property
    def namespace(self) -> Labels | None:
        """Its namespace."""
        return _namespace_in(self.tags.get("ns", ""))

    @property
    def name(self) -> MemoryName | None:
        """Its namespace and key."""
        namespace, key = self.namespace, _parsed(self.tags.get("key", ""))
        return MemoryName(namespace, key) if namespace is not None and isinstance(key, str) else None

    @property
    def write(self) -> str | None:
        """The id of the write that stored it."""
        return self.tags.get("write", "").partition("@")[0] or None

    @property
    def dims(self) -> int | None:
        """The length of its vectors, or 0 if it has none."""
        dims = self.tags.get("dims", "")
        return int(dims) if dims.isdecimal() else None

    @property
    def renewed_at(self) -> int:
        """When its expiry last began."""
        return int(self.entry["updated_at"])

    @property
    def updated_at(self) -> int | None:
        """When it was last put."""
        if self.write is None:
            return None
        seconds = self.tags["write"].partition("@")[2]
        return int(seconds) if seconds.isdecimal() else self.renewed_at

    def may_be_under(self, prefix: Labels) -> bool:
        """Tell whether it may be a memory under the prefix, since the listing may have ignored its filter."""
        if self.tags.get("kind", "memory") != "memory" or not self.item_key.startswith("memory/"):
            return False
        namespace = self.namespace
        if namespace is not None:
            return namespace[: len(prefix)] == prefix
        return all(self.tags.get(tag, wanted) == wanted for tag, wanted in _place_tags(prefix).items())


@lru_cache(1024)  # Many memories share a namespace.
def _namespace_in(tag: str) -> Labels | None:
    labels = _parsed(tag)
    return tuple(map(str, labels)) if isinstance(labels, list) else None


def _parsed(tag: str) -> object:
    try:
        return msgspec.json.decode(tag)
    except msgspec.DecodeError:
        return None


def may_be_memory(entry: Mapping[str, Any]) -> bool:
    """Tell a memory, in whatever format, from the items that serve one."""
    is_reservation = (entry.get("tags") or {}).get("kind") == "reservation"
    return not is_reservation and not entry["key"].startswith(("part/", "cursors/"))


def listed_part(entry: Mapping[str, Any]) -> MemoryPart | None:
    """Return the part that an entry of a listing stands for, or None if it is no part."""
    match entry["key"].split("/"):
        case ["part", kind, digest, replaces, write, number] if number.isdecimal():
            return MemoryPart(f"{kind}/{digest}", replaces, write, int(number))
    return None


def damaged(item: Mapping[str, Any], reason: str) -> DamagedThreadError:
    """Make the error for a memory that cannot be read."""
    name = ListedMemory.of(item).name
    label = name or f"in the item {item['key']!r}"
    return DamagedThreadError(f"The memory {label} {reason}. Put it again, or delete it.")


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

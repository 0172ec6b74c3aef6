"""A memory of LangGraph's store as items: one that names it and, if it is large, its parts.

docs/store.md describes the format. Tags only save requests, since a listing may leave them out.
"""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from ..errors import ConfigurationError, DamagedThreadError, StateTooLargeError
from . import names, packing

Json = dict[str, Any]
Namespace = tuple[str, ...]

VERSION = "1"
MAX_TEXT_BYTES = 128 << 10  # fits in an item even if the store escapes every character
# For a namespace's first label, its first two, and so on. Only plain lowercase names are known to filter.
DEPTH_TAGS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


class Name(NamedTuple):
    namespace: Namespace
    key: str

    @property
    def item_key(self) -> str:
        return f"memory/{names.digest(_text(self))}"


class Memory(NamedTuple):
    name: Name
    value: Json
    created_at: datetime
    updated_at: datetime


class Part(NamedTuple):
    """What a part's key says."""

    item_key: str
    replaces: str  # the write that its own write is conditional on
    write: str
    number: int

    @property
    def key(self) -> str:
        return "/".join(["part", *map(str, self)])


def store_name(prefix: str) -> str:
    """It has no slash, so it is not the name of a thread's store under any prefix."""
    return names.fit(f"memories:{quote(prefix, safe='')}", names.MAX_NAME_LENGTH)


def new_write() -> str:
    return secrets.token_hex(8)


def serialize(name: Name, value: Mapping[str, Any]) -> str:
    if not isinstance(value, Mapping):
        raise ConfigurationError(f"A memory's value must be a dict, not {type(value).__name__}.")
    try:
        text = json.dumps([*name, dict(value)], separators=(",", ":"), default=_refuse)
    except ConfigurationError:
        raise
    except (TypeError, ValueError, RecursionError):
        raise ConfigurationError(
            "A memory's value must be JSON, but it holds itself, nests too deeply, or has a key or a "
            "number that JSON cannot write."
        ) from None
    if len(text) > packing.MAX_UNPACKED_BYTES:
        raise StateTooLargeError(
            f"A memory is over {packing.MAX_UNPACKED_BYTES >> 20} MiB as JSON. Split it over several keys."
        )
    return text


def lay_out(text: str) -> tuple[Json, list[Json]]:
    """The value of a memory's own item, less its `write`, and the values of its parts."""
    if len(text) <= MAX_TEXT_BYTES:
        return {"json": text}, []
    packed = packing.pack(text.encode())
    return {"packed": packed.header}, list(packed.parts.values())


def assemble(item: Json, parts: Sequence[Json]) -> Memory:
    value = item["value"]
    try:
        is_packed = "packed" in value
        text = packing.unpack("memory", value["packed"], parts) if is_packed else value["json"]
        match json.loads(text):
            case [list(namespace), str(key), dict(content)] if (
                name := Name(tuple(namespace), key)
            ).item_key == item["key"]:
                times = (item["created_at"], value.get("updated_at", item["updated_at"]))
                return Memory(name, content, *(datetime.fromtimestamp(time, UTC) for time in times))
    except (DamagedThreadError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise damaged(item, "is not in the store's format, or does not match its checksum")


def is_memory(item: Json) -> bool:
    """Of an item that was fetched by a memory's key. One that only reserves the key is not a memory."""
    if (item.get("tags") or {}).get("fmt", VERSION) != VERSION:
        raise ConfigurationError("A memory was stored in a newer format. Upgrade foundry-statestore.")
    return "reserved" not in item["value"]


def reservation() -> tuple[Json, dict[str, str]]:
    """The value and tags of an item that stands in for a large memory until its parts are stored."""
    return {"reserved": True, "write": new_write()}, {"kind": "reservation", "fmt": VERSION}


def renewed(item: Json) -> Json:
    """The value to write again, so that the item's expiry moves and the memory's time does not."""
    return {"updated_at": item["updated_at"], **item["value"]}


def write_of(item: Json) -> str:
    return str(item["value"].get("write"))


def parts_of(item: Json) -> list[Part]:
    value = item["value"]
    count = len(packing.part_keys(value.get("packed")))
    return [Part(item["key"], str(value.get("replaces")), write_of(item), number) for number in range(count)]


def tags_of(name: Name) -> dict[str, str]:
    tags = {"kind": "memory", "fmt": VERSION}
    for depth in range(len(DEPTH_TAGS)):
        tags |= tags_under(name.namespace[: depth + 1])
    spelled = {"ns": _text(name.namespace), "key": _text(name.key)}
    return tags | {tag: text for tag, text in spelled.items() if names.length(text) <= names.MAX_TAG_LENGTH}


def tags_under(prefix: Namespace) -> dict[str, str]:
    """What every memory under this prefix has."""
    tagged = prefix[: len(DEPTH_TAGS)]
    return {"kind": "memory"} | ({DEPTH_TAGS[len(tagged) - 1]: names.digest(_text(tagged))} if tagged else {})


def tags_of_parts(item_key: str) -> dict[str, str]:
    return {"kind": "part", "of": item_key}


def may_be_under(entry: Json, prefix: Namespace) -> bool:
    """Of an entry in a listing, which may have ignored its filter."""
    tags, namespace = entry.get("tags") or {}, listed_namespace(entry)
    return (
        entry["key"].startswith("memory/")
        and all(tags.get(tag, wanted) == wanted for tag, wanted in tags_under(prefix).items())
        and (namespace is None or namespace[: len(prefix)] == prefix)
    )


def listed_namespace(entry: Json) -> Namespace | None:
    labels = _parsed_tag(entry, "ns")
    return tuple(map(str, labels)) if isinstance(labels, list) else None


def listed_name(entry: Json) -> Name | None:
    namespace, key = listed_namespace(entry), _parsed_tag(entry, "key")
    return Name(namespace, key) if namespace is not None and isinstance(key, str) else None


def listed_part(entry: Json) -> Part | None:
    match entry["key"].split("/"):
        case ["part", kind, digest, replaces, write, number] if number.isdecimal():
            return Part(f"{kind}/{digest}", replaces, write, int(number))
    return None


def damaged(item: Json, reason: str) -> DamagedThreadError:
    name = listed_name(item)
    which = f"{name.key!r} in {name.namespace!r}" if name else f"in the item {item['key']!r}"
    return DamagedThreadError(f"The memory {which} {reason}. Put it again, or delete it.")


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _parsed_tag(entry: Json, tag: str) -> object:
    with suppress(KeyError, ValueError):
        return json.loads((entry.get("tags") or {})[tag])
    return None


def _refuse(value: object) -> None:
    raise ConfigurationError(
        f"A memory's value must be JSON, but it holds a {type(value).__name__}. Convert that first."
    )

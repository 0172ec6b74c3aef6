"""A record is stored as one item in the published form if that fits, and else packed, with parts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from . import names, packing, tags
from .entries import Entry
from .records import Blob, Record
from .tags import Tags
from .tuning import DEFAULT_TUNING, Tuning

R = TypeVar("R", bound=Record)

# No serializer knows this type, so a saver that cannot unpack the item fails on it, and says why.
_PLACEHOLDER = {"type": "packed by foundry-statestore, which is needed to read it", "data": ""}


class Item(NamedTuple):
    """An item that is about to be stored."""

    key: str
    value: dict[str, Any]
    tags: Tags


class Fetched(NamedTuple):
    """An item as the store returned it."""

    entry: Entry
    value: dict[str, Any]

    def retagged(self, more: Tags) -> Item:
        """Return the same item with more tags, to be stored again."""
        return Item(self.entry.key, self.value, {**self.entry.tags, **more})


def is_large(record: Record, tuning: Tuning) -> bool:
    """Tell whether the record may be near the limit on a value, however the store measures one."""
    return record.size_bytes > tuning.max_value_bytes // 2


def lay_out(
    record: Record, more: Tags, tuning: Tuning = DEFAULT_TUNING, *, pack: bool = False, compress: bool = False
) -> list[Item]:
    """Return the items to store. The record's own comes last, so that it never exists without its parts."""
    item_tags = tags.of_record(record) | more
    compress = compress and record.size_bytes > tuning.worth_compressing_bytes
    if not (pack or compress) and record.size_bytes < tuning.max_value_bytes:
        value = record.to_json()
        if len(msgspec.json.encode(value, enc_hook=str)) <= tuning.max_value_bytes:
            return [Item(record.key, value, item_tags | tags.checksum(record.digest))]

    effort = packing.SMALL if compress else packing.FASTEST
    packed = packing.pack(record.to_bytes(), effort, tuning.part_bytes)
    value = {name: _abridged(field) for name, field in record.fields().items()}
    value["packed"] = packed.header
    if not packed.parts:
        return [Item(record.key, value, item_tags | tags.checksum(record.digest))]
    parts = [Item(key, part, tags.of_part(record, packed.digest)) for key, part in packed.parts.items()]
    return [*parts, Item(record.key, value, item_tags | tags.parts(packed.digest))]


def part_keys(value: Mapping[str, Any]) -> list[str]:
    """Return the keys of the parts that an item's value names."""
    return packing.part_keys(value.get("packed"))


def assemble(kind: type[R], value: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]) -> R:
    """Return the record in an item's value, given the values at its `part_keys`."""
    if "packed" in value:
        return kind.from_bytes(packing.unpack(kind.kind, value["packed"], parts))
    return kind.from_json(value)


def _abridged(field: object) -> object:
    """Shorten a field of a packed record, so that the item's readable fields cannot make it too large."""
    if isinstance(field, Blob):
        return _PLACEHOLDER
    if isinstance(field, str):
        return names.fit(field)
    return field

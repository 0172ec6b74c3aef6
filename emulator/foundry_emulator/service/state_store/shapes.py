"""Builds the JSON of stores and items."""

import json

import msgspec

from ...storage.database import Row
from ..wire import Json


def store_shape(row: Row | Json) -> Json:
    """Return a store's JSON."""
    return {
        "object": "state_store",
        "id": row["id"],
        "name": row["name"],
        "user_isolation": bool(row["user_isolation"]),
        "item_ttl_seconds": row["item_ttl_seconds"],
        "description": row["description"],
        "tags": json.loads(row["tags"]),
        "created_at": row["created_at"],
        "updated_at": row["updated_at"],
    }


def reference_shape(row: Row | Json) -> Json:
    """Return an item's JSON without its value and tags, as the reply to a write has it."""
    return {
        "object": "state_store.item",
        "id": row["id"],
        "key": row["key"],
        "etag": row["etag"],
        "created_at": row["created_at"],
        "updated_at": row["updated_at"],
    }


def item_shape(row: Row) -> Json:
    """The stored JSON goes into the reply unparsed, so that its numbers are not rounded."""
    return reference_shape(row) | {"tags": msgspec.Raw(row["tags"]), "value": msgspec.Raw(row["value"])}


def tombstone_shape(kind: str, removed: Row | None, **name: str) -> Json:
    """Return the reply to a deletion. It has an id only if something was removed."""
    tombstone: Json = {"object": kind, **name, "deleted": True}
    if removed:
        tombstone["id"] = removed["id"]
    return tombstone

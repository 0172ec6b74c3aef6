"""Builds the JSON of stores and items."""

import json

from ...storage.database import Row
from ..wire import Json


def store_shape(row: Row) -> Json:
    return {
        "object": "state_store",
        **_fields(row, "id", "name", "item_ttl_seconds", "description", "created_at", "updated_at"),
        "user_isolation": bool(row["user_isolation"]),
        "tags": json.loads(row["tags"]),
    }


def reference_shape(row: Row) -> Json:
    return {"object": "state_store.item", **_fields(row, "id", "key", "etag", "created_at", "updated_at")}


def key_shape(row: Row) -> Json:
    return reference_shape(row) | {"tags": json.loads(row["tags"])}


def item_text(row: Row) -> str:
    # The value is stored as JSON, and can be a megabyte: splice it in unparsed.
    return f'{json.dumps(key_shape(row))[:-1]}, "value": {row["value"]}}}'


def tombstone_shape(kind: str, removed: Row | None, **name: str) -> Json:
    return {"object": kind, **({"id": removed["id"]} if removed else {}), **name, "deleted": True}


def _fields(row: Row, *names: str) -> Json:
    return {name: row[name] for name in names}

"""Requests and responses, whatever carried them, and the JSON shapes of the contract."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal

from ..storage.database import Row

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: str  # whole, or from the path on
    headers: Mapping[str, str]  # names in lower case
    body: bytes


@dataclass(frozen=True, slots=True)
class Response:
    status: int | None  # None for a request that never ran
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    delivery: Literal["whole", "cut", "reset"] = "whole"


def reply(status: int, body: Json | str, headers: Mapping[str, str] | None = None) -> Response:
    text = body if isinstance(body, str) else json.dumps(body)
    return Response(
        status, text.encode(), {"Content-Type": "application/json; charset=utf-8", **(headers or {})}
    )


class Refusal(Exception):
    """An error in the service's envelope."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        code = next((known.name.lower() for known in HTTPStatus if known == status), "error")
        error = {"code": code, "message": message} | ({"param": param} if param else {})
        self.response = reply(status, {"error": error}, headers)


def bad_request(param: str, problem: str) -> Refusal:
    return Refusal(400, f"{param}: {problem}", param=param)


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

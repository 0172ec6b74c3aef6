"""Turns a request into a validated call of State Store."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, Field

from ...profile import Profile
from ...storage.schema import DEFAULT_TTL_SECONDS
from ..calls import (
    Call,
    Operation,
    Paging,
    compacted,
    header,
    json_object,
    operation_of,
    query_of,
    validated,
    verbatim_value,
)
from ..users import user_of
from ..wire import Json, Request, bad_request
from . import limits

PATH = re.compile(
    r".*?/(?:storage|agents/[^/]+/endpoint)/state_stores"
    r"(?:/(?P<store>[^/]+)(?:/(?P<keys>items(?::|%3[aA])keys)|/(?P<items>items)(?:/(?P<key>[^/]+))?)?)?"
)
# The innermost part of the path chooses the row, and the method chooses the operation.
_ROUTES: dict[str | None, dict[str, Operation]] = {
    None: {"POST": "create_store", "GET": "list_stores"},
    "store": {"GET": "get_store", "PATCH": "update_store", "DELETE": "delete_store"},
    "items": {"POST": "create_item"},
    "key": {"PUT": "put_item", "GET": "get_item", "DELETE": "delete_item"},
    "keys": {"GET": "list_keys"},
}


class _Tagged(BaseModel):
    model_config = ConfigDict(strict=True)
    tags: dict[str, str] | None = None


class _StoreChanges(_Tagged):
    description: str | None = None


class _NewStore(_StoreChanges):
    name: str
    user_isolation: bool | None = None
    item_ttl_seconds: int | None = Field(default=None, ge=-1, le=2**31 - 1)


class _ItemContent(_Tagged):
    value: Json


class _NewItem(_ItemContent):
    key: str


@dataclass(slots=True)
class StoreCall(Call):
    """A call of State Store, with what its body and its If-Match header hold."""

    value_json: str = ""
    store_fields: Json = field(default_factory=dict)
    if_match: str | None = None


def parse(request: Request, route: re.Match[str], users: Mapping[str, str], profile: Profile) -> Call:
    """Return the call for a request whose path matched `PATH`, or raise a `Refusal`."""
    operation = operation_of(request, _ROUTES[route.lastgroup])
    query = query_of(request)
    call = StoreCall(
        operation,
        user=user_of(request.headers, users),
        store=_decoded("name", route["store"]),
        key=_decoded("key", route["key"]),
        if_match=header(request.headers, "if-match"),
    )
    match call.operation:
        case "create_store" | "update_store":
            _read_store(call, _body(request, profile), profile)
        case "create_item" | "put_item":
            _read_item(call, request, profile)
        case "list_stores" | "list_keys":
            _read_listing(call, query, profile)
    return call


@lru_cache(1024)  # A thread's requests name the same store, and often the same key.
def _decoded(param: str, encoded: str | None) -> str:
    if encoded is None:
        return ""
    try:
        raw = base64.urlsafe_b64decode(encoded + "==")
        if base64.urlsafe_b64encode(raw).decode().rstrip("=") == encoded:
            return raw.decode()
    except ValueError:
        pass
    raise bad_request(param, "must be unpadded base64url of UTF-8 text")


def _body(request: Request, profile: Profile) -> Json:
    if len(request.body) > limits.max_body_bytes(profile):
        raise limits.value_too_large(profile)
    return json_object(request.body)


def _read_store(call: StoreCall, body: Json, profile: Profile) -> None:
    fields = validated(_NewStore if call.operation == "create_store" else _StoreChanges, body)
    call.tags = fields.tags or {}
    limits.check_tags(call.tags, profile)
    limits.check_length("description", fields.description or "", limits.MAX_DESCRIPTION_LENGTH)
    if isinstance(fields, _NewStore):
        limits.check_name(fields.name, profile)
        if fields.item_ttl_seconds == 0:
            raise bad_request("item_ttl_seconds", "must be -1 or at least 1")
        call.store = fields.name
        call.store_fields = {
            "user_isolation": bool(fields.user_isolation),
            "item_ttl_seconds": fields.item_ttl_seconds or DEFAULT_TTL_SECONDS,
            "description": fields.description,
            "tags": call.tags,
        }
        return
    for immutable in ("name", "user_isolation", "item_ttl_seconds"):
        if immutable in body:
            raise bad_request(immutable, "is fixed when the store is created")
    call.store_fields = fields.model_dump(exclude_unset=True)


def _read_item(call: StoreCall, request: Request, profile: Profile) -> None:
    body = _body(request, profile)
    fields = validated(_NewItem if call.operation == "create_item" else _ItemContent, body)
    if isinstance(fields, _NewItem):
        call.key = fields.key
    call.tags = fields.tags or {}
    value = verbatim_value(request.body)
    if len(value) > profile.max_value_bytes:  # The limit is on the compact form.
        value = compacted(value)
    call.value_json = value.decode()
    limits.check_item(call.key, call.tags, call.value_json, profile)


def _read_listing(call: StoreCall, query: Mapping[str, str], profile: Profile) -> None:
    call.paging = validated(Paging, query)
    if call.paging.after is not None and call.paging.before is not None:
        raise bad_request("before", "cannot be combined with after")
    if call.operation == "list_keys":
        call.tags = {name.removeprefix("tags."): query[name] for name in query if name.startswith("tags.")}
        limits.check_tag_names(call.tags, profile)

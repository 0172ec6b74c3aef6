"""From an HTTP request to a validated call. No I/O, and every malformed input becomes a 4xx."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args
from urllib.parse import parse_qsl

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..errors import first_problem
from ..profile import Profile
from ..storage.records import Address
from . import limits
from .wire import Json, Refusal, Request, bad_request

Operation = Literal[
    "create_store",
    "list_stores",
    "get_store",
    "update_store",
    "delete_store",
    "create_item",
    "put_item",
    "get_item",
    "delete_item",
    "list_keys",
]
OPERATIONS: frozenset[Operation] = frozenset(get_args(Operation))
WRITES = frozenset(name for name in OPERATIONS if not name.startswith(("get", "list")))
DEFAULT_USER = "default"
DEFAULT_TTL_SECONDS = 2_592_000

_PATH = re.compile(
    r".*?/(?:storage|agents/[^/]+/endpoint)/state_stores"
    r"(?:/(?P<store>[^/]+)(?:/(?P<keys>items(?::|%3[aA])keys)|/(?P<items>items)(?:/(?P<key>[^/]+))?)?)?"
)
# By the innermost part of the path, then by method.
_ROUTES: dict[str | None, dict[str, Operation]] = {
    None: {"POST": "create_store", "GET": "list_stores"},
    "store": {"GET": "get_store", "PATCH": "update_store", "DELETE": "delete_store"},
    "items": {"POST": "create_item"},
    "key": {"PUT": "put_item", "GET": "get_item", "DELETE": "delete_item"},
    "keys": {"GET": "list_keys"},
}


class Paging(BaseModel):
    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None
    before: str | None = None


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
class Call:
    operation: Operation
    user: str
    store: str = ""
    key: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)  # those written, or a listing's filter
    value_json: str = ""
    store_fields: Json = field(default_factory=dict)
    paging: Paging | None = None
    if_match: str | None = None
    # Set by faults.
    created_at: int | None = None
    lag_seconds: float = 0
    vanishes: bool = False

    @property
    def address(self) -> Address:
        return Address(self.store, self.user, self.key)

    @property
    def cursor(self) -> str | None:
        return (self.paging.after or self.paging.before) if self.paging else None


def parse(request: Request, users: Mapping[str, str], profile: Profile) -> Call:
    """`users` maps call ids to the users they stand for."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "A bearer token is required.", headers={"WWW-Authenticate": "Bearer"})
    path, _, query_text = request.url.partition("?")
    route = _PATH.fullmatch(path)
    if route is None:
        raise Refusal(404, "No such route.")
    methods = _ROUTES[route.lastgroup]
    if request.method not in methods:
        raise Refusal(405, "This route does not take that method.", headers={"Allow": ", ".join(methods)})
    query = _query(query_text)
    if query.get("api-version") != "v1":
        raise bad_request("api-version", "must be v1")

    call = Call(
        methods[request.method],
        user=_user(request.headers, users),
        store=_segment("name", route["store"]),
        key=_segment("key", route["key"]),
        if_match=_header(request.headers, "if-match"),
    )
    match call.operation:
        case "create_store" | "update_store":
            _read_store(call, _body(request, profile), profile)
        case "create_item" | "put_item":
            _read_item(call, _body(request, profile), profile)
        case "list_stores" | "list_keys":
            _read_listing(call, query, profile)
    return call


def _header(headers: Mapping[str, str], name: str) -> str | None:
    value = headers.get(name)
    if value is not None and not value.isprintable():
        raise bad_request(name, "must be printable text")
    return value


def _user(headers: Mapping[str, str], users: Mapping[str, str]) -> str:
    call_id = headers.get("x-agent-foundry-call-id", "")
    return _header(headers, "x-ms-user-id") or users.get(call_id, DEFAULT_USER)


def _query(text: str) -> dict[str, str]:
    try:
        text.encode()  # raw bytes that are not UTF-8 arrive as surrogates
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise bad_request("query", "must be percent-encoded UTF-8") from None
    query = dict(pairs)
    for name, value in pairs:
        if query[name] != value:
            raise bad_request(name[:100], "is given twice, with different values")
    return query


def _segment(param: str, encoded: str | None) -> str:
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


def json_object(text: bytes) -> Json:
    try:
        body = pydantic_core.from_json(text, allow_inf_nan=False)  # refuses nesting past 200
    except ValueError as error:
        raise bad_request("body", f"is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise bad_request("body", "must be a JSON object")
    return body


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        param, problem = first_problem(error)
        raise bad_request(param or "body", problem) from None


def _read_store(call: Call, body: Json, profile: Profile) -> None:
    fields = validated(_NewStore if call.operation == "create_store" else _StoreChanges, body)
    call.tags = fields.tags or {}
    limits.check_tags(call.tags, profile)
    limits.check_length("description", fields.description or "", limits.MAX_DESCRIPTION_LENGTH)
    if isinstance(fields, _NewStore):
        limits.check_name("name", fields.name, profile)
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


def _read_item(call: Call, body: Json, profile: Profile) -> None:
    fields = validated(_NewItem if call.operation == "create_item" else _ItemContent, body)
    if isinstance(fields, _NewItem):
        call.key = fields.key
    call.tags = fields.tags or {}
    call.value_json = limits.serialize(fields.value)
    limits.check_item(call.key, call.tags, call.value_json, profile)


def _read_listing(call: Call, query: Mapping[str, str], profile: Profile) -> None:
    call.paging = validated(Paging, query)
    if call.paging.after is not None and call.paging.before is not None:
        raise bad_request("before", "cannot be combined with after")
    if call.operation == "list_keys":
        call.tags = {name[5:]: value for name, value in query.items() if name.startswith("tags.")}
        limits.check_tag_names(call.tags, profile)

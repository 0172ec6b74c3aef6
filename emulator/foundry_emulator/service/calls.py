"""Defines what all calls share, and how they are read. Bad input becomes a 4xx, and nothing does I/O."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args
from urllib.parse import parse_qsl

import msgspec
import pydantic_core
from pydantic import BaseModel, Field, ValidationError

from ..errors import first_problem
from ..storage.records import Address
from .wire import Json, Refusal, Request, Response, bad_request

StoreOperation = Literal[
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
ResponseOperation = Literal[
    "create_response",
    "get_response",
    "update_response",
    "delete_response",
    "list_input_items",
    "get_response_items",
    "get_history",
]
ConversationOperation = Literal[
    "create_conversation",
    "get_conversation",
    "delete_conversation",
    "list_conversation_items",
    "get_conversation_item",
]
Operation = Literal[StoreOperation, ResponseOperation, ConversationOperation, "call_model", "call_project"]
Service = Literal["state_store", "responses", "conversations", "models", "project"]
OPERATIONS: frozenset[Operation] = frozenset(get_args(Operation))
SERVICES: dict[Service, frozenset[Operation]] = {
    "state_store": frozenset(get_args(StoreOperation)),
    "responses": frozenset(get_args(ResponseOperation)),
    "conversations": frozenset(get_args(ConversationOperation)),
    "models": frozenset({"call_model"}),
    "project": frozenset({"call_project"}),
}
STORAGE = SERVICES["state_store"] | SERVICES["responses"]
WRITES = frozenset(name for name in OPERATIONS if name.startswith(("create", "put", "update", "delete")))
DEFAULT_USER = "default"

M = TypeVar("M", bound=BaseModel)

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EXACT_NUMBERS = msgspec.json.Decoder(float_hook=msgspec.Raw)


class Paging(BaseModel):
    """The query parameters that choose a page of any listing."""

    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None
    before: str | None = None


@dataclass(slots=True)
class Call:
    """Holds a request as fault rules and the journal see it. Each service adds what it needs."""

    operation: Operation
    user: str
    store: str = ""
    key: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)  # To be written, or to filter a listing.
    paging: Paging | None = None
    forward: Callable[[], Awaitable[Response]] | None = None  # If set, this answers in place of storage.
    # Fault rules set these.
    created_at: int | None = None
    lag_seconds: float = 0
    vanishes: bool = False

    @property
    def address(self) -> Address:
        """Where the item is that the call is about."""
        return Address(self.store, self.user, self.key)

    @property
    def cursor(self) -> str | None:
        """The cursor from which a listing goes on, in either direction."""
        if self.paging is None:
            return None
        return self.paging.after or self.paging.before


def operation_of(request: Request, methods: Mapping[str, Operation]) -> Operation:
    """Return the operation that the request's method stands for, or refuse it with a 405."""
    if request.method not in methods:
        allowed = ", ".join(methods)
        raise Refusal(405, f"In the emulator, this route takes only {allowed}.", headers={"Allow": allowed})
    return methods[request.method]


def header(headers: Mapping[str, str], name: str) -> str | None:
    """Return a header's value, unless it could not be stored or would garble a log."""
    value = headers.get(name)
    if value is not None and not value.isprintable():
        raise bad_request(name, "must be printable text")
    return value


def bearer_token(headers: Mapping[str, str]) -> str:
    """Return the request's token, or refuse a request without one."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "A bearer token is required.", headers={"WWW-Authenticate": "Bearer"})
    return token.strip()


def query_of(request: Request) -> dict[str, str]:
    """Return the query's parameters. One that is given two values is refused, since either may be meant."""
    text = request.url.partition("?")[2]
    if text == "api-version=v1":  # Every request but a listing has just this.
        return {"api-version": "v1"}
    try:
        text.encode()  # Raw bytes that are not UTF-8 arrive as surrogates.
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise bad_request("query", "must be percent-encoded UTF-8") from None
    query = dict(pairs)
    for name, value in pairs:
        is_list = name.removesuffix("[]") == "include"  # OpenAI's clients repeat it for each value.
        if query[name] != value and not is_list:
            raise bad_request(name[:100], "is given twice, with different values")
    if query.get("api-version") != "v1":
        raise bad_request("api-version", "must be v1")
    return query


def json_object(text: bytes) -> Json:
    """Parse a body, and refuse what could not be sent back: NaN, half a surrogate pair, or deep nesting."""
    try:
        body = pydantic_core.from_json(text, allow_inf_nan=False)  # This refuses nesting past 200.
    except ValueError as error:
        raise bad_request("body", f"is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise bad_request("body", "must be a JSON object")
    return body


def verbatim_value(body: bytes) -> bytes:
    """Return the field `value` of a valid body as it was written. Parsing it would round its numbers."""
    return bytes(_FIELDS.decode(body)["value"])


def compacted(json_text: bytes) -> bytes:
    """Drop white space and needless escapes, and leave the numbers as they were written."""
    return msgspec.json.encode(_EXACT_NUMBERS.decode(json_text))


def serialize(value: Json, param: str = "value") -> str:
    """Return compact JSON, the form in which limits are measured."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    except ValueError:
        raise bad_request(param, "holds a number that JSON cannot express") from None


def validated(model: type[M], data: object) -> M:
    """Parse data into a model, or refuse it with a 400 that names the field."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        param, problem = first_problem(error)
        raise bad_request(param or "body", problem) from None

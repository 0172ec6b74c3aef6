"""Defines requests and responses, whatever carries them."""

import json
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal

import msgspec

Json = dict[str, Any]
REQUEST_ID = "x-ms-client-request-id"
SCOPE = "https://ai.azure.com/.default"  # A real project wants tokens for this scope.

_ERROR_CODES = {status.value: status.name.lower() for status in HTTPStatus}


@dataclass(slots=True)
class Request:
    """A request whose body has been read whole."""

    method: str
    url: str  # Whole, or from the path on.
    headers: Mapping[str, str]  # With names in lower case.
    body: bytes
    is_served: bool = False  # It came over a socket.


@dataclass(slots=True)
class Response:
    """A reply. By `delivery`, a fault rule can have it cut short, or its connection reset."""

    status: int | None  # None for a request that never ran.
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    delivery: Literal["whole", "cut", "reset"] = "whole"
    stream: AsyncIterable[bytes] | None = None  # A forwarded reply has this in place of `body`.


def reply(status: int, body: Json | str, headers: Mapping[str, str] | None = None) -> Response:
    """Return a response with this object, or this JSON text, as its body."""
    content = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
    return Response(status, content, {"Content-Type": "application/json; charset=utf-8", **(headers or {})})


def stamped(response: Response, request_headers: Mapping[str, str], now: float) -> Response:
    """Add the date, and echo the id by which a client finds a request in its logs if a header can hold it."""
    headers = {**response.headers, "Date": _http_date(int(now))}
    request_id = request_headers.get(REQUEST_ID)
    if request_id and request_id.isascii() and request_id.isprintable():
        headers[REQUEST_ID] = request_id
    return Response(response.status, response.body, headers, response.delivery, response.stream)


@lru_cache(1)
def _http_date(unix_seconds: int) -> str:
    return formatdate(unix_seconds, usegmt=True)


class Refusal(Exception):
    """Carries an error reply, in the service's envelope."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
        code: str | None = None,
    ) -> None:
        super().__init__(message)
        error = {"code": code or _ERROR_CODES.get(status, "error"), "message": message}
        if param:
            error["param"] = param
        # A message may quote half a surrogate pair, which only `json` can write.
        self.response = reply(status, json.dumps({"error": error}), headers)


def bad_request(param: str, problem: str) -> Refusal:
    """Return a 400 that names the parameter."""
    return Refusal(400, f"{param}: {problem}", param=param)


def page_shape(data: Sequence[object], cursors: list[str], *, has_more: bool) -> Json:
    """Return a page of any listing. `cursors` has one for each entry."""
    first_id, last_id = (cursors[0], cursors[-1]) if data else (None, None)
    return {"object": "list", "data": data, "first_id": first_id, "last_id": last_id, "has_more": has_more}

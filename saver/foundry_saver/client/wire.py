"""The shapes in which requests and replies pass between a client and its connection."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

Json = dict[str, Any]


class Request(NamedTuple):
    """A request's path and query are relative to the endpoint."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: Json | None
    scope: Hashable  # Requests with the same scope share an outage.


class Reply(NamedTuple):
    """A reply is the store's answer, which may be a refusal."""

    status: int
    body: Json
    request_id: str

"""Turns a request into a validated call about a conversation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ...profile import Profile
from ..calls import Call, Operation, Paging, operation_of, query_of, serialize, validated
from ..responses.calls import body_of, id_in_path
from ..responses.ids import new_id
from ..users import USER_IDENTITY, user_of
from ..wire import Json, Request
from . import shapes

PATH = re.compile(
    r".*?/agents/[^/]+/endpoint/protocols/openai/conversations(?:/(?P<id>[^/]+)(?:/(?P<items>items))?)?"
)
# The innermost part of the path chooses the row, and the method chooses the operation.
_ROUTES: dict[str | None, dict[str, Operation]] = {
    None: {"POST": "create_conversation"},
    "id": {"GET": "get_conversation", "DELETE": "delete_conversation"},
    "items": {"GET": "list_conversation_items"},
}


class _Message(BaseModel):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[Json]


class _NewConversation(BaseModel):
    model_config = ConfigDict(strict=True)

    metadata: dict[str, str] | None = Field(default=None, max_length=16)
    items: list[Json] | None = Field(default=None, max_length=20)


@dataclass(slots=True)
class ConversationCall(Call):
    """Its `key` is the conversation's id, and `items` maps the ids of a new one's first items to JSON."""

    metadata_json: str = "{}"
    items: Mapping[str, str] = field(default_factory=dict)


def parse(request: Request, route: re.Match[str], users: Mapping[str, str], profile: Profile) -> Call:
    operation = operation_of(request, _ROUTES[route.lastgroup])
    query = query_of(request)
    user = user_of(request.headers, users, named_in=USER_IDENTITY)
    call = ConversationCall(operation, user, key=id_in_path(route["id"] or ""))
    if operation == "create_conversation":
        new = validated(_NewConversation, body_of(request, profile) if request.body else {})
        call.key = new_id("conv")
        call.metadata_json = serialize(new.metadata or {}, "metadata")
        items = [_with_id(item, call.key) for item in new.items or []]
        call.items = {item["id"]: serialize(item, "items") for item in items}
    elif operation == "list_conversation_items":
        call.paging = validated(Paging, query)
    return call


def _with_id(item: Json, conversation_id: str) -> Json:
    if item.get("type", "message") != "message":
        return {**item, "id": new_id("item", beside=conversation_id)}
    message = validated(_Message, item)
    return shapes.message_shape(new_id("msg", beside=conversation_id), message.role, message.content)

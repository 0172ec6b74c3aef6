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
    r".*?/agents/[^/]+/endpoint/protocols/openai/conversations"
    r"(?:/(?P<id>[^/]+)(?:/(?P<items>items)(?:/(?P<item_id>[^/]+))?)?)?"
)
# The innermost part of the path chooses the row, and the method chooses the operation.
_ROUTES: dict[str | None, dict[str, Operation]] = {
    None: {"POST": "create_conversation"},
    "id": {"GET": "get_conversation", "DELETE": "delete_conversation"},
    "items": {"GET": "list_conversation_items"},
    "item_id": {"GET": "get_conversation_item"},
}


class _Message(BaseModel):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[Json]
    phase: Literal["commentary", "final_answer"] | None = None


class _Reference(BaseModel):
    id: str


class _NewConversation(BaseModel):
    model_config = ConfigDict(strict=True)

    metadata: dict[str, str] | None = Field(default=None, max_length=16)
    items: list[Json] | None = Field(default=None, max_length=20)


@dataclass(slots=True)
class ConversationCall(Call):
    """Its `key` is the conversation's id.

    `items` maps the ids of a new conversation's first items to their JSON, or to None for an item that is
    stored already and only referred to.
    """

    metadata_json: str = "{}"
    items: Mapping[str, str | None] = field(default_factory=dict)
    item_id: str = ""


def parse(request: Request, route: re.Match[str], users: Mapping[str, str], profile: Profile) -> Call:
    """Return the call for a request whose path matched `PATH`, or raise a `Refusal`."""
    operation = operation_of(request, _ROUTES[route.lastgroup])
    query = query_of(request)
    user = user_of(request.headers, users, named_in=USER_IDENTITY)
    call = ConversationCall(operation, user, key=id_in_path(route["id"] or ""))
    match operation:
        case "create_conversation":
            body = body_of(request, profile) if request.body else {}
            conversation = validated(_NewConversation, body)
            call.key = new_id("conv")
            call.metadata_json = serialize(conversation.metadata or {}, "metadata")
            call.items = dict(_id_and_json(item, call.key) for item in conversation.items or [])
        case "list_conversation_items":
            call.paging = validated(Paging, query)
        case "get_conversation_item":
            call.item_id = id_in_path(route["item_id"])
    return call


def _id_and_json(item: Json, conversation_id: str) -> tuple[str, str | None]:
    kind = _kind_of(item)
    if kind == "item_reference":
        return validated(_Reference, item).id, None
    if kind == "message":
        message = validated(_Message, item)
        item_id = new_id("msg", beside=conversation_id)
        stored = shapes.message_shape(item_id, message.role, message.content, message.phase)
    else:
        item_id = new_id("item", beside=conversation_id)
        stored = {**item, "id": item_id}
    return item_id, serialize(stored, "items")


def _kind_of(item: Json) -> object:
    """OpenAI lets a message and a reference leave out their type."""
    if item.get("type"):
        return item["type"]
    return "item_reference" if "id" in item and "role" not in item else "message"

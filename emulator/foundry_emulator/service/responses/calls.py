"""Turns a request into a validated call of Responses storage."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ...profile import Profile
from ...storage.responses import Turn
from ..calls import Call, Operation, Paging, json_object, operation_of, query_of, serialize, validated
from ..users import CALL_ID, came_through_front_door, user_of, user_of_call
from ..wire import Json, Refusal, Request, bad_request

MAX_ID_LENGTH = 1024

PATH = re.compile(
    r".*?/storage/(?:(?P<batch>items/batch/retrieve)|(?P<history>history/item_ids)"
    r"|responses(?:/(?P<id>[^/]+)(?:/(?P<inputs>input_items))?)?)"
)
# The innermost part of the path chooses the row, and the method chooses the operation.
_ROUTES: dict[str | None, dict[str, Operation]] = {
    None: {"POST": "create_response"},
    "id": {"GET": "get_response", "POST": "update_response", "DELETE": "delete_response"},
    "inputs": {"GET": "list_input_items"},
    "batch": {"POST": "get_response_items"},
    "history": {"GET": "get_history"},
}

_Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]


class _Body(BaseModel):
    """Names only the fields that storage reads. The others are kept as they came."""

    model_config = ConfigDict(strict=True)


class _Identified(_Body):
    id: str | None = Field(default=None, max_length=MAX_ID_LENGTH)


def _as_object(conversation: object) -> object:
    return {"id": conversation} if isinstance(conversation, str) else conversation


class InConversation(_Body):
    """Reads the conversation of a request or a response, which may be an id or an object with one."""

    conversation: Annotated[_Identified | None, BeforeValidator(_as_object)] = None

    @property
    def conversation_id(self) -> str | None:
        """The conversation's id, or None if it is absent or empty."""
        return (self.conversation and self.conversation.id) or None


class _ResponseFields(InConversation):
    id: _Id
    output: list[_Identified] | None = None


class _NewResponse(_Body):
    response: _ResponseFields
    input_items: list[_Identified] | None = None
    history_item_ids: list[str] | None = None


class _Batch(_Body):
    item_ids: list[str]


class History(BaseModel):
    """The query of a request for a history. A `limit` keeps the newest items, and -1 keeps all."""

    limit: int = Field(default=-1, ge=-1)
    previous_response_id: str = ""
    conversation_id: str = ""


@dataclass(slots=True)
class ResponseCall(Call):
    """Its `key` is the id of the response, or of the conversation whose history it asks for."""

    turn: Turn | None = None
    item_ids: Sequence[str] = ()
    history: History | None = None
    through_front_door: bool = False


def parse(request: Request, route: re.Match[str], users: Mapping[str, str], profile: Profile) -> Call:
    """Return the call for a request whose path matched `PATH`, or raise a `Refusal`."""
    operation = operation_of(request, _ROUTES[route.lastgroup])
    query = query_of(request)
    _check_call_id(request.headers.get(CALL_ID), users, profile)
    call = ResponseCall(operation, user_of(request.headers, users), key=id_in_path(route["id"] or ""))
    call.through_front_door = came_through_front_door(request.headers.get(CALL_ID, ""))
    match operation:
        case "create_response":
            body = body_of(request, profile)
            new = validated(_NewResponse, body)
            call.key = new.response.id
            call.turn = _turn(new.response, body["response"], body.get("input_items"), new.history_item_ids)
        case "update_response":
            body = body_of(request, profile)
            response = validated(_ResponseFields, body)
            call.turn = _turn(response, body)
            if response.id != call.key:
                raise bad_request("id", "must be the id in the path")
        case "list_input_items":
            call.paging = validated(Paging, query)
        case "get_response_items":
            call.item_ids = validated(_Batch, body_of(request, profile)).item_ids
        case "get_history":
            call.history = validated(History, query)
            call.key = call.history.previous_response_id or call.history.conversation_id
    return call


def _check_call_id(call_id: str | None, users: Mapping[str, str], profile: Profile) -> None:
    if not call_id and profile.missing_call_id == "refused":
        raise Refusal(403, f"The header {CALL_ID} is required.")
    if call_id and profile.unknown_call_id == "refused" and user_of_call(call_id, users) is None:
        raise Refusal(403, f"The header {CALL_ID} stands for no user.")


def id_in_path(encoded: str) -> str:
    """Decode an id. Bad UTF-8 is refused, since replacing it would give two ids one meaning."""
    try:
        return unquote_to_bytes(encoded).decode()
    except UnicodeError:
        raise bad_request("id", "must be percent-encoded UTF-8") from None


def body_of(request: Request, profile: Profile) -> Json:
    """Parse a body, but refuse one that is too large before that work is done."""
    if len(request.body) > profile.max_response_bytes:
        raise bad_request("body", f"must have at most {profile.max_response_bytes} bytes")
    return json_object(request.body)


def _turn(
    fields: _ResponseFields,
    response: Json,
    inputs: list[Json] | None = None,
    history_ids: list[str] | None = None,
) -> Turn:
    return Turn(
        response_json=serialize(response, "response"),
        conversation_id=fields.conversation_id,
        history_ids=history_ids or [],
        inputs=_by_id(inputs, "input_items"),
        outputs=_by_id(response.get("output"), "response"),
        has_output_without_id=not all(item.id for item in fields.output or []),
    )


def _by_id(items: list[Json] | None, param: str) -> dict[str, str]:
    """Storage makes no ids, so an item without one is in no history."""
    return {item["id"]: serialize(item, param) for item in items or [] if item.get("id")}

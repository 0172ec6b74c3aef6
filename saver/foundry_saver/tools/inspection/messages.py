"""Recognizes LangChain messages among decoded values, and works out the conversation that writes leave."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langgraph.graph.message import REMOVE_ALL_MESSAGES

from ...format.langgraph import OVERWRITE
from .values import Instance

_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool", "function", "remove")
# A dict with any other key is the application's own data, such as a document with a type and content.
_FIELDS = {
    *("role", "type", "content", "name", "id", "additional_kwargs", "response_metadata", "usage_metadata"),
    *("tool_calls", "invalid_tool_calls", "tool_call_id", "artifact", "status", "example"),
}


class Message(NamedTuple):
    """A message has its role and all its stored fields, whether it was an object or a dict."""

    role: str
    fields: dict[Any, Any]

    @property
    def id(self) -> str | None:
        """The ID by which a later message replaces or removes this one."""
        given = self.fields.get("id")
        return given if isinstance(given, str) else None

    @property
    def is_error(self) -> bool:
        """Whether a tool failed, or a model's call of one could not be parsed."""
        return self.fields.get("status") == "error" or bool(self.fields.get("invalid_tool_calls"))


def as_message(value: Any) -> Message | None:
    """Recognize a message object, or a dict that LangChain would turn into one."""
    match value:
        case Instance(value={"content": _, "type": str(role)}) if "messages" in value.type.split("."):
            return Message(role, value.value)
        case {"role": str(role), "content": _} if value.keys() <= _FIELDS:
            return Message(role, value)
        case {"type": str(role), "content": _} if role in _ROLES and value.keys() <= _FIELDS:
            return Message(role, value)
    return None


def conversation(writes: Sequence[Any], *, is_known: bool = False) -> list[Any] | None:
    """Apply writes as `add_messages` would: a message replaces or removes the one that has its ID.

    Return None unless there are messages and nothing else. Plain text may stand for a message, but proves
    nothing, so it is not enough unless the channel `is_known` to hold messages.
    """
    kept: dict[object, Any] = {}
    for write in writes:
        overwrite = _overwrite(write)
        if overwrite:
            kept, write = {}, overwrite[0] or []
        for value in map(_from_shorthand, write if isinstance(write, list) else [write]):
            message = as_message(value)
            if message is None:
                return None
            is_known |= isinstance(value, Instance) or "id" in message.fields
            if message.role != "remove":
                kept[message.id or object()] = value
            elif message.id == REMOVE_ALL_MESSAGES:
                kept = {}
            else:
                kept.pop(message.id, None)
    return list(kept.values()) if is_known else None


def _from_shorthand(value: Any) -> Any:
    """LangGraph may store a message as it was given, which may be as text or as a pair."""
    match value:
        case str():
            return {"role": "human", "content": value}
        case [str(role), content] if role in _ROLES:
            return {"role": role, "content": content}
    return value


def _overwrite(write: Any) -> list[Any]:
    """Return a list of the one value that replaces the channel's, which is empty for any other write."""
    match write:
        case Instance("langgraph.types.Overwrite", {"value": value}):
            return [value]
        case {"type": kind, "value": value} if kind == OVERWRITE:
            return [value]
        case dict() if list(write) == [OVERWRITE]:
            return [write[OVERWRITE]]
    return []

"""Reads and writes what the two APIs have in common: content, tool calls and server-sent events."""

import json
import re
from typing import Any, Literal

from pydantic import BaseModel, Json

from ...service.wire import Response
from .messages import Message, ToolCall

Role = Literal["system", "developer", "user", "assistant", "tool"]


class Part(BaseModel):
    """One part of a message's content. An image or a file has no text."""

    text: str = ""


Content = str | list[Part] | None


class Function(BaseModel):
    """The function of a tool call, whose arguments arrive as JSON text."""

    name: str
    arguments: Json[dict[str, Any]]


def text_of(content: Content) -> str:
    """Join the text of all parts."""
    if isinstance(content, list):
        return "".join(part.text for part in content)
    return content or ""


def message_of(role: Role, content: Content, **fields: Any) -> Message:
    """Make the message that a model function is given. A developer's counts as the system's."""
    return Message("system" if role == "developer" else role, text_of(content), **fields)


def function_shape(call: ToolCall) -> dict[str, str]:
    """Return a tool call's name, and its arguments as JSON text."""
    return {"name": call.name, "arguments": json.dumps(dict(call.arguments))}


def words(text: str) -> list[str]:
    """Split a reply for streaming, so that a client which keeps only one chunk is found out."""
    return re.findall(r"\S+\s*|\s+", text)


def event_stream(events: list[str]) -> Response:
    """Return a reply that holds all these server-sent events."""
    body = "".join(f"{event}\n\n" for event in events)
    return Response(200, body.encode(), {"Content-Type": "text/event-stream"})

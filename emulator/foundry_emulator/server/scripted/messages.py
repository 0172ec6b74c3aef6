"""Defines what a model function is given and what it returns, whichever API the agent calls."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ToolCall:
    """A model asks for a tool to be run.

    Leave `id` out of a reply. The emulator then makes a new one each time, as a real model does, so a tool
    that takes it for an idempotency key fails here as it would in production.
    """

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Message:
    """One message of the conversation that a model function is given.

    Attributes:
        role: Who speaks. Instructions and developer messages have the role "system".
        text: The text of all its parts. Images and files are left out.
        tool_calls: The calls that an assistant's message makes.
        tool_call_id: The call that a tool's message answers.
    """

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


Reply = str | ToolCall | Sequence[str | ToolCall]
ModelFunction = Callable[[list[Message]], Reply | Coroutine[Any, Any, Reply]]

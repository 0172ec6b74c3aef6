"""Turns decoded values into text for a page: messages as a conversation, and a part of anything large."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from ..inspection.inert import Instance, Opaque
from ..inspection.messages import Message, as_message
from ..inspection.text import literal
from ..inspection.values import lines_of

WIDTH = 80
PAGE_CHARACTERS = 1_500_000  # Each section of a page has this much room.
BLOCK_CHARACTERS = 100_000
PREVIEW_CHARACTERS = 400

# A block, and a member of a value, take this much room apart from their text.
_BLOCK_COST = 200
_MEMBER_COST = 40

# A browser would hide these controls, and let the direction overrides turn the text around.
_CONTROLS = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Block:
    """A block is one value, or one message with its role and what it carries beside its text."""

    text: str
    role: str = ""
    name: str = ""
    calls: Sequence[str] = ()
    invalid_calls: Sequence[str] = ()
    is_error: bool = False
    artifact: str | None = None
    cut: bool = False


@dataclass(frozen=True)
class Shown:
    """These are the blocks of one field that fit on the page."""

    blocks: list[Block]
    omitted: int  # There was no room for this many blocks before these.


def show_all(groups: Sequence[Sequence[Any]]) -> list[Shown]:
    """Show each group of values. They share a page, and a group passes on the room that it does not need."""
    shown, room = [], PAGE_CHARACTERS
    for number, values in enumerate(groups):
        # Half of what is left, or a fair share: the first value is most often the conversation.
        budget = _Budget(share := max(room // 2, room // (len(groups) - number), PREVIEW_CHARACTERS))
        shown.append(budget.last_of([each for value in values for each in _split(value)]))
        room -= share - budget.left
    return shown


def last_message(values: Iterable[Any]) -> Block | None:
    """Show the start of the last message, in the first of these values that is a conversation."""
    for value in values:
        if isinstance(value, list) and value and as_message(value[-1]):
            return _Budget(PREVIEW_CHARACTERS).last_of(value[-1:]).blocks[0]
    return None


def _split(value: Any) -> list[Any]:
    """Split a conversation into its messages, and leave any other value whole."""
    is_conversation = isinstance(value, list) and any(map(as_message, value))
    return value if is_conversation else [value]


class _Budget:
    def __init__(self, characters: int) -> None:
        self.left = characters
        self._block_left = 0
        self._cut = False

    def last_of(self, values: list[Any]) -> Shown:
        blocks = []
        for value in reversed(values):
            if self.left <= 0:
                break
            self._block_left = room = min(self.left, BLOCK_CHARACTERS)
            self._cut = False
            blocks.append(self._block(value))
            self.left -= room - self._block_left + _BLOCK_COST
        return Shown(blocks[::-1], len(values) - len(blocks))

    def _block(self, value: Any) -> Block:
        if message := as_message(value):
            return self._message(message)
        is_short = isinstance(value, str) and len(value) < WIDTH  # It is quoted, so that '3' is not 3.
        return Block(literal(value) if is_short else self._text(value), cut=self._cut)

    def _message(self, message: Message) -> Block:
        fields, name = message.fields, message.fields.get("name")
        content = f"the message with the ID {message.id}" if message.role == "remove" else fields["content"]
        return Block(
            role=_escaped(message.role[:40]),
            name=_escaped(name[:100]) if isinstance(name, str) else "",
            invalid_calls=self._calls(fields.get("invalid_tool_calls")),
            calls=self._calls(fields.get("tool_calls")),
            text="\n".join(map(self._text, self._within(_content(content)))),
            is_error=fields.get("status") == "error",
            artifact=None if fields.get("artifact") is None else self._text(fields["artifact"]),
            cut=self._cut,
        )

    def _calls(self, calls: Any) -> list[str]:
        return [self._call(each) for each in self._within(calls if isinstance(calls, list) else [])]

    def _call(self, call: Any) -> str:
        match call:
            case {"name": str(name), "args": dict(arguments)}:
                return self._text(Instance(name[:100], arguments))
            case {"name": name, "args": str(unparsed), "error": error}:
                return self._text(f"{name}({unparsed})" + (f"\n{error}" if error else ""))
        return self._text(call)

    def _text(self, value: Any) -> str:
        if isinstance(value, str):
            return _escaped(self._start(value))
        lines = lines_of(Text(), self._part(value), WIDTH, "", longest=BLOCK_CHARACTERS + 1)
        return "\n".join(line.plain for line in lines)

    def _start(self, text: str) -> str:
        most = max(self._block_left, WIDTH)
        self._cut |= len(text) > most
        self._block_left -= min(len(text), most)
        return text if len(text) <= most else f"{text[:most]}…"

    def _within(self, members: Any) -> Iterator[Any]:
        for member in members:
            if self._block_left <= 0:
                self._cut = True
                return
            self._block_left -= _MEMBER_COST
            yield member

    def _part(self, value: Any) -> Any:
        """Return as much of the value as there is room for."""
        match value:
            case str():
                return self._start(value)
            case Instance():
                return Instance(value.type[-200:], self._part(value.value))
            case dict():
                pairs = self._within(value.items())
                kept = {
                    self._part(key) if isinstance(key, str) else key: self._part(each) for key, each in pairs
                }
                return kept if len(kept) == len(value) else kept | {"…": _rest(value, kept)}
            case list() | tuple():
                members = [self._part(each) for each in self._within(value)]
                return members if len(members) == len(value) else [*members, _rest(value, members)]
        return value


def _content(content: Any) -> list[Any]:
    """Return a message's content as a list, in which each block of text is a plain string."""
    blocks = content if isinstance(content, list) else [content]
    return [
        each["text"] if isinstance(each, dict) and each.get("type") == "text" and "text" in each else each
        for each in blocks
    ]


def _escaped(text: str) -> str:
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def _rest(whole: Any, part: Any) -> Opaque:
    return Opaque(f"{len(whole) - len(part):,} more")

"""Decoded values as text for a page: messages as a conversation, and a bounded part of anything large."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from ..inspection.inert import Instance, Opaque
from ..inspection.values import LONGEST_TEXT, lines_of

WIDTH = 80
PAGE_CHARACTERS = 1_500_000  # of each part of a page
BLOCK_CHARACTERS = 100_000
PREVIEW_CHARACTERS = 400

# What a block and a member of a value cost a page, apart from their text.
_BLOCK_COST = 200
_MEMBER_COST = 40


@dataclass(frozen=True)
class Block:
    text: str
    role: str = ""  # of a message
    name: str = ""
    calls: Sequence[str] = ()  # of tools
    cut: bool = False


@dataclass(frozen=True)
class Shown:
    blocks: list[Block]
    omitted: int  # how many blocks before these there was no room for


def show_all(groups: Sequence[Sequence[Any]]) -> list[Shown]:
    """Each group of values. They share a page, and a group passes on the room that it does not need."""
    shown, room = [], PAGE_CHARACTERS
    for number, values in enumerate(groups):
        # Half of what is left, or a fair share: the first value is most often the conversation.
        budget = _Budget(share := max(room // 2, room // (len(groups) - number), LONGEST_TEXT))
        shown.append(budget.last_of([each for value in values for each in _split(value)]))
        room -= share - budget.left
    return shown


def last_message(values: Iterable[Any]) -> Block | None:
    """The start of the last message, in the first of these values that is a conversation."""
    for value in values:
        if isinstance(value, list) and value and _message(value[-1]):
            return _Budget(PREVIEW_CHARACTERS).last_of(value[-1:]).blocks[0]
    return None


def _split(value: Any) -> list[Any]:
    """A conversation into its messages."""
    is_conversation = isinstance(value, list) and any(_message(each) for each in value)
    return value if is_conversation else [value]


def _message(value: Any) -> tuple[str, dict[Any, Any]] | None:
    match value:
        case Instance(value={"content": _, "type": str(role)}) if "messages" in value.type.split("."):
            return role, value.value
        case {"role": str(role), "content": _} if value.keys() <= {"role", "content", "name", "id"}:
            return role, value
    return None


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
        if (message := _message(value)) is None:
            is_short = isinstance(value, str) and len(value) < WIDTH  # quoted, so that '3' is not 3
            return Block(repr(value) if is_short else self._text(value), cut=self._cut)
        role, fields = message
        text = "\n".join(map(self._text, self._within(_content(fields["content"]))))
        calls = fields.get("tool_calls")
        called = [self._call(each) for each in self._within(calls if isinstance(calls, list) else [])]
        name = fields.get("name")
        return Block(text, role[:40], name[:100] if isinstance(name, str) else "", called, self._cut)

    def _call(self, call: Any) -> str:
        match call:
            case {"name": str(name), "args": dict(arguments)}:
                return self._text(Instance(name[:100], arguments))
        return self._text(call)

    def _text(self, value: Any) -> str:
        if isinstance(value, str):
            return self._start(value, max(self._block_left, 0))
        return "\n".join(line.plain for line in lines_of(Text(), self._part(value), WIDTH, ""))

    def _start(self, text: str, most: int) -> str:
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
        """As much of the value as there is room for."""
        match value:
            case str():
                return self._start(value, LONGEST_TEXT - 1)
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
    """A message's text, or its blocks, of which those that are text are given as such."""
    blocks = content if isinstance(content, list) else [content]
    return [
        each["text"] if isinstance(each, dict) and each.get("type") == "text" and "text" in each else each
        for each in blocks
    ]


def _rest(whole: Any, part: Any) -> Opaque:
    return Opaque(f"{len(whole) - len(part):,} more")

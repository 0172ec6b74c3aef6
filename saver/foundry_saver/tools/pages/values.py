"""Turns values into text for a page: messages as a conversation, and the start of anything large."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..inspection.messages import Message, as_message
from ..inspection.printing import LONGEST_TEXT, Printer
from ..inspection.sections import Field, Section
from ..inspection.text import paragraphs
from ..inspection.values import Instance

WIDTH = 80
MOST_FIELDS = 2000
SECTION_CHARACTERS = 1_500_000
VALUE_CHARACTERS = 100_000
PREVIEW_CHARACTERS = 400
MARKUP_CHARACTERS = 100  # The page spends about this much around each piece.

# A message's heading, or a piece of its own, shows these. All its other fields are under "details".
_IN_HEADING = ("type", "role", "name", "id", "tool_call_id")
_IN_PIECES = ("content", "tool_calls", "invalid_tool_calls", "artifact")


class Piece(NamedTuple):
    """A piece is a value, or one thing that a message carries, as text."""

    label: str
    text: str
    is_prose: bool


@dataclass
class Block:
    """A block is one value or, if it has a role, one message."""

    role: str = ""
    name: str = ""
    ids: str = ""
    is_error: bool = False
    pieces: list[Piece] = field(default_factory=list)
    is_cut: bool = False

    @property
    def size(self) -> int:
        """About how many characters it adds to a page."""
        return sum(len(piece.text) + MARKUP_CHARACTERS for piece in self.pieces) + MARKUP_CHARACTERS


class ShownField(NamedTuple):
    """The last blocks of a field. There was no room for the `omitted` ones before them."""

    field: Field
    blocks: list[Block]
    omitted: int


def fit_to_page(section: Section) -> list[ShownField]:
    """Show a section's first fields. Each passes on the room that it does not need."""
    shown, room = [], SECTION_CHARACTERS
    fields = section.fields[:MOST_FIELDS]
    for number, own in enumerate(fields):
        # The first field is most often the conversation, so each may have half of what is left.
        share = room if number == len(fields) - 1 else room // 2
        shown.append(_last_blocks(own, max(share, PREVIEW_CHARACTERS)))
        room -= sum(block.size for block in shown[-1].blocks)
    return shown


def block_of(value: Any, room: int) -> Block:
    """Show as much of a value, or of a message, as there is room for."""
    message = as_message(value)
    block = _heading(message) if message else Block()
    # A short string is quoted, so that '3' is not taken for 3.
    is_quoted = isinstance(value, str) and len(value) < WIDTH and "\n" not in value
    for label, content in _contents(message) if message else [("", value)]:
        if room <= 0:
            block.is_cut = True
            break
        is_prose = isinstance(content, str) and not is_quoted
        text, is_cut = (_prose if is_prose else _code)(content, min(room, VALUE_CHARACTERS))
        block.pieces.append(Piece(label, text, is_prose))
        block.is_cut |= is_cut
        room -= len(text) + MARKUP_CHARACTERS
    return block


def _last_blocks(own: Field, room: int) -> ShownField:
    values: list[Any] = []
    for value in own.values:
        is_conversation = isinstance(value, list) and any(map(as_message, value))
        values += value if is_conversation else [value]
    blocks = []
    for value in reversed(values):
        if room <= 0:
            break
        blocks.append(block_of(value, room))
        room -= blocks[-1].size
    return ShownField(own, blocks[::-1], len(values) - len(blocks))


def _prose(text: str, most: int) -> tuple[str, bool]:
    is_cut = len(text) > most
    return paragraphs(text[:most]) + ("…" if is_cut else ""), is_cut


def _code(value: Any, most: int) -> tuple[str, bool]:
    # Long strings are cut first, so that an image does not hide what comes after it.
    for longest in (most, min(most, LONGEST_TEXT)):
        printer = Printer(WIDTH, longest, room=most, keeps_lines=True)
        text = printer.print(value)
        if len(text) <= most and printer.room >= 0:
            return text, printer.has_cut
    return f"{text[:most]}…", True


def _heading(message: Message) -> Block:
    fields = message.fields
    ids = ", ".join(f"{name}: {fields[name]}" for name in ("id", "tool_call_id") if fields.get(name))
    role, name = message.role[:40], str(fields.get("name") or "")[:100]
    return Block(paragraphs(role), paragraphs(name), paragraphs(ids[:300]), message.is_error)


def _contents(message: Message) -> Iterator[tuple[str, Any]]:
    """Yield all that a message carries, each with its label."""
    fields = message.fields
    if message.role == "remove":
        yield "", f"the message with the ID {message.id}"
    details = {
        name: value for name, value in fields.items() if value and name not in _IN_HEADING + _IN_PIECES
    }
    if details.get("status") in ("success", "error"):
        del details["status"]
    for number, content in enumerate(_as_list(fields["content"])):
        match content:
            case {"type": "text", "text": str(text), **others}:
                yield "", text
                if any(others.values()):  # Such as citations.
                    details[f"content[{number}]"] = others
            case _:
                yield "", content
    match fields:
        case {"additional_kwargs": {"refusal": str(refusal)}}:
            yield "refusal", refusal
    for call in _as_list(fields.get("tool_calls")):
        yield "→", _as_call(call)
    for call in _as_list(fields.get("invalid_tool_calls")):
        yield "invalid tool call", _as_call(call)
    if fields.get("artifact") is not None:
        yield "artifact", fields["artifact"]
    if details:
        yield "details", details


def _as_list(value: Any) -> Sequence[Any]:
    if isinstance(value, list):
        return value
    return [] if value in (None, "") else [value]


def _as_call(call: Any) -> Any:
    match call:
        case {"name": str(name), "args": dict(arguments)}:
            return Instance(name, arguments)
        case {"name": name, "args": str(unparsed), "error": error}:
            return f"{name}({unparsed})\n{error or ''}"
    return call

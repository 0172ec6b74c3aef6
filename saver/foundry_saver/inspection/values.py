"""Writes decoded values as JSON, and as text that looks like Python."""

import dataclasses
import math
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from .inert import Instance, Opaque
from .text import literal, plain

LONGEST_TEXT = 2000
LONGEST_BYTES = 32
INDENT = "  "


def iso_time(unix_seconds: int | None) -> str | None:
    """Write a time in ISO 8601, in UTC."""
    return None if unix_seconds is None else datetime.fromtimestamp(unix_seconds, UTC).isoformat()


def jsonable(value: Any) -> Any:
    """Turn a value into JSON's types. What JSON lacks becomes an object with "$type" or "$opaque"."""
    match value:
        case Instance():
            return {"$type": value.type, "value": jsonable(value.value)}
        case Opaque():
            return {"$opaque": value.reason}
        case bytes():
            return {"$type": "bytes", "value": b64encode(value).decode()}
        case float() if not math.isfinite(value):
            return {"$type": "float", "value": str(value)}
        case dict() if all(isinstance(key, str) for key in value):
            return {key: jsonable(each) for key, each in value.items()}
        case dict():
            return {"$type": "dict", "value": jsonable(list(value.items()))}
        case list() | tuple():
            return list(map(jsonable, value))
    return jsonable(vars(value)) if dataclasses.is_dataclass(value) else value


def lines_of(
    label: Text, value: Any, width: int, indent: str = INDENT, longest: int = LONGEST_TEXT
) -> list[Text]:
    """Write a value on one line if it fits, or else a member to a line. Strings are cut at `longest`."""
    opening, members, closing = _parts(value, longest)
    start = Text.assemble(indent, label)
    line = _one_line(value, width - start.cell_len if members else math.inf, longest)
    if line is not None:
        return [start + line]
    inner = (line for name, each in members for line in lines_of(name, each, width, indent + INDENT, longest))
    return [start + opening, *inner, Text(indent + closing)]


def _one_line(value: Any, room: float, longest: int) -> Text | None:
    if isinstance(value, str) and min(len(value), longest) > 2 * room:  # A long one is slow to escape.
        return None
    line, members, closing = _parts(value, longest)
    for number, (name, member) in enumerate(members):
        line.append_text(Text.assemble(", " if number else "", name))
        if (shown := _one_line(member, room - line.cell_len, longest)) is None:
            return None
        line.append_text(shown)
    line.append(closing)
    return line if line.cell_len <= room else None


def _parts(value: Any, longest: int) -> tuple[Text, list[tuple[Text, Any]], str]:
    """Split a value into its opening, its labelled members and its closing."""
    match value:
        case Instance():
            opening = plain(value.type.rpartition(".")[2], "magenta") + "("
            return Text.assemble(opening), _arguments(value), ")"
        case dict():
            return Text("{"), [(_key(key), each) for key, each in value.items()], "}"
        case list() | tuple():
            return Text("["), [(Text(), each) for each in value], "]"
    return Text.assemble(_scalar(value, longest)), [], ""


def _key(key: Any) -> Text:
    return Text.assemble(_one_line(key, math.inf, LONGEST_TEXT) or "", ": ")


def _arguments(instance: Instance) -> list[tuple[Text, Any]]:
    if isinstance(instance.value, dict):
        fields = instance.value
        if instance.type.startswith("langchain_core.messages."):  # Its empty fields would hide the rest.
            fields = {name: each for name, each in fields.items() if name == "content" or each}
            fields.pop("type", None)
        return [(plain(f"{name}=", "dim"), each) for name, each in fields.items()]
    return [
        (Text(), each) for each in (instance.value if isinstance(instance.value, list) else [instance.value])
    ]


def _scalar(value: Any, longest: int) -> Text:
    match value:
        case Opaque():
            return plain(f"<{value.reason}>", "yellow")
        case str() if len(value) > longest:
            rest = plain(f" and {len(value) - longest:,} more characters", "dim")
            return Text.assemble(_scalar(value[:longest], longest), rest)
        case bytes() if len(value) > LONGEST_BYTES:
            return plain(f"<{len(value):,} bytes>", "yellow")
    return plain(literal(value), "green" if isinstance(value, str | bytes) else "cyan")

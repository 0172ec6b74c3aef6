"""Prints decoded values as Python would, on Rich's pretty printer, with control characters escaped."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from rich.pretty import pretty_repr

from foundry_emulator import printable

from .text import literal, paragraphs
from .values import Instance, Opaque

T = TypeVar("T")

LONGEST_TEXT = 2000
LONGEST_BYTES = 32


@dataclass
class Printer:
    """Prints one value, of any size. Afterwards, `has_cut` tells whether some of it was left out."""

    width: int
    longest: int = LONGEST_TEXT  # A string is cut at this length.
    room: int = sys.maxsize  # Members are left out once their text is sure to be longer than this.
    keeps_lines: bool = False  # In a terminal, a stored line could pass for one of ours.
    has_cut: bool = False

    def print(self, value: Any) -> str:
        """Return the value on one line if it fits, and otherwise with a member on each."""
        return pretty_repr(self._for_rich(value), max_width=self.width, indent_size=2)

    def _for_rich(self, value: Any) -> Any:
        match value:
            case Instance():
                return self._call(value)
            case dict():
                return {self._key(key): self._for_rich(value[key]) for key in self._within_room(value)}
            case list() | tuple():
                return [self._for_rich(member) for member in self._within_room(value)]
        text = self._scalar(value)
        self.room -= len(text) + 1
        return _Verbatim(text)

    def _within_room(self, members: Iterable[T]) -> Iterator[T]:
        for member in members:
            if self.room < 0:
                self.has_cut = True
                return
            self.room -= 1
            yield member

    def _key(self, key: Any) -> "_Verbatim":
        return _Verbatim(pretty_repr(self._for_rich(key), max_width=sys.maxsize))

    def _call(self, instance: Instance) -> "_Call":
        call = _class_named(printable(instance.type.rpartition(".")[2][:200]))
        fields = instance.value
        if not isinstance(fields, dict):
            return call(self._for_rich(fields if isinstance(fields, list) else [fields]))
        if instance.type.startswith("langchain_core.messages."):  # Its empty fields would hide the rest.
            fields = {name: field for name, field in fields.items() if field or name == "content"}
            fields.pop("type", None)
        names = self._within_room(fields)
        return call([(printable(str(name)), self._for_rich(fields[name])) for name in names])

    def _scalar(self, value: Any) -> str:
        match value:
            case Opaque():
                return f"<{printable(value.reason)}>"
            case bytes() if len(value) > LONGEST_BYTES:
                return f"<{len(value):,} bytes>"
            case str() if len(value) > self.longest:
                self.has_cut = True
                rest = len(value) - self.longest
                return f"{self._scalar(value[: self.longest])} and {rest:,} more characters"
            case str() if self.keeps_lines and "\n" in value.strip():
                return f'"""\n{paragraphs(value)}"""'
        return literal(value)


@dataclass(eq=False)
class _Verbatim:
    text: str

    def __repr__(self) -> str:
        return self.text


class _Call:
    def __init__(self, arguments: list[Any]) -> None:
        self._arguments = arguments

    def __rich_repr__(self) -> Iterator[Any]:
        yield from self._arguments


@lru_cache
def _class_named(name: str) -> type[_Call]:
    """Rich names a call after its object's class."""
    return type(name, (_Call,), {})

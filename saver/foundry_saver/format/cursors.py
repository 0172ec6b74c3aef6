"""One item hands the page cursors of a namespace to a new process. They are only ever a guess."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import names, tags
from .entries import Kind
from .items import Item

MAX_CURSORS = 1024
MAX_CURSOR_LENGTH = 512


def key(ns: str) -> str:
    """Return the item's key. `ns` is as in `Entry.ns`."""
    return names.checkpoint_key(ns, names.CURSORS)


def lay_out(ns: str, cursors: Iterable[tuple[str, str]]) -> Item:
    """Return the item that holds these cursors."""
    value = {"cursors": [list(cursor) for cursor in cursors][:MAX_CURSORS]}
    return Item(key(ns), value, tags.of_item(Kind.CURSORS, ns, names.CURSORS))


def parse(value: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the cursors in the item's value, without any that could not be sent."""
    cursors = []
    for pair in listed[:MAX_CURSORS] if isinstance(listed := value.get("cursors"), list) else ():
        match pair:
            case [str(after), str(item)] if 0 < len(after) <= MAX_CURSOR_LENGTH and after.isprintable():
                cursors.append((after, item))
    return cursors

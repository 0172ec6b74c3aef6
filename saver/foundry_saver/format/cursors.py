"""One item hands the page cursors of a namespace's checkpoints to a new process. The client fills it."""

from . import names, tags
from .entries import Kind


def key(ns: str) -> str:
    """Return the item's key. `ns` is as in `Entry.ns`."""
    return names.checkpoint_key(ns, names.CURSORS)


def tags_of(ns: str) -> tags.Tags:
    """Return the item's tags."""
    return tags.of_item(Kind.CURSORS, ns, names.CURSORS)

"""A long job reports to whoever is waiting for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A job calls `begin` with its number of items, and `advance` as each is done."""

    begin: Callable[[int], object] = lambda total: None
    advance: Callable[[], object] = lambda: None


UNWATCHED = Progress()

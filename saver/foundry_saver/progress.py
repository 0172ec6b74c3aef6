"""How a long job reports to whoever is waiting for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Told how many items a job has, and then of each as it is done."""

    begin: Callable[[int], object] = lambda total: None
    advance: Callable[[], object] = lambda: None


UNWATCHED = Progress()

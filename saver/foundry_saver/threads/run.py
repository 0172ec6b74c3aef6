"""A run's first read leaves one object in its config, and LangGraph hands that back with every later call."""

from dataclasses import dataclass

from ..client.caller import Caller


@dataclass(eq=False)
class Run:
    """All that one run must know."""

    caller: Caller
    thread_id: str

    def __deepcopy__(self, memo: object) -> "Run":
        return self

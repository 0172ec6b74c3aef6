"""Names tasks, writes and points. LangGraph's ids differ from run to run, and these names do not."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...errors import ConfigurationError

Side = Literal["before", "after"]
Recovery = Literal["resume", "restart"]

NO_CRASH = "no crash"
_RESTARTING = ", then restarting the turn"
_POINT = re.compile(rf"turn (?P<turn>\d+), (?P<side>before|after) storing (?P<what>.+?)({_RESTARTING})?")


class Moment(NamedTuple):
    """A place in the run of one graph. The tasks of a step share one, and its checkpoint has the next."""

    step: int
    is_checkpoint: bool


# What a graph stores before its first task. Each comes before every step, whatever their numbers are.
OPENING = {
    "the answer": Moment(-1, False),
    "the update": Moment(-1, False),
    "the input": Moment(-1, True),
    "the result of `__start__`": Moment(0, False),
}
BEFORE_ALL = Moment(-3, False)  # LangGraph's own steps begin at -2.

# A position sorts a turn's writes for the report. It has a part for each level of nesting: the number of the
# subgraph's call, the moment, and a name that breaks ties.
Position = tuple[tuple[int, Moment, str], ...]


class Graph(NamedTuple):
    """One call of a graph: the outermost, or the subgraph that `caller` runs as its call number `call`."""

    caller: "Task | None"
    call: int

    @property
    def suffix(self) -> str:
        """The words that end the name of all that happens in it, such as " in `payment`"."""
        if self.caller is None:
            return ""
        number = f" (subgraph {self.call + 1})" if self.call else ""
        return f" in {self.caller.label}{number}"

    def position(self, moment: Moment, name: str = "") -> Position:
        """Return what sorts a moment of this graph among all the writes of its turn."""
        outer = self.caller.position if self.caller else ()
        return (*outer, (self.call, moment, name))


@dataclass(frozen=True, eq=False)
class Task:
    """One of LangGraph's tasks. `parent` runs its graph or, in the functional API, has called it."""

    node: str
    label: str  # As in "`charge` (step 3) in `payment`".
    graph: Graph
    moment: Moment
    position: Position
    parent: "Task | None"

    @property
    def end(self) -> Position:
        """The position that follows everything inside the task."""
        return (*self.position, (sys.maxsize, self.moment, ""))


class Write(NamedTuple):
    """A write at which a process may die. `task` is the one whose result, pause or memory it holds."""

    what: str
    graph: Graph
    moment: Moment
    position: Position
    task: Task | None = None
    interrupt_ids: Sequence[str] = ()


class Point(NamedTuple):
    """Where a process dies, and how the next one goes on."""

    turn: int
    side: Side
    what: str
    recovery: Recovery

    def __str__(self) -> str:
        ending = _RESTARTING if self.recovery == "restart" else ""
        return f"turn {self.turn}, {self.side} storing {self.what}{ending}"


def parse_point(text: str) -> Point | None:
    """Read the `point` of an earlier run. That of the undisturbed run gives None."""
    if text == NO_CRASH:
        return None
    parts: Any = _POINT.fullmatch(text)
    if parts is None:
        raise ConfigurationError(f"only must be the point of an earlier run, and not {text!r}.")
    recovery: Recovery = "restart" if text.endswith(_RESTARTING) else "resume"
    return Point(int(parts["turn"]), parts["side"], parts["what"], recovery)


def moment_of(what: str, graph: Graph) -> Moment | None:
    """Return the moment of the write with this name, if it is this graph's own and no task's."""
    if not what.endswith(graph.suffix):
        return None
    name = what.removesuffix(graph.suffix)
    checkpoint = re.fullmatch(r"the checkpoint of step (-?\d+)", name)
    return Moment(int(checkpoint[1]), True) if checkpoint else OPENING.get(name)

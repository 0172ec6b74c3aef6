"""Decides what a crash loses, with no regard to which thread is quicker.

LangGraph runs tasks side by side, and stores their results in the background, so its writes have no fixed
order. But they do have fixed causes. A crash therefore cuts the run at one write, as if that one hung until
the process was killed: what depends on it is lost, and what runs beside it goes as far as it can and is
stored. Nothing waits for anything.

- A graph is *cut* at a moment. Its later writes are lost, and with `durability="sync"` its later tasks do not
  start. With the other durabilities LangGraph runs ahead of its writes, so they do.
- The tasks around the cut cannot store a result, so each graph around it is cut as well.
- A task is *dead* if its own code waits at the cut: for its subgraph, or for a memory to be stored.

A write may reach the saver after one that depends on it. So a cut is found by the point's name, as soon as
its graph or its task begins, and not when its write arrives.
"""

from langgraph.types import Durability

from .points import BEFORE_ALL, Graph, Moment, Point, Task, Write, moment_of

ENDINGS = ("result", "pause", "error")


class Crash:
    """Decides for one turn. With no `point`, nothing is lost."""

    def __init__(self, point: Point | None, durability: Durability) -> None:
        self.was_reached = False
        self.lost_work = False  # The turn would have done more, had the process lived.
        self.dead: set[Task] = set()
        self._what = point.what if point else ""
        self._keeps_its_write = point is not None and point.side == "after"
        self._durability = durability
        self._cuts: dict[Graph, Moment] = {}
        self._unfinished: set[Task] = set()

    def lets_start(self, task: Task) -> bool:
        """Tell whether a task may run."""
        if self._what in (f"the {ending} of {task.label}" for ending in ENDINGS):
            self._cut(task.graph, task.moment, around=task.parent)
        if self._is_past_the_cut(task.graph, task.moment) and self._durability == "sync":
            self.lost_work = True
            return False
        return True

    def lets_store(self, write: Write) -> bool:
        """Tell whether one of LangGraph's writes reaches storage."""
        is_lost = self._is_past_the_cut(write.graph, write.moment) or write.task in self._unfinished
        if write.what == self._what:
            self.was_reached = True
            is_lost = not self._keeps_its_write
        if is_lost:
            self.lost_work = True
        return not is_lost

    def kills_at(self, memory: Write, *, is_stored: bool) -> bool:
        """Tell whether the task that writes a memory is dead, just before that write or just after it."""
        assert memory.task
        if memory.what == self._what and is_stored == self._keeps_its_write:
            self.was_reached = True
            self._kill(memory.task)
        return memory.task in self.dead

    def _is_past_the_cut(self, graph: Graph, moment: Moment) -> bool:
        named = moment_of(self._what, graph)
        if named:
            self._cut(graph, named, around=graph.caller)
        if graph in self._cuts:
            return moment > self._cuts[graph]
        caller = graph.caller
        # With "exit", a subgraph stores its writes before the graph around it, whose cut spares them.
        if caller is None or self._durability == "exit":
            return False
        return self._is_past_the_cut(caller.graph, caller.moment)

    def _cut(self, graph: Graph, moment: Moment, *, around: Task | None) -> None:
        self._cuts[graph] = moment
        if around is None:
            return
        if around is graph.caller:
            self._kill(around)
        else:  # It has called a task of the functional API, and does not wait for the result to be stored.
            self._leave_unfinished(around)

    def _kill(self, task: Task) -> None:
        self.lost_work = True
        self.dead.add(task)
        self._leave_unfinished(task)

    def _leave_unfinished(self, task: Task) -> None:
        self._unfinished.add(task)
        # A graph that stores only at its exit never gets there.
        never_exits = self._durability == "exit" and task in self.dead
        self._cut(task.graph, BEFORE_ALL if never_exits else task.moment, around=task.parent)

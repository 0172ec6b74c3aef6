"""A saver knows a task only by an id, which differs from run to run. LangChain's callbacks tell the rest."""

import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import START

from ..format.langgraph import PUSH
from .order import WriteOrder

# A position sorts what happens in a turn the same way in every run. It has a part for each level of nesting:
# the number of the subgraph's call, the step, 0 for a task or 1 for the step's checkpoint, and a name.
SortKey = tuple[tuple[int, int, int, str], ...]


class Died(BaseException):
    """This ends a simulated process. It is no `Exception`, so that no retry or handler goes on after it."""


@dataclass(frozen=True, eq=False)
class ObservedTask:
    """This is one of LangGraph's tasks, as its callbacks describe it."""

    id: str
    node: str
    label: str  # This names it within its turn, as in "`charge` (step 3) in `payment`".
    ns: str  # Its result is stored in this checkpoint namespace.
    step: int
    position: SortKey
    parent: "ObservedTask | None"

    @property
    def end(self) -> SortKey:
        """This position follows everything that happens inside the task."""
        return (*self.position, (sys.maxsize, 0, 0, ""))


class TaskObserver(BaseCallbackHandler):
    """This follows the tasks of one call of a graph."""

    run_inline = raise_error = True

    def __init__(self, order: WriteOrder) -> None:
        self.by_id: dict[str, ObservedTask] = {}
        self.finished: list[ObservedTask] = []
        self.halted = False  # Once this is set, a task that starts raises `Died`.
        self._order = order
        self._lock = threading.Lock()
        self._running: dict[UUID, ObservedTask] = {}  # These are by the id of their outermost LangChain run.
        self._first_steps: dict[tuple[str, str], int] = {}

    def of(self, config: Mapping[str, Any]) -> ObservedTask | None:
        """Return the task inside which this config is in use, if any."""
        return self.by_id.get(_split((config.get("metadata") or {}).get("langgraph_checkpoint_ns", ""))[1])

    def current(self) -> ObservedTask | None:
        """Return the task whose code is running, if any."""
        return self.of(ensure_config())

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, metadata: dict[str, Any] | None = None, **_: Any
    ) -> None:
        if not metadata or "langgraph_checkpoint_ns" not in metadata:
            return
        ns, task_id = _split(metadata["langgraph_checkpoint_ns"])
        with self._lock:
            if self.by_id.get(task_id) in self._running.values():
                return  # This is a runnable inside the task.
            if self.halted:
                raise Died
            # The task's own config is not in place yet, so the one in place is that of the task around it.
            self._running[run_id] = self.by_id[task_id] = self._new_task(
                task_id, ns, metadata, self.current()
            )
            self._order.expect(task_id)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        with self._lock:
            if (task := self._running.pop(run_id, None)) and task.node != START:
                self.finished.append(task)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        with self._lock:
            task = self._running.pop(run_id, None)
        if task is None or (isinstance(error, GraphInterrupt) and error.args[0]):
            return  # A task that pauses has a write to come.
        if isinstance(error, ParentCommand):  # A node that returns a command for its parent ends this way.
            self.finished.append(task)
        self._order.settle(task.id)

    def _new_task(
        self, task_id: str, ns: str, metadata: Mapping[str, Any], parent: ObservedTask | None
    ) -> ObservedTask:
        node, step, path = (metadata[f"langgraph_{name}"] for name in ("node", "step", "path"))
        within = inside(parent, ns)
        details = [] if self._first_steps.setdefault((within, node), step) == step else [f"step {step}"]
        if path[0] == PUSH:
            is_send = isinstance(path[1], int)
            details.append(f"Send {path[1] + 1}" if is_send else f"call {path[2] + 1}")
        label = f"`{node}` ({', '.join(details)})" if details else f"`{node}`"
        name = " ".join(f"{part:010}" if type(part) is int else str(part) for part in path)
        return ObservedTask(
            task_id, node, label + within, ns, step, position(parent, ns, step, 0, name), parent
        )


def position(parent: ObservedTask | None, ns: str, step: int, phase: int, name: str) -> SortKey:
    """Return the position of a task or a checkpoint, within the task that called its graph."""
    return (*(parent.position if parent else ()), (_call_number(ns), step, phase, name))


def inside(parent: ObservedTask | None, ns: str) -> str:
    """Return the words that say in which task something happens."""
    if parent is None:
        return ""
    return f" in {parent.label}" + (f" (subgraph {number + 1})" if (number := _call_number(ns)) else "")


def _call_number(ns: str) -> int:
    """LangGraph adds "|1" to the namespace of a task's second subgraph, "|2" to the third's, and so on."""
    last = ns.rpartition("|")[2]
    return int(last) if last.isdecimal() else 0


def _split(task_ns: str) -> tuple[str, str]:
    """Split "outer:id|node:id" into the namespace of the task's graph, and the task's id."""
    ns, _, own = task_ns.rpartition("|")
    return ns, own.rpartition(":")[2]

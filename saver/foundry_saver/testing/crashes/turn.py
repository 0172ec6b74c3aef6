"""Watches one turn of a graph through LangChain's callbacks, names its writes, and stops it at its crash."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import START

from ...format.langgraph import PULL, PUSH
from .crash import Crash
from .points import BEFORE_ALL, OPENING, Graph, Moment, Task, Write


class Died(BaseException):
    """Ends a dead task's code. It is no `Exception`, so that no retry or handler goes on after it."""


class WatchedTurn(BaseCallbackHandler):
    """`writes` holds what the turn has stored, by name, and `finished` the tasks that ran to their end.

    To LangGraph, a task that is stopped looks paused. An error would cancel the tasks beside it, wherever
    they happened to be.
    """

    run_inline = raise_error = True

    def __init__(self, crash: Crash) -> None:
        self.crash = crash
        self.writes: dict[str, Write] = {}
        self.finished: list[Task] = []
        self._tasks: dict[str, Task] = {}  # By LangGraph's id.
        self._runs: dict[UUID, Task] = {}  # By LangChain's id, for each runnable of a task.
        self._outermost_runs: dict[Task, UUID] = {}
        self._first_steps: dict[tuple[Task | None, Graph, str], int] = {}

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, metadata: dict[str, Any] | None = None, **_: Any
    ) -> None:
        if not metadata or metadata.get("langgraph_node", START) == START:
            return
        namespace, task_id = _split(metadata["langgraph_checkpoint_ns"])
        if task_id not in self._tasks:
            self._tasks[task_id] = self._new_task(namespace, metadata)
        task = self._tasks[task_id]
        if task not in self._outermost_runs:
            if not self.crash.lets_start(task):
                raise GraphInterrupt
            self._outermost_runs[task] = run_id
        self._runs[run_id] = task

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id, is_finished=True)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        # A node that returns a command for its parent ends with this error.
        self._end(run_id, is_finished=isinstance(error, ParentCommand))

    def stores(self, write: Write) -> bool:
        """Tell whether a write of LangGraph's is to be stored, and note it if so."""
        is_stored = self.crash.lets_store(write)
        if is_stored:
            self.writes[write.what] = write
        return is_stored

    def checkpoint(self, config: RunnableConfig, metadata: CheckpointMetadata) -> Write:
        """Name a call of `put`."""
        if metadata.get("source") == "input":
            return self._own_write(config, "the input", OPENING["the input"])
        return self._own_write(
            config, f"the checkpoint of step {metadata['step']}", Moment(metadata["step"], True)
        )

    def result(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Write:
        """Name a call of `put_writes`."""
        values = dict(writes)
        task = self._tasks.get(task_id)
        if task is None:
            if task_path == f"~{PULL}, {START}":
                name = f"the result of `{START}`"
            else:
                name = "the answer" if RESUME in values else "the update"
            return self._own_write(config, name, OPENING[name])
        ending = "result"
        if INTERRUPT in values:
            ending = "pause"
        elif ERROR in values:
            ending = "error"
        interrupt_ids = [interrupt.id for interrupt in values.get(INTERRUPT, ())]
        return Write(f"the {ending} of {task.label}", task.graph, task.moment, task.end, task, interrupt_ids)

    def memory(self) -> Write | None:
        """Name the next change to an item of a `FoundryStore`, or return None if no task is running."""
        # A thread that a node started has no config. It is taken for the task that began last.
        task = self._task_of(ensure_config()) or next(reversed(list(self._outermost_runs)), None)
        if task is None:
            return None
        for number in itertools.count(1):
            what = f"a memory in {task.label}" + (f" ({number})" if number > 1 else "")
            if what not in self.writes:
                break
        position = Graph(task, 0).position(BEFORE_ALL, f"{number:010}")
        return Write(what, task.graph, task.moment, position, task)

    def _end(self, run_id: UUID, *, is_finished: bool) -> None:
        task = self._runs.pop(run_id, None)
        if task is None:
            return
        is_outermost = self._outermost_runs.get(task) == run_id
        if is_outermost:
            del self._outermost_runs[task]
        if task in self.crash.dead:
            raise GraphInterrupt if is_outermost else Died
        if is_outermost and is_finished:
            self.finished.append(task)

    def _new_task(self, namespace: str, metadata: Mapping[str, Any]) -> Task:
        node, step, path = metadata["langgraph_node"], metadata["langgraph_step"], metadata["langgraph_path"]
        # The task's own config is not in place yet, so the one in place is that of the task around it.
        parent = self._task_of(ensure_config())
        graph = around = Graph(parent, _call_number(namespace))
        details = []
        if self._first_steps.setdefault((parent, graph, node), step) != step:
            details.append(f"step {step}")
        if path[0] == PUSH and isinstance(path[1], int):
            details.append(f"Send {path[1] + 1}")
        elif path[0] == PUSH and parent and path[-1] is True:  # A task of the functional API.
            details.append(f"call {path[2] + 1}")
            graph, around = parent.graph, Graph(parent, 0)
        label = f"`{node}` ({', '.join(details)})" if details else f"`{node}`"
        moment = Moment(step, False)
        sortable_path = " ".join(f"{part:010}" if type(part) is int else str(part) for part in path)
        return Task(
            node, label + around.suffix, graph, moment, around.position(moment, sortable_path), parent
        )

    def _own_write(self, config: RunnableConfig, name: str, moment: Moment) -> Write:
        namespace = config["configurable"].get("checkpoint_ns", "")
        graph = Graph(self._task_of(config) if namespace else None, _call_number(namespace))
        return Write(name + graph.suffix, graph, moment, graph.position(moment))

    def _task_of(self, config: RunnableConfig) -> Task | None:
        """Return the task inside which this config is in use."""
        metadata = config.get("metadata") or {}
        _, task_id = _split(metadata.get("langgraph_checkpoint_ns", ""))
        return self._tasks.get(task_id)


def _call_number(namespace: str) -> int:
    """LangGraph adds "|1" to the namespace of a task's second subgraph, "|2" to the third's, and so on."""
    last = namespace.rpartition("|")[2]
    return int(last) if last.isdecimal() else 0


def _split(task_namespace: str) -> tuple[str, str]:
    """Split "outer:id|node:id" into the namespace of the task's graph, and the task's id."""
    namespace, _, own = task_namespace.rpartition("|")
    return namespace, own.rpartition(":")[2]


# LangChain warns of whatever a callback raises, even when it is raised on purpose.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: WatchedTurn.__name__ not in (record.args or ())
)

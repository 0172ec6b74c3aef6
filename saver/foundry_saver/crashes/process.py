"""A simulated process names each of its writes, and dies at the one that it was told to.

LangGraph does not wait for every write: it stores a task's result in the background, and with
`durability="async"` a checkpoint too. The process takes the worst case, in which its last write is slow. So
it goes on as far as LangGraph allows without that write, and stores nothing more.
"""

import asyncio
import itertools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Durability

from ..format.langgraph import PULL
from ..format.tasks import NULL_TASK_ID
from .order import COMMAND, WriteOrder
from .tasks import Died, ObservedTask, SortKey, TaskObserver, inside, position

Side = Literal["before", "after"]

EARLIEST_STEP = -3  # LangGraph's own steps begin at -2.


class ObservedWrite(NamedTuple):
    """This is a write that a process may die at. Its name is the same in every run."""

    turn: int
    position: SortKey
    what: str
    settles: Sequence[str] = ()  # These are its keys in the turn's `WriteOrder`.
    is_awaited: bool = False  # The code of a node waits for it.
    is_step: bool = False  # It is a checkpoint of the outermost graph.
    interrupt_ids: Sequence[str] = ()  # A pause has these.

    def point(self, side: Side) -> str:
        """Name the moment just before or just after it."""
        return f"turn {self.turn}, {side} storing {self.what}"


class Refused(Exception):
    """The store refused a request, as it does when a condition fails, so nothing was written."""


class Process:
    """This is one process of a run. It dies at the point `crash`, if that is given."""

    def __init__(self, crash: str | None, durability: Durability) -> None:
        self.is_dead = False
        self.lost_work = False  # It would have gone on, had it not died.
        self.stored: list[ObservedWrite] = []
        self._crash = crash
        self._durability = durability
        self._lock = threading.Lock()
        self.begin(0, None)

    def begin(self, turn: int, given: Any) -> None:
        """Begin a turn with this input."""
        self.turn = turn
        self.order = WriteOrder(given, self._durability)
        self.tasks = TaskObserver(self.order)
        self._taken: set[str] = set()
        self._steps: dict[str, int] = {}  # These are by checkpoint id.
        self._inputs: set[str] = set()  # These are the ids of the checkpoints that hold an input.

    def has_read(self, checkpoint_id: str, metadata: CheckpointMetadata) -> None:
        """Note that a checkpoint is already stored, so that no write waits for it."""
        self._steps[checkpoint_id] = metadata.get("step", 0)
        self.order.settle(checkpoint_id)

    def before_checkpoint(self, config: RunnableConfig, metadata: CheckpointMetadata) -> list[str]:
        """Return the keys of the writes that come before a checkpoint."""
        if self._durability == "exit":  # The results of its tasks are then never stored.
            return []
        ns, parent_id = _ns(config), config["configurable"].get("checkpoint_id")
        place = position(self._around(config), ns, metadata.get("step", 0), 1, "")
        keys = [task.id for task in self._tasks_before(ns, place)] + self._before_subgraph(config)
        # LangGraph runs `__start__` without callbacks, so that task is known only by its checkpoint.
        return [COMMAND, *keys, *([f"on {parent_id}"] if parent_id in self._inputs else [])]

    def before_result(self, config: RunnableConfig, task_id: str) -> list[str]:
        """Return the keys of the writes that come before a task's result."""
        if task_id == NULL_TASK_ID:
            return []
        keys = [config["configurable"]["checkpoint_id"], *self._before_subgraph(config)]
        if task := self.tasks.by_id.get(task_id):
            keys += self._earlier_in_step(task)
        # At its exit, a subgraph stores its writes before the graph around it does.
        return keys if self._durability == "exit" and _ns(config) else [COMMAND, *keys]

    def checkpoint(
        self, config: RunnableConfig, checkpoint_id: str, metadata: CheckpointMetadata
    ) -> ObservedWrite:
        """Describe a call of `put`."""
        ns, around = _ns(config), self._around(config)
        step = self._steps[checkpoint_id] = metadata.get("step", 0)
        what = f"the checkpoint of step {step}"
        if metadata.get("source") == "input":
            what = "the input"
            self._inputs.add(checkpoint_id)
        settles = [checkpoint_id] if ns else [checkpoint_id, COMMAND]
        place = position(around, ns, step, 1, "")
        return ObservedWrite(self.turn, place, what + inside(around, ns), settles, bool(ns), not ns)

    def result(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> ObservedWrite:
        """Describe a call of `put_writes`."""
        channels, checkpoint_id = [channel for channel, _ in writes], config["configurable"]["checkpoint_id"]
        settles = [COMMAND] if task_id == NULL_TASK_ID else [task_id, f"on {checkpoint_id}"]
        if task := self.tasks.by_id.get(task_id):
            kind = "pause" if INTERRUPT in channels else "error" if ERROR in channels else "result"
            ids = [each.id for channel, value in writes if channel == INTERRUPT for each in value]
            return ObservedWrite(
                self.turn, task.end, f"the {kind} of {task.label}", settles, interrupt_ids=ids
            )
        if node := task_path.partition(f"{PULL}, ")[2]:
            what = f"the result of `{node}`"
        elif RESUME in channels:
            what = "the answer"
        else:
            what = f"the write to {', '.join(f'`{channel}`' for channel in dict.fromkeys(channels))}"
        ns, around = _ns(config), self._around(config)
        place = position(around, ns, self._steps.get(checkpoint_id, EARLIEST_STEP) + 1, 0, "")
        return ObservedWrite(self.turn, place, what + inside(around, ns), settles)

    def memory(self) -> ObservedWrite:
        """Describe a change to an item of a `FoundryStore`."""
        task = self.tasks.current()
        place = position(task, "", EARLIEST_STEP, 0, "")
        return ObservedWrite(self.turn, place, "a memory" + inside(task, ""), is_awaited=True)

    @contextmanager
    def storing(self, write: ObservedWrite) -> Iterator[None]:
        """Wrap the storing of a write. This raises `Died` in its place, or after it, when that is due."""
        with self._lock:
            numbered = (f"{write.what} ({number})" for number in itertools.count(2))
            what = next(each for each in itertools.chain([write.what], numbered) if each not in self._taken)
            self._taken.add(what)
        write = write._replace(what=what)
        try:
            self.is_dead |= write.point("before") == self._crash
            self.require_alive()
            yield
            self.stored.append(write)
            if write.point("after") == self._crash:
                self._die_after(write)
        except Refused:
            self._taken.remove(what)
        except (Exception, asyncio.CancelledError):
            self.require_alive()  # The write was on its way when another one ended the process.
            raise
        finally:
            self.order.settle(*write.settles)
            if self.is_dead:
                self.order.end()

    def require_alive(self) -> None:
        """Raise `Died` if the process is dead."""
        if self.is_dead:
            self.lost_work = True
            raise Died

    @contextmanager
    def silent_when_dead(self) -> Iterator[None]:
        """Drop what the saver and LangGraph's threads would log of the failures that follow the death."""

        def is_alive(record: logging.LogRecord) -> bool:
            return not self.is_dead

        with ExitStack() as filters:
            for logger in map(logging.getLogger, ("foundry_saver", "concurrent.futures", "asyncio")):
                logger.addFilter(is_alive)
                filters.callback(logger.removeFilter, is_alive)
            yield

    @contextmanager
    def hiding_death(self, write: ObservedWrite) -> Iterator[None]:
        """Hide the failure of a checkpoint that LangGraph does not wait for, and would see only by chance."""
        try:
            yield
        except Died:
            if not (write.is_step and self._durability == "async"):
                raise

    def _die_after(self, write: ObservedWrite) -> None:
        self.is_dead = True
        if write.is_awaited:
            self.require_alive()
        # LangGraph is left to find out whether the turn is over, but may start no further step.
        self.tasks.halted = write.is_step and self._durability != "async"

    def _around(self, config: RunnableConfig) -> ObservedTask | None:
        """Return the task that called the subgraph which this config belongs to."""
        return self.tasks.of(config) if _ns(config) else None

    def _before_subgraph(self, config: RunnableConfig) -> list[str]:
        """Return the tasks whose results come before anything in the subgraph that this config belongs to."""
        keys, task = [], self._around(config)
        while task and self._durability != "exit":
            keys += self._earlier_in_step(task)
            task = task.parent
        return keys

    def _earlier_in_step(self, task: ObservedTask) -> list[str]:
        return [each.id for each in self._tasks_before(task.ns, task.end) if each.step == task.step]

    def _tasks_before(self, ns: str, place: SortKey) -> list[ObservedTask]:
        return [task for task in list(self.tasks.by_id.values()) if task.ns == ns and task.end < place]


def _ns(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns", ""))

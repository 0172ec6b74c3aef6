"""Tells what became of a checkpoint's tasks: which have finished or failed, and which wait for an answer.

A task has one slot each for its last interrupt, its last error and its answers, and LangGraph clears none.
So a stored interrupt may have been answered long ago, and a stored error overcome. Which came last is told
by the answers where they can tell, and otherwise by the store's times.

An interrupt in a subgraph is stored on every calling task too, but its answer only on the task that asked.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.constants import START

from ..errors import DamagedThreadError
from ..format import names, tasks
from ..format.entries import CheckpointRef, Entry
from ..format.langgraph import ERROR_SOURCE_NODE, interrupt_id
from ..format.records import CheckpointRecord, WriteRecord
from ..progress import UNWATCHED
from ..threads import Listing, fetch_listed
from .contents import Contents, for_each, is_interrupt
from .inert import Instance, Opaque

# Writes that are sent together, as a renewal sends them, may be stored this far apart and in any order.
SAME_TIME_SECONDS = 1


@dataclass(frozen=True)
class Question:
    """A question is one interrupt. It is `closed` if the thread went on, and no answer is stored."""

    value: Any
    id: str | None
    status: Literal["open", "answered", "abandoned", "closed"]
    answer: Any = None
    earlier_answers: list[Any] = field(default_factory=list)  # Their questions are no longer stored.


@dataclass(frozen=True)
class TaskOutcome:
    """A task keeps its `error` after a later attempt has got past it, but is then no longer `failed`."""

    task_id: str
    node: str | None
    finished: bool
    failed: bool
    error: Any
    interrupts: list[Question]


def statuses_of(own: Sequence[TaskOutcome]) -> list[str]:
    """Say why these tasks have stopped. Tasks that run side by side may stop for different reasons."""
    asked = {question.status for task in own for question in task.interrupts}
    holds = {
        "failed": any(task.failed for task in own),
        "paused": "open" in asked,
        "abandoned": "abandoned" in asked,
    }
    return [status for status in holds if holds[status]]


@dataclass
class _Slots:
    """These are the stored writes of one task. `values` and `times` have its special writes, by channel."""

    checkpoint: Entry
    task_id: str
    ns: str = ""
    node: str | None = None
    finished: bool = False
    values: dict[str, Any] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)

    @property
    def depth(self) -> tuple[int, str, bool]:
        """This sorts a subgraph's task, or a call of a `@task` function, after the task that called it."""
        return len(self.ns.split("|")) if self.ns else 0, self.checkpoint.checkpoint_id, self.node is None

    @property
    def interrupts(self) -> list[tuple[Any, str | None]]:
        return list(map(_value_and_id, self._listed(INTERRUPT)))

    @property
    def answers(self) -> list[Any]:
        return self._listed(RESUME)

    def _listed(self, channel: str) -> list[Any]:
        value = self.values.get(channel, [])
        return list(value) if isinstance(value, list | tuple) else [value]

    def is_after(self, channel: str, time: int) -> bool:
        return channel in self.times and self.times[channel] > time + SAME_TIME_SECONDS

    def is_before(self, channel: str, time: int) -> bool:
        return channel in self.times and self.times[channel] < time - SAME_TIME_SECONDS


class TaskReader:
    """Read the tasks of a listing's checkpoints.

    The listing needs the writes on those checkpoints and, for an interrupt, those on their subgraphs' too.
    """

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._writes: defaultdict[CheckpointRef, list[Entry]] = defaultdict(list)
        for write in listing.writes:
            self._writes[write.ref].append(write)
        self._roots = listing.namespaces.get("", [])[::-1]
        self._checkpoint_of_task = {each.slot[0]: each.ref for each in listing.writes if is_interrupt(each)}
        # A checkpoint of the published saver has no tag for its parent, which is most likely the one before.
        self._continued = {
            (entry.ns, older.checkpoint_id if entry.parent_id is None else entry.parent_id)
            for own in listing.namespaces.values()
            for entry, older in pairwise(own)
            if entry.source == "loop"
        }
        asking = set(self._checkpoint_of_task.values())
        # The checkpoints that hold an interrupt are grouped by the outermost graph's checkpoint.
        self._asking: defaultdict[CheckpointRef | None, list[Entry]] = defaultdict(list)
        for entry in listing.checkpoints:
            if entry.ref in asking:
                self._asking[self._root_of(entry)].append(entry)

    def is_current(self, checkpoint: Entry) -> bool:
        """Tell whether a run that names no checkpoint would go on from this one."""
        latest = self._listing.latest
        is_in_latest_step = "" not in latest or self._root_of(checkpoint) == latest[""].ref
        return is_in_latest_step and checkpoint.ref == latest[checkpoint.ns].ref

    async def progress(self, checkpoint: Entry, contents: Contents) -> tuple[list[str], list[str] | None]:
        """Return a checkpoint's statuses and next nodes, and read no write that could not change them."""
        own = [] if checkpoint.ref in self._continued else await self.tasks(checkpoint)
        return statuses_of(own), self.next_nodes(checkpoint, contents, own)

    def next_nodes(
        self, checkpoint: Entry, contents: Contents, own: Sequence[TaskOutcome]
    ) -> list[str] | None:
        """As in `get_state`, the current checkpoint leaves out the nodes that have already finished."""
        nodes = contents.next_nodes
        if nodes == [START]:  # An `@entrypoint` reads the input itself, and only its task's path names it.
            nodes = [task.node for task in own if task.node] or nodes
        for task in own if self.is_current(checkpoint) else ():
            if nodes and task.finished and task.node in nodes:
                nodes.remove(task.node)
        return nodes

    async def tasks(self, checkpoint: Entry) -> list[TaskOutcome]:
        """Return the tasks that have stored something on this checkpoint."""
        own = await self._read(checkpoint)
        step = list(own)
        if any(INTERRUPT in slots.values for slots in own):
            for other in self._asking[self._root_of(checkpoint)]:
                with suppress(DamagedThreadError):  # Another checkpoint's damage should not hide this one.
                    step += await self._read(other) if other.ref != checkpoint.ref else ()
        # The task that asked is the deepest with the interrupt's ID. Encryption leaves only the namespaces.
        step.sort(key=lambda slots: slots.depth)
        askers = {
            key: slots
            for slots in step
            for _, id_ in slots.interrupts
            for key in ([id_] if id_ else _callers(slots.ns))
        }
        given = self._unread_answer(step)
        found = [self._task(slots, askers, given) for slots in own if slots.task_id != tasks.NULL_TASK_ID]
        # The interrupt of a `@task` function is shown once, with the node that called it.
        of_nodes = {question.id for task in found if task.node for question in task.interrupts}
        return [
            task
            if task.node
            else replace(task, interrupts=[q for q in task.interrupts if q.id not in of_nodes])
            for task in found
        ]

    def _task(self, slots: _Slots, askers: dict[str, _Slots], given: _Slots | None) -> TaskOutcome:
        is_over = slots.finished or slots.checkpoint.ref in self._continued
        questions = []
        for value, id_ in slots.interrupts:
            question = self._question(askers.get(id_ or slots.task_id, slots), value, id_)
            if question.status in ("open", "abandoned"):
                if is_over:
                    question = replace(question, status="closed")
                elif given:
                    question = replace(question, status="answered", answer=given.values[RESUME])
            questions.append(question)
        failed = ERROR in slots.values and not is_over
        if any(question.status in ("open", "abandoned") for question in questions):
            failed &= slots.is_after(ERROR, slots.times[INTERRUPT])
        elif given and questions:
            failed &= not slots.is_before(ERROR, given.times[RESUME])
        return TaskOutcome(
            slots.task_id, slots.node, slots.finished, failed, slots.values.get(ERROR), questions
        )

    def _question(self, asker: _Slots, value: Any, id_: str | None) -> Question:
        answers = asker.answers
        if _is_answered(asker, id_):
            return Question(value, id_, "answered", answers[-1], answers[:-1])
        if asker.finished or asker.checkpoint.ref in self._continued:
            return Question(value, id_, "closed", None, answers)
        return Question(
            value, id_, "open" if self.is_current(asker.checkpoint) else "abandoned", None, answers
        )

    def _unread_answer(self, step: list[_Slots]) -> _Slots | None:
        """Find the caller's `Command(resume=...)`, if no task has stored what it made of that answer."""
        asking = [slots for slots in step if INTERRUPT in slots.values]
        for given in step:
            if given.task_id != tasks.NULL_TASK_ID or RESUME not in given.values:
                continue
            time = given.times[RESUME]
            if any(slots.is_after(INTERRUPT, time) for slots in asking):
                continue
            is_last = all(slots.is_before(channel, time) for slots in asking for channel in slots.times)
            if is_last or not any(self._may_have_read(slots, given) for slots in asking):
                return given
        return None

    def _may_have_read(self, slots: _Slots, given: _Slots) -> bool:
        if slots.answers:
            last = slots.answers[-1]
            return isinstance(last, Opaque) or repr(last) == repr(given.values[RESUME])
        # With durability="exit", a subgraph stores no answer to an interrupt that it went on from.
        return slots.checkpoint.ref != given.checkpoint.ref and slots.checkpoint.ref in self._continued

    def _root_of(self, checkpoint: Entry) -> CheckpointRef | None:
        """Find the checkpoint outside subgraphs during whose step this one was stored."""
        if not checkpoint.ns:
            return checkpoint.ref
        calling_task = _callers(checkpoint.ns)[0]
        earlier = bisect_left(self._roots, checkpoint.checkpoint_id, key=lambda root: root.checkpoint_id)
        return self._checkpoint_of_task.get(calling_task) or (
            self._roots[earlier - 1].ref if earlier else None
        )

    async def _read(self, checkpoint: Entry) -> list[_Slots]:
        """Fetch each task's special writes, and one of its results, which names its node."""
        thread, writes = self._listing.thread, tasks.visible(self._writes[checkpoint.ref])
        special = [each for each in writes if each.slot[1] < 0]
        results = {
            each.slot[0]: each for each in writes if each.slot[1] >= 0 and each.channel != ERROR_SOURCE_NODE
        }
        wanted = sorted([*special, *results.values()], key=lambda entry: entry.slot)
        if not wanted or not (record := await fetch_listed(thread, checkpoint, CheckpointRecord)):
            return []
        contents = Contents.of(thread, record)
        records = await for_each(wanted, lambda entry: fetch_listed(thread, entry, WriteRecord), UNWATCHED)
        found: dict[str, _Slots] = {}
        for entry, write in zip(wanted, records, strict=True):
            if write is None or write.task_id == names.ROLLUP:
                continue
            slots = found.setdefault(write.task_id, _Slots(checkpoint, write.task_id, record.checkpoint_ns))
            slots.node = slots.node or contents.node_at(write.task_path)
            if write.index < 0:
                slots.values[write.channel] = thread.serializer.load(write.value)
                slots.times[write.channel] = entry.updated_at
            elif write.channel != ERROR_SOURCE_NODE:
                slots.finished = True
        return list(found.values())


def _callers(ns: str) -> list[str]:
    """Return the IDs of the calling tasks that a subgraph's namespace names, outermost first."""
    return [part.partition(":")[2] for part in ns.split("|")]


def _is_answered(asker: _Slots, id_: str | None) -> bool:
    """Tell whether the task's last answer is to this interrupt, and not to one before it."""
    answered = len(asker.answers)
    if not answered or id_ == interrupt_id(asker.ns, asker.node or "", asker.task_id, answered):
        return False
    asked_at = asker.times[INTERRUPT]
    failed_since = ERROR in asker.values and not asker.is_before(ERROR, asked_at)
    return asker.finished or failed_since or asker.is_after(RESUME, asked_at)


def _value_and_id(interrupt: Any) -> tuple[Any, str | None]:
    match interrupt:
        case Instance(value={"value": value, "id": str(id_)}):
            return value, id_
    return interrupt, None

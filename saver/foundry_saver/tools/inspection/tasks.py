"""Tells what became of a checkpoint's tasks: which have finished or failed, and which wait for an answer.

A task has one slot each for its last interrupt, its last error and its answers, and LangGraph clears none.
So a stored interrupt may have been answered long ago, and a stored error overcome. The slots do not always
tell which came last, and the store's times cannot: they are whole seconds, and a renewal changes them.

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
from langgraph.constants import END, START

from ...errors import DamagedThreadError
from ...format import channels, names, tasks
from ...format.entries import CheckpointRef, Entry
from ...format.langgraph import ERROR_SOURCE_NODE, interrupt_id
from ...format.records import CheckpointRecord, WriteRecord
from ...progress import UNWATCHED
from ...threads import Listing, fetch_listed
from .contents import Contents, for_each, is_call, is_interrupt
from .values import Instance, Opaque

NO_STATE = (
    "A subgraph asked this question, and none of its state is stored here. Unless it is a remote graph, an "
    "answer finds no state, and starts it again from its beginning."
)


@dataclass(frozen=True)
class Question:
    """A question is one interrupt. With `durability="exit"`, LangGraph stores no answer once it goes on."""

    value: Any
    id: str | None
    status: Literal["open", "answered", "abandoned"]
    answer: Any = None
    has_answer: bool = False
    finds_no_state: bool = False  # A subgraph asked it, and none of that subgraph's state is stored.
    earlier_answers: list[Any] = field(default_factory=list)  # Their questions are no longer stored.


@dataclass(frozen=True)
class TaskOutcome:
    """A task keeps its `error` whatever follows. It has `failed` if that is known to be its last word."""

    task_id: str
    node: str | None
    finished: bool
    failed: bool
    error: Any
    interrupts: list[Question]
    has_gone_on: bool  # The thread went on from its checkpoint, so the error was overcome.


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
    """The stored writes of one task. `values` has its special writes, by channel."""

    checkpoint: Entry
    task_id: str
    ns: str
    node: str | None = None
    is_call: bool = False  # It is a call of a `@task` function.
    finished: bool = False
    values: dict[str, Any] = field(default_factory=dict)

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

    def has_answered(self, question_id: str | None) -> bool:
        """Tell whether the task's last answer is to this question, and not to one before it."""
        count = len(self.answers)
        if not count or question_id == interrupt_id(self.ns, self.node or "", self.task_id, count):
            return False
        # An older LangGraph gives all of a task's questions one ID. A task that only asked again has no end.
        return self.finished or ERROR in self.values

    def _listed(self, channel: str) -> list[Any]:
        value = self.values.get(channel, [])
        return list(value) if isinstance(value, list | tuple) else [value]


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
        self._checkpoint_of_task = {
            write.slot[0]: write.ref for write in listing.writes if is_interrupt(write)
        }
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

    async def stopped_tasks(self, checkpoint: Entry) -> list[TaskOutcome]:
        """Return a checkpoint's tasks, unless they all simply ran and the thread went on."""
        has_asked = any(map(is_interrupt, self._writes[checkpoint.ref]))
        return await self.tasks(checkpoint) if has_asked or checkpoint.ref not in self._continued else []

    async def due_nodes(self, checkpoint: Entry, contents: Contents) -> list[str] | None:
        """Name the nodes of the step that follows a checkpoint, or return None if that cannot be told."""
        nodes = contents.next_nodes
        if nodes is not None and self.is_current(checkpoint):
            nodes += [node for node in await self._commanded_nodes(checkpoint) if node not in nodes]
        return nodes

    async def next_nodes(
        self, checkpoint: Entry, contents: Contents, own: Sequence[TaskOutcome]
    ) -> list[str] | None:
        """As in `get_state`, the current checkpoint leaves out the nodes that have already finished."""
        nodes = await self.due_nodes(checkpoint, contents)
        if nodes == [START]:  # An `@entrypoint` reads the input itself, and only its task's path names it.
            nodes = [task.node for task in own if task.node] or nodes
        for task in own if self.is_current(checkpoint) else ():
            if nodes and task.finished and task.node in nodes:
                nodes.remove(task.node)
        return nodes

    async def _commanded_nodes(self, checkpoint: Entry) -> list[str]:
        """Name the nodes that a caller's `Command(goto=...)` went to, which no checkpoint shows."""
        thread, writes = self._listing.thread, tasks.visible(self._writes[checkpoint.ref])
        of_caller = [entry for entry in writes if entry.slot[0] == tasks.NULL_TASK_ID]
        nodes = []
        for entry in of_caller:
            write = await fetch_listed(thread, entry, WriteRecord)
            if write and channels.is_trigger(write.channel):
                nodes += channels.triggered_by_write(write.channel, thread.serializer.load(write.value))
        return [node for node in nodes if node != END]

    async def tasks(self, checkpoint: Entry) -> list[TaskOutcome]:
        """Return the tasks that have stored something on this checkpoint."""
        own = await self._read(checkpoint)
        step = list(own)
        if any(INTERRUPT in slots.values for slots in own):
            for other in self._asking[self._root_of(checkpoint)]:
                with suppress(DamagedThreadError):  # Another checkpoint's damage should not hide this one.
                    step += await self._read(other) if other.ref != checkpoint.ref else ()
        step.sort(key=lambda slots: slots.depth)
        own = [slots for slots in own if slots.task_id != tasks.NULL_TASK_ID]
        # The interrupt of a `@task` function is shown once, with the node that called it.
        of_nodes = {question_id for slots in own if slots.node for _, question_id in slots.interrupts}
        askers, unread = _askers(step), self._unread_answer(step)
        outcomes = []
        for slots in own:
            questions = [
                self._question(
                    value, question_id, slots, askers.get(question_id or slots.task_id, slots), unread
                )
                for value, question_id in slots.interrupts
                if slots.node or question_id not in of_nodes
            ]
            outcomes.append(self._outcome(slots, questions, own))
        return outcomes

    def _outcome(self, slots: _Slots, questions: list[Question], siblings: list[_Slots]) -> TaskOutcome:
        has_gone_on = slots.checkpoint.ref in self._continued
        if slots.is_call:  # Its caller may have caught the error. If not, that has the error too.
            is_last_word = False
        elif slots.finished:
            # When a conditional edge raises, the node's result is stored with the error. A second attempt
            # that succeeds leaves the same two, but then only another task can have stopped the step.
            is_last_word = all(sibling.finished for sibling in siblings)
        else:
            is_last_word = all(question.status == "answered" for question in questions)
        failed = ERROR in slots.values and is_last_word and not has_gone_on
        error = slots.values.get(ERROR)
        return TaskOutcome(slots.task_id, slots.node, slots.finished, failed, error, questions, has_gone_on)

    def _question(
        self, value: Any, question_id: str | None, holder: _Slots, asker: _Slots, unread: _Slots | None
    ) -> Question:
        """`holder` is the task on which the question is stored, and `asker` the one that raised it."""
        answers = asker.answers
        if asker.has_answered(question_id):
            return Question(value, question_id, "answered", answers[-1], True, earlier_answers=answers[:-1])
        question = Question(value, question_id, "answered", earlier_answers=answers)
        # A subgraph that ends with durability="exit" stores nothing, so only its callers show that it did.
        root = self._root_of(asker.checkpoint)
        if self._has_got_past(asker) or self._has_got_past(holder) or root in self._continued:
            return question
        if unread:
            return replace(question, answer=unread.values[RESUME], has_answer=True)
        if not self.is_current(asker.checkpoint):
            return replace(question, status="abandoned")
        return replace(question, status="open", finds_no_state=self._lacks_subgraph(asker, question_id))

    def _lacks_subgraph(self, asker: _Slots, question_id: str | None) -> bool:
        """An interrupt's ID shows whether the deepest task that still holds it is the one that raised it."""
        if not (asker.node and question_id):
            return False
        own_ids = [
            interrupt_id(asker.ns, asker.node, asker.task_id, count) for count in (0, len(asker.answers))
        ]
        called = [ns.rpartition("|")[2] for ns in self._listing.latest]
        return question_id not in own_ids and not {asker.node, f"{asker.node}:{asker.task_id}"} & set(called)

    def _has_got_past(self, slots: _Slots) -> bool:
        return slots.finished or slots.checkpoint.ref in self._continued

    def _unread_answer(self, step: list[_Slots]) -> _Slots | None:
        """Find the caller's `Command(resume=...)`, if no task has stored what it made of that answer."""
        asking = [slots for slots in step if INTERRUPT in slots.values]
        for given in step:
            is_answer = given.task_id == tasks.NULL_TASK_ID and RESUME in given.values
            if is_answer and not any(self._may_have_read(slots, given) for slots in asking):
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
        preceding = self._roots[earlier - 1].ref if earlier else None
        return self._checkpoint_of_task.get(calling_task, preceding)

    async def _read(self, checkpoint: Entry) -> list[_Slots]:
        """Fetch each task's special writes, and one of its results, which names its node."""
        thread, writes = self._listing.thread, tasks.visible(self._writes[checkpoint.ref])
        special = [write for write in writes if write.slot[1] < 0]
        results = [write for write in writes if write.slot[1] >= 0 and write.channel != ERROR_SOURCE_NODE]
        one_of_each_task = {write.slot[0]: write for write in results}
        wanted = sorted([*special, *one_of_each_task.values()], key=lambda entry: entry.slot)
        record = await fetch_listed(thread, checkpoint, CheckpointRecord) if wanted else None
        if record is None:
            return []
        contents = Contents.of(thread, record)
        found: dict[str, _Slots] = {}
        fetched = await for_each(wanted, lambda entry: fetch_listed(thread, entry, WriteRecord), UNWATCHED)
        for write in fetched:
            if write is None or write.task_id == names.ROLLUP:
                continue
            slots = found.setdefault(write.task_id, _Slots(checkpoint, write.task_id, record.checkpoint_ns))
            slots.node = slots.node or contents.node_at(write.task_path)
            slots.is_call |= is_call(write.task_path)
            if write.index < 0:
                slots.values[write.channel] = thread.serializer.load(write.value)
            elif write.channel != ERROR_SOURCE_NODE:
                slots.finished = True
            if write.answers:  # A question holds its task's answers too, as an outage may cut theirs short.
                slots.values[RESUME] = max(slots.answers, thread.serializer.load(write.answers), key=_length)
        return list(found.values())


def _askers(step: list[_Slots]) -> dict[str, _Slots]:
    """Map each interrupt's ID to the deepest task that holds it. Encryption leaves only the callers' IDs."""
    askers: dict[str, _Slots] = {}
    for slots in step:
        for _, question_id in slots.interrupts:
            askers |= dict.fromkeys([question_id] if question_id else _callers(slots.ns), slots)
    return askers


def _length(answers: Any) -> int:
    return len(answers) if isinstance(answers, list) else 0


def _callers(ns: str) -> list[str]:
    """Return the IDs of the calling tasks that a subgraph's namespace names, outermost first."""
    return [part.partition(":")[2] for part in ns.split("|")]


def _value_and_id(interrupt: Any) -> tuple[Any, str | None]:
    match interrupt:
        case Instance(value={"value": value, "id": str(question_id)}):
            return value, question_id
        case Instance(value={"value": value}):  # An interrupt had no ID before LangGraph 0.6.
            return value, None
    return interrupt, None

"""Arranges a checkpoint as sections of labelled values, which `show` prints and the inspector draws."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from ...format.channels import is_trigger
from ...format.langgraph import DELTA_COUNTERS
from ...format.tasks import NULL_TASK_ID
from .diff import Change, Diff
from .state import DecodedWrite, State
from .tasks import NO_STATE, TaskOutcome
from .values import Opaque

MOST_SINGLE_CHANGES = 20  # More than this many to one list or dict would bury the other changes.

_LANGGRAPHS_METADATA = ("step", "source", "parents", DELTA_COUNTERS)

_NOTES = {
    "open": "It waits for an answer.",
    "answered": "The task got past it. LangGraph stored no answer, as with durability='exit'.",
    "abandoned": "The thread went on another way. Only a run that names this checkpoint can answer it.",
    "snapshot": "This DeltaChannel is stored whole here. Only its reducer could tell what changed.",
}


class Field(NamedTuple):
    """A field shows its values in order. `mark` is one word, such as the kind of a change."""

    label: str
    values: list[Any]
    mark: str = ""
    note: str = ""
    problem: str | None = None
    is_reduced: bool = False  # The value is a conversation that was worked out from a channel's writes.


class Section(NamedTuple):
    """A section with no fields is left out, unless it has an `empty` text to show in their place."""

    name: str
    title: str
    fields: list[Field]
    empty: str | None = None


def stops_of(state: State) -> list[Section]:
    """Return the interrupts and errors, which come first because they are what a reader looks for."""
    interrupts = [field for task in state.tasks for field in _interrupts(task)]
    errors = [_error(task) for task in state.tasks if task.error is not None]
    return [Section("interrupts", "Interrupts", interrupts), Section("errors", "Errors", errors)]


def changes_of(diff: Diff) -> Section:
    """Return the changes. Many of one kind to the members of one list or dict become a single field."""
    fields = []
    for (_, container), group in groupby(diff.changes, lambda change: (change.kind, change.path[:-1])):
        changes = list(group)
        if container and len(changes) > MOST_SINGLE_CHANGES:
            fields.append(_change(_together(changes), f"These are {len(changes):,} of its members."))
        else:
            fields += (_change(change, _NOTES.get(change.kind, "")) for change in changes)
    return Section("changes", "Changed from its parent", fields, diff.problem or "Nothing.")


def contents_of(state: State, *, reduce_messages: bool = True) -> list[Section]:
    """Return the state, the pending writes and the run's own metadata."""
    channels = [Field(name, [value]) for name, value in _named("state", state.values) if not is_trigger(name)]
    unreduced = []
    for name, channel in state.delta_channels.items():
        if reduce_messages and channel.messages is not None:
            note = "This is built from a DeltaChannel's writes, assuming the usual reducer of messages."
            channels.append(Field(name, [channel.messages], note=note, is_reduced=True))
        elif channel.has_stored_value and not channel.writes_since:
            channels.append(Field(name, [channel.stored_value]))
        elif channel.problem:
            unreduced.append(Field(name, [], problem=channel.problem))
        else:
            if channel.has_stored_value:
                unreduced.append(Field(name, [channel.stored_value], "stored value"))
            for number, write in enumerate(channel.writes_since, 1):
                unreduced.append(Field(name, [write], f"write {number}"))
    writers = {task.task_id: _name(task) for task in state.tasks} | {NULL_TASK_ID: "the caller"}
    writes = [
        Field(write.channel, [write.value], note=f"from {_writer(write, writers)}")
        for write in state.pending_writes
        if write.channel not in (INTERRUPT, RESUME, ERROR)
    ]
    metadata = [
        Field(name, [value])
        for name, value in _named("metadata", state.metadata)
        if name not in _LANGGRAPHS_METADATA
    ]
    return [
        Section("state", "State", channels, None if unreduced else "Empty."),
        Section("deltas", "Writes to DeltaChannels, from which their reducers build the state", unreduced),
        Section("writes", "Pending writes", writes, "None."),
        Section("metadata", "Metadata", metadata),
    ]


def _change(change: Change, note: str) -> Field:
    values = {"removed": [change.before], "changed": [change.before, change.after]}
    return Field(change.label, values.get(change.kind, [change.after]), change.kind, note)


def _together(changes: list[Change]) -> Change:
    """Join changes to one container's members, as a slice if they are neighbors and otherwise by key."""
    kind, (*container, first) = changes[0].kind, changes[0].path
    keys = [change.path[-1] for change in changes]
    before, after = [change.before for change in changes], [change.after for change in changes]
    if isinstance(first, int) and keys == list(range(first, first + len(keys))):
        return Change(kind, (*container, slice(first, first + len(keys))), before, after)
    return Change(kind, tuple(container), *(dict(zip(keys, side, strict=True)) for side in (before, after)))


def _interrupts(task: TaskOutcome) -> Iterator[Field]:
    for question in task.interrupts:
        if question.earlier_answers:
            note = "LangGraph keeps only a task's last question."
            yield Field(_name(task), question.earlier_answers, "earlier answers", note)
        if question.has_answer:
            yield Field(_name(task), [question.value], question.status)
            yield Field("answer", [question.answer])
        else:
            note = NO_STATE if question.finds_no_state else _NOTES[question.status]
            yield Field(_name(task), [question.value], question.status, note)


def _error(task: TaskOutcome) -> Field:
    if task.has_gone_on:
        return Field(_name(task), [task.error], "earlier", "The thread has since gone on from here.")
    if not task.failed:
        other = "a result" if task.finished else "a question"
        note = f"The task has also stored {other}, and nothing tells which came last."
        return Field(_name(task), [task.error], "stored", note)
    note = "The node returned, and its conditional edge raised. A run goes on without following that edge."
    return Field(_name(task), [task.error], "failed", note if task.finished else "")


def _writer(write: DecodedWrite, names: dict[str, str]) -> str:
    return "update_state" if write.is_update else names.get(write.task_id, write.task_id)


def _named(label: str, values: dict[str, Any] | Opaque) -> list[tuple[str, Any]]:
    if isinstance(values, Opaque):
        return [(label, values)]
    return [(str(name), value) for name, value in values.items()]


def _name(task: TaskOutcome) -> str:
    return task.node or f"task {task.task_id}"

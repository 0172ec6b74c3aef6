"""A checkpoint's state, arranged as its page shows it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from ..format.channels import is_trigger
from ..format.tasks import NULL_TASK_ID
from ..inspection.diff import Diff
from ..inspection.inert import Instance, Opaque
from ..inspection.state import State, Write
from .values import Shown, show_all

MOST_FIELDS = 200


class Field(NamedTuple):
    label: str
    values: list[Any]
    note: str = ""
    kind: str = ""  # of a change
    problem: str | None = None


@dataclass(frozen=True)
class Section:
    fields: list[tuple[Field, Shown]]
    omitted: int


def sections_of(state: State, diff: Diff) -> dict[str, Section]:
    metadata = {"metadata": state.metadata} if isinstance(state.metadata, Opaque) else state.metadata
    writes = state.pending_writes
    fields = {
        "interrupts": _interrupts(state),
        "errors": (Field(_task(write), [write.value]) for write in writes if write.channel == ERROR),
        "changes": _changes(diff),
        "writes": (Field(write.channel, [write.value], f"from {_task(write)}") for write in writes),
        "state": _channels(state),
        "metadata": (Field(str(name), [value]) for name, value in metadata.items()),
    }
    return {name: _section(own) for name, own in fields.items()}


def _section(fields: Iterator[Field]) -> Section:
    kept = list(islice(fields, MOST_FIELDS))
    shown = show_all([field.values for field in kept])
    return Section(list(zip(kept, shown, strict=True)), omitted=sum(1 for _ in fields))


def _interrupts(state: State) -> Iterator[Field]:
    for write in state.pending_writes:
        if write.channel == INTERRUPT:
            raised = write.value if isinstance(write.value, list | tuple) else [write.value]
            yield Field(_task(write), list(map(_question, raised)))


def _question(interrupt: Any) -> Any:
    match interrupt:
        case Instance(value={"value": question}):
            return question
    return interrupt


def _changes(diff: Diff) -> Iterator[Field]:
    for change in diff.changes:
        values = {"removed": [change.before], "changed": [change.before, change.after]}
        yield Field(change.label, values.get(change.kind, [change.after]), kind=change.kind)


def _channels(state: State) -> Iterator[Field]:
    if isinstance(state.values, Opaque):
        yield Field("state", [state.values])
        return
    yield from (
        Field(str(name), [value]) for name, value in state.values.items() if not is_trigger(str(name))
    )
    for name, channel in state.delta_channels.items():
        stored = [channel.stored_value] if channel.has_stored_value else []
        parts = f"{'a stored value and ' if stored else ''}the writes ({len(channel.writes_since):,})"
        note = f"a DeltaChannel, which its reducer builds from {parts} shown here"
        yield Field(str(name), [*stored, *channel.writes_since], note, problem=channel.problem)


def _task(write: Write) -> str:
    if write.task_id == NULL_TASK_ID:
        return "the caller"
    pulled, _, node = write.task_path.partition("__pregel_pull, ")
    return node if node and pulled == "~" else f"task {write.task_id}"

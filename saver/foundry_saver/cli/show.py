"""`foundry-saver show`."""

from collections.abc import Iterator
from itertools import groupby

import typer
from rich.console import Console
from rich.text import Text

from ..errors import ConfigurationError
from ..format.channels import is_trigger
from ..format.tasks import NULL_TASK_ID
from ..inspection.diff import Change, diff_of
from ..inspection.inert import Opaque
from ..inspection.state import DeltaState, State, Write, state_of
from ..inspection.text import plain
from ..inspection.values import INDENT, iso_time, lines_of
from .options import Place, text
from .reports import print_json
from .session import opened
from .terminal import columns, count, local_time, progress_bar, say

LANGGRAPH_METADATA = ("step", "source", "parents", "counters_since_delta_snapshot")


def show(
    place: Place, thread_id: str, checkpoint: str | None, ns: str | None, diff: bool, as_json: bool
) -> None:
    with opened() as session:
        listing = session.listing(session.catalog(place), thread_id)
        with progress_bar("Reading"):
            state = session.run(state_of(listing, checkpoint, ns and text(ns)))
            compared = session.run(diff_of(listing, state)) if diff else None
        if compared and compared.problem:
            raise ConfigurationError(f"There is nothing to compare. {compared.problem}")
    thread, width = {"thread_id": listing.thread.address.thread_id}, Console().width
    if compared and as_json:
        origin = {"checkpoint_id": state.checkpoint_id, "ns": state.ns, "parent_id": state.parent_id}
        print_json(thread | origin | {"changes": compared.changes})
    elif compared:
        say(*_facts(state), *_changes(compared.changes, width))
    elif as_json:
        print_json(thread | vars(state) | {"stored_at": iso_time(state.stored_at)})
    else:
        say(*_facts(state), *_metadata(state, width), *_state(state, width), *_writes(state, width))
    raise typer.Exit(not diff and any(channel.problem for channel in state.delta_channels.values()))


def _facts(state: State) -> list[Text]:
    metadata = {} if isinstance(state.metadata, Opaque) else state.metadata
    facts = {
        "checkpoint": state.checkpoint_id,
        "namespace": state.ns or None,
        "parent": state.parent_id,
        "stored": local_time(state.stored_at),
        "step": metadata.get("step"),
        "source": metadata.get("source"),
        "next": ", ".join(state.next or ()) or None,
    }
    return columns([[plain(name, "dim"), plain(fact)] for name, fact in facts.items() if fact is not None])


def _changes(changes: list[Change], width: int) -> Iterator[Text]:
    yield from _heading("Changes")
    for change in changes:
        label = _label(change.label)
        if change.kind in ("removed", "changed"):
            yield from lines_of(Text.assemble(plain("- ", "red"), label), change.before, width)
        if change.kind != "removed":
            how = plain(f"({change.kind}) " if change.kind in ("written", "snapshot") else "", "dim")
            yield from lines_of(Text.assemble(plain("+ ", "green"), label, how), change.after, width)
    if not changes:
        yield plain(f"{INDENT}none", "dim")


def _metadata(state: State, width: int) -> Iterator[Text]:
    if isinstance(state.metadata, Opaque):
        return
    if own := {name: value for name, value in state.metadata.items() if name not in LANGGRAPH_METADATA}:
        yield from _heading("Metadata")
        for name, value in own.items():
            yield from lines_of(_label(name), value, width)


def _state(state: State, width: int) -> Iterator[Text]:
    yield from _heading("State")
    if isinstance(state.values, Opaque):
        yield from lines_of(Text(), state.values, width)
        return
    values = {name: value for name, value in state.values.items() if not is_trigger(str(name))}
    for name, value in values.items():
        yield from lines_of(_label(name), value, width)
    for name, channel in state.delta_channels.items():
        yield Text.assemble(
            INDENT, _label(name), plain("a DeltaChannel, which its reducer builds from", "dim")
        )
        yield from _delta(channel, width, 2 * INDENT)
    if not values and not state.delta_channels:
        yield plain(f"{INDENT}empty", "dim")


def _delta(channel: DeltaState, width: int, indent: str) -> Iterator[Text]:
    if channel.problem:
        yield plain(indent + channel.problem, "red")
        return
    if channel.has_stored_value:
        yield from lines_of(plain("the stored value ", "dim"), channel.stored_value, width, indent)
    else:
        yield plain(f"{indent}no stored value", "dim")
    yield plain(f"{indent}and {count(len(channel.writes_since), 'write')} since", "dim")
    for value in channel.writes_since:
        yield from lines_of(Text(), value, width, indent + INDENT)


def _writes(state: State, width: int) -> Iterator[Text]:
    yield from _heading("Pending writes")
    for _, own in groupby(state.pending_writes, lambda write: write.task_id):
        writes = list(own)
        yield _task(writes[0])
        for write in writes:
            yield from lines_of(_label(write.channel), write.value, width, 2 * INDENT)
    if not state.pending_writes:
        yield plain(f"{INDENT}none", "dim")


def _task(write: Write) -> Text:
    if write.task_id == NULL_TASK_ID:
        return Text.assemble(INDENT, plain("the caller", "cyan"))
    pulled, _, node = write.task_path.partition("__pregel_pull, ")
    name = plain(f"{node} ", "cyan") if node and pulled == "~" else ""
    return Text.assemble(INDENT, name, plain(f"task {write.task_id}", "dim"))


def _heading(title: str) -> list[Text]:
    return [Text(), plain(title, "bold underline")]


def _label(name: object) -> Text:
    return Text.assemble(plain(name, "bold"), ": ")

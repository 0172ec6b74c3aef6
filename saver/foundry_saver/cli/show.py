"""`foundry-saver show`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from ..client.caller import Caller
from ..format.channels import is_trigger
from ..format.tasks import NULL_TASK_ID
from ..inspection.inert import Opaque
from ..inspection.state import DeltaState, State, Write, state_of
from ..saver import DEFAULT_PREFIX
from .session import AsJson, CallId, Endpoint, Prefix, ThreadId, User, opened, text
from .terminal import columns, count, local_time, plain, progress_bar, say
from .values import INDENT, iso_time, lines_of, print_json

LANGGRAPH_METADATA = ("step", "source", "parents", "counters_since_delta_snapshot")


def show(
    thread_id: ThreadId,
    checkpoint: Annotated[
        str | None,
        typer.Argument(
            metavar="CHECKPOINT", help="An ID, or its start or end. By default the latest.", callback=text
        ),
    ] = None,
    ns: Annotated[str | None, typer.Option(metavar="NAMESPACE", help="A subgraph's checkpoint_ns.")] = None,
    endpoint: Endpoint = None,
    prefix: Prefix = DEFAULT_PREFIX,
    user: User = None,
    call_id: CallId = None,
    as_json: AsJson = False,
) -> None:
    """Print one checkpoint's state and pending writes."""
    with opened() as session:
        listing = session.listing(session.catalog(endpoint, prefix, Caller(call_id, user)), thread_id)
        with progress_bar("Reading"):
            state = session.run(state_of(listing, checkpoint, ns and text(ns)))
    if as_json:
        thread = {"thread_id": listing.thread.address.thread_id}
        print_json(thread | vars(state) | {"stored_at": iso_time(state.stored_at)})
    else:
        width = Console().width
        say(*_facts(state), *_metadata(state, width), *_state(state, width), *_writes(state, width))
    raise typer.Exit(any(channel.problem for channel in state.delta_channels.values()))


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

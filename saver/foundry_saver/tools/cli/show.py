"""`show` prints one checkpoint, or what it changed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.highlighter import ReprHighlighter
from rich.text import Text

from ...errors import ConfigurationError
from ..inspection.printing import Printer
from ..inspection.text import plain
from ..inspection.values import Opaque
from .options import AsJson, Location, ThreadId, argument, text
from .session import opened
from .terminal import INDENT, columns, local_time, print_json, say

if TYPE_CHECKING:
    from ..inspection.sections import Field, Section
    from ..inspection.state import State

SIGNS = {"removed": "-", "changed": "-+", "added": "+", "written": "+", "snapshot": "+"}


def show(
    thread_id: ThreadId,
    checkpoint: Annotated[
        str | None,
        argument(
            "CHECKPOINT", "An ID from any namespace, or enough of its start or end. By default the latest."
        ),
    ] = None,
    ns: Annotated[
        str | None, typer.Option(metavar="NAMESPACE", help="Look in the subgraph with this checkpoint_ns.")
    ] = None,
    diff: Annotated[
        bool,
        typer.Option("--diff", help="Print what it changed from its parent, in place of its state."),
    ] = False,
    *,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Print one checkpoint's state and pending writes.

    Example: foundry-saver show conv_7 --user bob --diff
    """
    from ..inspection.diff import diff_of
    from ..inspection.sections import changes_of, contents_of, stops_of
    from ..inspection.state import state_of
    from ..inspection.summaries import summary_of

    with opened(location, only_looks=True) as session:
        listing = session.find(thread_id)
        state = session.run("Reading", lambda _: state_of(listing, checkpoint, ns and text(ns)))
        compared = session.run("Comparing", lambda _: diff_of(listing, state)) if diff else None
        summary = session.run("Checking", lambda _: summary_of(listing))
    if compared and compared.problem:
        raise ConfigurationError(f"There is nothing to compare. {compared.problem}")
    thread_id = listing.thread.address.thread_id
    if compared and as_json:
        origin = {"checkpoint_id": state.checkpoint_id, "ns": state.ns, "parent_id": state.parent_id}
        print_json({"thread_id": thread_id, **origin, "tasks": state.tasks, "changes": compared.changes})
    elif as_json:
        print_json(state.as_json(thread_id))
    else:
        say(*_facts(thread_id, state))
        if summary.refusal:
            say(plain(f"The thread is {summary.status}. {summary.refusal}", "bold red"))
        for section in [*stops_of(state), *([changes_of(compared)] if compared else contents_of(state))]:
            say(*_section(section, Console().width))
    raise typer.Exit(not diff and any(channel.problem for channel in state.delta_channels.values()))


def _facts(thread_id: str, state: State) -> list[Text]:
    metadata = {} if isinstance(state.metadata, Opaque) else state.metadata
    facts = {
        "thread": thread_id,
        "checkpoint": state.checkpoint_id,
        "namespace": state.ns or None,
        "parent": state.parent_id,
        "stored": local_time(state.stored_at),
        "step": metadata.get("step"),
        "source": metadata.get("source"),
        "next": ", ".join(state.next or ()) or None,
    }
    return columns([[plain(name, "dim"), plain(fact)] for name, fact in facts.items() if fact is not None])


def _section(section: Section, width: int) -> Iterator[Text]:
    if section.fields or section.empty:
        yield from (Text(), plain(section.title, "bold underline"))
    for field in section.fields:
        yield from _field(field, width)
    if section.empty and not section.fields:
        yield plain(INDENT + section.empty, "dim")


def _field(field: Field, width: int) -> Iterator[Text]:
    signs = SIGNS.get(field.mark, "")
    mark = f"({field.mark}) " if field.mark not in ("", "added", "removed", "changed") else ""
    label = Text.assemble(plain(field.label, "bold"), ": ", plain(mark, "dim"))
    for sign, value in zip_longest(signs, field.values):
        start = plain(f"{sign} " if sign else "", "red" if sign == "-" else "green")
        start = Text.assemble(INDENT, start, label)
        printed = Printer(width - start.cell_len).print(value)
        yield start + ReprHighlighter()(printed.replace("\n", f"\n{INDENT}"))
    if field.problem:
        yield Text.assemble(INDENT, label, plain(field.problem, "red"))
    if field.note:
        yield plain(2 * INDENT + field.note + " --json gives the writes." * field.is_reduced, "dim")

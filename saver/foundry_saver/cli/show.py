"""`foundry-saver show` prints one checkpoint, or what it changed."""

from collections.abc import Iterator
from itertools import zip_longest

import typer
from rich.console import Console
from rich.highlighter import ReprHighlighter
from rich.text import Text

from ..errors import ConfigurationError
from ..inspection.diff import diff_of
from ..inspection.inert import Opaque
from ..inspection.printing import Printer
from ..inspection.sections import Field, Section, changes_of, contents_of, stops_of
from ..inspection.state import State, state_of
from ..inspection.text import plain
from .options import Location, text
from .reports import print_json
from .session import opened
from .terminal import INDENT, columns, local_time, progress_bar, say

SIGNS = {"removed": "-", "changed": "-+", "added": "+", "written": "+", "snapshot": "+"}


def show(
    place: Location, thread_id: str, checkpoint: str | None, ns: str | None, diff: bool, as_json: bool
) -> None:
    """Print a checkpoint, and exit with 1 if one of its `DeltaChannel`s cannot be read."""
    with opened() as session:
        listing = session.listing(session.catalog(place), thread_id)
        with progress_bar("Reading"):
            state = session.run(state_of(listing, checkpoint, ns and text(ns)))
            compared = session.run(diff_of(listing, state)) if diff else None
        if compared and compared.problem:
            raise ConfigurationError(f"There is nothing to compare. {compared.problem}")
    thread_id, width = listing.thread.address.thread_id, Console().width
    if compared and as_json:
        origin = {"checkpoint_id": state.checkpoint_id, "ns": state.ns, "parent_id": state.parent_id}
        print_json({"thread_id": thread_id, **origin, "tasks": state.tasks, "changes": compared.changes})
    elif as_json:
        print_json(state.as_json(thread_id))
    else:
        sections = [*stops_of(state), *([changes_of(compared)] if compared else contents_of(state))]
        say(*_facts(state), *(line for section in sections for line in _section(section, width)))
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

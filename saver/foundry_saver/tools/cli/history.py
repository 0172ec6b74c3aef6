"""`history` draws a thread's checkpoints as a tree."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from foundry_emulator import count

from ...errors import ConfigurationError
from ...format import names
from ..inspection.text import plain
from ..inspection.values import iso_time
from .options import AsJson, Location, ThreadId, named
from .session import opened
from .terminal import columns, local_time, print_json, say

if TYPE_CHECKING:
    from ...threads import Listing
    from ..inspection.tree import Forks, TreeNode


def history(
    thread_id: ThreadId,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the newest N checkpoints that match.")
    ] = None,
    before: Annotated[
        str | None,
        named(
            "CHECKPOINT",
            "Only checkpoints with a lower ID than this one. Give a whole ID, or enough of its start or end.",
            panel="Options",
        ),
    ] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            metavar="NAME=VALUE",
            help="Only checkpoints whose metadata has this value, as text or as JSON: source=input, step=3. "
            "Repeatable, and a JSON object gives several at once.",
        ),
    ] = None,
    *,
    location: Location,
    as_json: AsJson = False,
) -> None:
    """Draw a thread's checkpoints as a tree, oldest first, with its forks and subgraphs.

    Example: foundry-saver history conv_7 --user bob --filter source=input
    """
    from ...threads import Query
    from ..inspection.state import checkpoint_in
    from ..inspection.summaries import summary_of
    from ..inspection.tree import nodes_of

    alternatives = _metadata(filters or [])
    with opened(location, only_looks=True) as session:
        listing = session.find(thread_id)
        before_id = checkpoint_in(listing, before).checkpoint_id if before else None
        queries = [Query(None, None, before_id, metadata) for metadata in alternatives]
        nodes = session.run("Reading", partial(nodes_of, listing, queries=queries, limit=limit))
        summary = session.run("Checking", lambda _: summary_of(listing))
    whole_id, total = listing.thread.address.thread_id, sum(map(len, listing.namespaces.values()))
    if as_json:
        print_json({"thread_id": whole_id, "checkpoints": list(map(_as_json, nodes))})
        return
    if whole_id != thread_id:
        say(f"Thread {whole_id}")
    if nodes:
        say(*_drawing(nodes, listing), "")
    if len(nodes) == total:
        say(*_footer(nodes))
    else:
        say(f"{len(nodes):,} of {count(total, 'checkpoint')}.")
    if summary.refusal:
        say(plain(f"The thread is {summary.status}. {summary.refusal}", "bold red"))


def _metadata(filters: list[str]) -> list[dict[str, Any]]:
    """Return each thing that the filters may mean, since a shell cannot tell the number 7 from "7"."""
    readings: dict[str, list[Any]] = {}
    for text in filters:
        name, equals, value = text.partition("=")
        match _as_json_value(text):
            case [dict(values)]:
                given = {name: [value] for name, value in values.items()}
            case _ if name and equals and not name.startswith("{"):
                given = {name.strip(): [value, *_as_json_value(value)]}
            case _:
                raise ConfigurationError(f"--filter takes NAME=VALUE or a JSON object, not {text!r}.")
        repeated = given.keys() & readings.keys()
        if repeated:
            raise ConfigurationError(f"--filter names {min(repeated)!r} twice, and every filter must hold.")
        readings |= given
    return [dict(zip(readings, values, strict=True)) for values in product(*readings.values())]


def _as_json_value(text: str) -> list[Any]:
    """Return a list of the one value that the text spells, which is empty if it is not JSON."""
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        return []


def _as_json(node: TreeNode) -> dict[str, object]:
    caller = node.called_from and dict(zip(("ns", "checkpoint_id"), node.called_from, strict=True))
    return vars(node) | {"stored_at": iso_time(node.stored_at), "called_from": caller}


def _drawing(nodes: list[TreeNode], listing: Listing) -> Iterator[Text]:
    from ..inspection.tree import Forks, lay_out

    stored = {entry.ref for entry in listing.checkpoints}
    forks = Forks(listing, nodes)
    laid_out = list(lay_out(nodes))
    rows = [
        [
            Text.assemble(
                plain(f"{rails}● ", "dim"), plain(node.checkpoint_id, "bold" if node.latest else "")
            ),
            plain("" if node.step is None else node.step),
            plain(local_time(node.stored_at, "%H:%M:%S")),
            plain("" if node.listed_position == node.id_position else _shift(node), "yellow"),
            Text(" ").join(_remarks(node, forks)),
        ]
        for rails, _, node in laid_out
    ]
    titles = [plain(title, "bold") for title in ("  checkpoint", "step", "stored", "listed", "")]
    lines = iter(columns([titles, *rows], right=[1, 3]))
    yield next(lines)
    day = None
    for (rails, heading, node), line in zip(laid_out, lines, strict=True):
        if heading:
            yield Text.assemble(plain(f"{rails[:-2]}├─╮ " if rails else "", "dim"), plain(heading, "cyan"))
        day_before, day = day, local_time(node.stored_at, "%Y-%m-%d")
        if day != day_before:
            yield plain(f"{rails}╷ {day}", "dim")
        if node.parent_id and (names.fit(node.ns), node.parent_id) not in stored:
            yield plain(f"{rails}┆ earlier checkpoints were pruned or have expired", "dim")
        origin = forks.origin(node)
        if origin:
            step = "" if origin.step is None else f", step {origin.step}"
            yield Text.assemble(
                plain(f"{rails}┆ ", "dim"), plain(f"fork from {origin.checkpoint_id}{step}", "cyan")
            )
        yield line


def _shift(node: TreeNode) -> str:
    return f"{node.listed_position - node.id_position:+}"


def _remarks(node: TreeNode, forks: Forks) -> Iterator[Text]:
    if node.source not in (None, "loop"):
        yield plain(node.source, "cyan")
    runs = Counter(name for name in node.next or () if name != "__start__")
    if runs:
        yield plain("→ " + ", ".join(name if n == 1 else f"{name} ({n})" for name, n in runs.items()))
    for status in node.statuses:
        yield plain(status, {"paused": "yellow", "failed": "red"}.get(status, "dim"))
    if node.answered:
        yield plain("answered", "green")
    for child in forks.branches(node):
        yield plain(f"fork to {child.checkpoint_id}", "cyan")
    if node.latest and not node.ns:
        yield plain("latest", "bold green")
    if node.damage:
        yield plain(node.damage, "red")


def _footer(nodes: list[TreeNode]) -> Iterator[str]:
    total = count(len(nodes), "checkpoint")
    moved = sum(node.listed_position != node.id_position for node in nodes)
    if not moved:
        yield f"{total}, which the store lists in order of ID."
        return
    yield f"{total}. The store lists {moved:,} later (+) or earlier (-) than their IDs say."
    last = max((node for node in nodes if not node.ns), key=lambda node: node.listed_position, default=None)
    if last and not last.latest:
        yield f"A saver that trusts the listing would resume from {last.checkpoint_id}."

"""`foundry-saver history` draws a thread's checkpoints as a tree."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from rich.text import Text

from foundry_emulator import count

from ..errors import ConfigurationError
from ..format import names
from ..inspection.state import checkpoint_in
from ..inspection.text import plain
from ..inspection.tree import Forks, TreeNode, lay_out, nodes_of
from ..inspection.values import iso_time
from ..threads import Listing, Query
from .options import Location
from .reports import print_json
from .session import opened
from .terminal import columns, local_time, progress_bar, say


def history(
    place: Location, thread_id: str, limit: int | None, before: str | None, filters: list[str], as_json: bool
) -> None:
    """Print the newest `limit` checkpoints that match, oldest first."""
    with opened() as session:
        alternatives = _metadata(filters)
        listing = session.listing(session.catalog(place), thread_id)
        before_id = checkpoint_in(listing, before).checkpoint_id if before else None
        queries = [Query(None, None, before_id, metadata) for metadata in alternatives]
        with progress_bar("Reading checkpoints") as progress:
            nodes = session.run(nodes_of(listing, progress, queries, limit))
    total = sum(map(len, listing.namespaces.values()))
    if as_json:
        print_json({"thread_id": listing.thread.address.thread_id, "checkpoints": list(map(_as_json, nodes))})
    elif len(nodes) == total:
        say(*_drawing(nodes, listing), "", *_footer(nodes))
    else:
        drawing = [*_drawing(nodes, listing), Text()] if nodes else []
        say(*drawing, f"{len(nodes):,} of {count(total, 'checkpoint')}.")


def _metadata(filters: list[str]) -> list[dict[str, Any]]:
    """Return each thing that the filters may mean, since a shell cannot tell the number 7 from "7"."""
    readings: dict[str, list[Any]] = {}
    for each in filters:
        name, equals, value = each.partition("=")
        match _as_json_value(each):
            case [dict(values)]:
                given = {name: [value] for name, value in values.items()}
            case _ if name and equals and not name.startswith("{"):
                given = {name.strip(): [value, *_as_json_value(value)]}
            case _:
                raise ConfigurationError(f"--filter takes NAME=VALUE or a JSON object, not {each!r}.")
        if repeated := given.keys() & readings.keys():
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
        if day != (day := local_time(node.stored_at, "%Y-%m-%d")):
            yield plain(f"{rails}╷ {day}", "dim")
        if node.parent_id and (names.fit(node.ns), node.parent_id) not in stored:
            yield plain(f"{rails}┆ earlier checkpoints were pruned or have expired", "dim")
        if origin := forks.origin(node):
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
    if runs := Counter(name for name in node.next or () if name != "__start__"):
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

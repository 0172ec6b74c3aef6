"""`foundry-saver history`."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from ..client.caller import Caller
from ..inspection.tree import Node, lay_out, nodes_of
from ..saver import DEFAULT_PREFIX
from .session import AsJson, CallId, Endpoint, Prefix, ThreadId, User, opened
from .terminal import columns, count, local_time, plain, progress_bar, say
from .values import iso_time, print_json


def history(
    thread_id: ThreadId,
    endpoint: Endpoint = None,
    prefix: Prefix = DEFAULT_PREFIX,
    user: User = None,
    call_id: CallId = None,
    as_json: AsJson = False,
) -> None:
    """Draw a thread's checkpoints as a tree, oldest first, with its forks and subgraphs."""
    with opened() as session:
        listing = session.listing(session.catalog(endpoint, prefix, Caller(call_id, user)), thread_id)
        with progress_bar("Reading checkpoints") as progress:
            nodes = session.run(nodes_of(listing, progress))
    if as_json:
        print_json({"thread_id": listing.thread.address.thread_id, "checkpoints": list(map(_as_json, nodes))})
    else:
        say(*_drawing(nodes), "", *_footer(nodes))


def _as_json(node: Node) -> dict[str, object]:
    caller = node.called_from and dict(zip(("ns", "checkpoint_id"), node.called_from, strict=True))
    return vars(node) | {"stored_at": iso_time(node.stored_at), "called_from": caller}


def _drawing(nodes: list[Node]) -> Iterator[Text]:
    stored = {node.ref for node in nodes}
    with_children = {(node.ns, node.parent_id) for node in nodes}
    laid_out = list(lay_out(nodes))
    rows = [
        [
            Text.assemble(
                plain(f"{rails}● ", "dim"), plain(node.checkpoint_id, "bold" if node.latest else "")
            ),
            plain("" if node.step is None else node.step),
            plain(local_time(node.stored_at, "%H:%M:%S")),
            plain("" if node.listed_position == node.id_position else _shift(node), "yellow"),
            Text(" ").join(_remarks(node, is_tip=node.ref not in with_children)),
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
        if node.parent_id and (node.ns, node.parent_id) not in stored:
            yield plain(f"{rails}┆ earlier checkpoints were pruned or have expired", "dim")
        yield line


def _shift(node: Node) -> str:
    return f"{node.listed_position - node.id_position:+}"


def _remarks(node: Node, *, is_tip: bool) -> Iterator[Text]:
    if node.source not in (None, "loop"):
        yield plain(node.source, "cyan")
    if runs := Counter(name for name in node.next or () if name != "__start__"):
        yield plain("→ " + ", ".join(name if n == 1 else f"{name} ({n})" for name, n in runs.items()))
    if node.halt and is_tip:
        yield plain(node.halt, "yellow" if node.halt == "paused" else "red")
    if node.latest and not node.ns:
        yield plain("latest", "bold green")
    if node.damage:
        yield plain(node.damage, "red")


def _footer(nodes: list[Node]) -> Iterator[str]:
    total = count(len(nodes), "checkpoint")
    moved = sum(node.listed_position != node.id_position for node in nodes)
    if not moved:
        yield f"{total}, which the store lists in order of ID."
        return
    yield f"{total}. The store lists {moved:,} later (+) or earlier (-) than their IDs say."
    last = max((node for node in nodes if not node.ns), key=lambda node: node.listed_position, default=None)
    if last and not last.latest:
        yield f"A saver that trusts the listing would resume from {last.checkpoint_id}."

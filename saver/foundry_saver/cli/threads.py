"""`foundry-saver threads` prints a row for each thread."""

from typing import NamedTuple

from rich.text import Text

from ..client.connection import Json
from ..inspection.summaries import Summary, summary_of
from ..inspection.text import plain
from ..inspection.values import iso_time
from ..threads import Listing
from .bulk import Selection, in_known_format
from .options import Choice, Location
from .reports import print_json
from .session import name_of, opened, require_database
from .terminal import columns, local_time, say

STYLES = {"paused": "yellow", "pending": "cyan", "finished": "green", "unknown": "dim"}
LONGEST_ALIGNED_ID = 64


class _ThreadRow(NamedTuple):
    summary: Summary
    items: int  # A listing does not tell their size in bytes.


def threads(location: Location, choice: Choice, as_json: bool) -> None:
    """List the chosen threads, the most recently active first."""

    async def row_of(listing: Listing, store: Json) -> _ThreadRow | None:
        summary = await summary_of(listing.thread, in_known_format(listing))
        return _ThreadRow(summary, len(listing.entries)) if summary else None

    with opened() as session:
        require_database(catalog := session.catalog(location))
        selection = Selection(session, catalog, choice, takes_shared="all")
        outcomes = selection.run("Reading threads", selection.stores(), row_of)
        if errors := [each.error for each in outcomes if each.error]:
            raise errors[0]
    rows = sorted(
        (each.result for each in outcomes if each.result), key=lambda row: -(row.summary.last_activity or 0)
    )
    if as_json:
        print_json({"threads": list(map(_as_json, rows)), "undecided": sorted(selection.undecided)})
    elif rows:
        say(*_table(rows), *selection.doubts())
    else:
        narrowed = f" match {' and '.join(choice.flags)}" if choice.flags else ""
        advice = "Others may be under another --prefix, --user or --call-id."
        say(f"No threads in {name_of(catalog)}{narrowed}. {advice}", *selection.doubts())


def _as_json(row: _ThreadRow) -> Json:
    summary = row.summary
    status = {"status": summary.status, "statuses": summary.statuses, "paused": "paused" in summary.statuses}
    return vars(summary) | {"last_activity": iso_time(summary.last_activity), "items": row.items} | status


def _table(threads: list[_ThreadRow]) -> list[Text]:
    rows = [[plain(title, "bold") for title in ("thread", "checkpoints", "items", "last activity", "status")]]
    long_ids = {}  # Each gets a line of its own, so that it does not push every row off the screen.
    for number, (summary, items) in enumerate(threads, 1):
        name = plain(summary.thread_id)
        if name.cell_len > LONGEST_ALIGNED_ID:
            long_ids[number], name = name, plain("  ╰─", "dim")
        status = Text.assemble(plain(", ".join(summary.statuses), STYLES.get(summary.status, "red")))
        if summary.next:
            status += plain(f" at {', '.join(dict.fromkeys(summary.next))}")
        checkpoints = "" if summary.checkpoints is None else f"{summary.checkpoints:,}"
        last_activity = "" if summary.last_activity is None else local_time(summary.last_activity)
        rows.append([name, plain(checkpoints), plain(f"{items:,}"), plain(last_activity), status])
    return [
        line
        for number, row in enumerate(columns(rows, right=[1, 2]))
        for line in ([long_ids[number], row] if number in long_ids else [row])
    ]

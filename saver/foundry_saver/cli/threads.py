"""`foundry-saver threads`."""

from rich.text import Text

from ..inspection.summaries import Summary, summarize
from ..inspection.text import plain
from ..inspection.values import iso_time
from .options import Place
from .reports import print_json
from .session import name_of, opened, reaching, require_database
from .terminal import columns, local_time, progress_bar, say

STYLES = {"paused": "yellow", "pending": "cyan", "finished": "green", "unknown": "dim"}
LONGEST_ALIGNED_ID = 64


def threads(place: Place, as_json: bool) -> None:
    with opened() as session:
        catalog = session.catalog(place)
        require_database(catalog)
        with reaching(catalog), progress_bar("Reading threads") as progress:
            summaries = session.run(summarize(catalog, progress))
    if as_json:
        print_json({"threads": list(map(_as_json, summaries))})
    elif summaries:
        say(*_table(summaries))
    else:
        say(f"No threads in {name_of(catalog)}. Others may be under another --prefix, --user or --call-id.")


def _as_json(summary: Summary) -> dict[str, object]:
    last_activity = iso_time(summary.last_activity)
    return vars(summary) | {"last_activity": last_activity, "paused": summary.status == "paused"}


def _table(summaries: list[Summary]) -> list[Text]:
    rows = [[plain(title, "bold") for title in ("thread", "checkpoints", "last activity", "status")]]
    long_ids = {}  # each on a line of its own, so that it does not push every row off the screen
    for number, summary in enumerate(summaries, 1):
        name = plain(summary.thread_id)
        if name.cell_len > LONGEST_ALIGNED_ID:
            long_ids[number], name = name, plain("  ╰─", "dim")
        status = Text.assemble(plain(summary.status, STYLES.get(summary.status, "red")))
        if summary.next:
            status += plain(f" at {', '.join(dict.fromkeys(summary.next))}")
        checkpoints = "" if summary.checkpoints is None else f"{summary.checkpoints:,}"
        last_activity = "" if summary.last_activity is None else local_time(summary.last_activity)
        rows.append([name, plain(checkpoints), plain(last_activity), status])
    return [
        line
        for number, row in enumerate(columns(rows, right=[1]))
        for line in ([long_ids[number], row] if number in long_ids else [row])
    ]

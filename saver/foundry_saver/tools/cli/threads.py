"""`threads` prints a row for each thread."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text

from ..inspection.text import plain
from ..inspection.values import iso_time
from .options import AsJson, Choice, Location
from .reports import doubts, located
from .session import opened
from .terminal import columns, local_time, print_json, say

if TYPE_CHECKING:
    from ..inspection.summaries import Summary

STYLES = {"paused": "yellow", "pending": "cyan", "finished": "green", "unknown": "dim"}
LONGEST_ALIGNED_ID = 64


def threads(*, choice: Choice, location: Location, as_json: AsJson = False) -> None:
    """List threads, the most recently active first.

    Example: foundry-saver threads --user bob --status paused
    """
    from ..inspection.summaries import summary_of

    with opened(location, only_looks=True) as session:
        session.require_database()
        selection = session.select(None, choice, takes_shared="all", any_format=True)
        outcomes = session.run("Reading", partial(selection.run, lambda listing, _: summary_of(listing)))
        for error in selection.failed.values():
            raise error
        summaries = sorted((outcome.result for outcome in outcomes), key=lambda own: -own.last_activity)
        if as_json:
            print_json({"threads": list(map(_as_json, summaries)), "undecided": sorted(selection.undecided)})
        elif summaries:
            say(*_table(summaries), *doubts(selection))
        else:
            why = f" match {' and '.join(choice.flags)}." if choice.flags else f". {session.where_else()}"
            say(f"{located('No threads', session.catalog)}{why}", *doubts(selection))


def _as_json(summary: Summary) -> dict[str, object]:
    return vars(summary) | {"status": summary.status, "last_activity": iso_time(summary.last_activity)}


def _table(summaries: list[Summary]) -> Iterator[Text]:
    titles = [plain(title, "bold") for title in ("thread", "checkpoints", "items", "last activity", "status")]
    heading, *lines = columns([titles, *map(_row, summaries)], right=[1, 2])
    yield heading
    for summary, line in zip(summaries, lines, strict=True):
        if _is_long(summary):
            yield plain(summary.thread_id)
        yield line


def _is_long(summary: Summary) -> bool:
    """A long id gets a line of its own, so that it does not push every row off the screen."""
    return len(summary.thread_id) > LONGEST_ALIGNED_ID


def _row(summary: Summary) -> list[Text]:
    status = plain(", ".join(summary.statuses), STYLES.get(summary.status, "red"))
    place = plain(f" at {', '.join(dict.fromkeys(summary.next))}" if summary.next else "")
    return [
        plain("  ╰─", "dim") if _is_long(summary) else plain(summary.thread_id),
        plain(f"{summary.checkpoints:,}"),
        plain(f"{summary.items:,}"),
        plain(local_time(summary.last_activity)),
        Text.assemble(status, place),
    ]

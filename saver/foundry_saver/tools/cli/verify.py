"""`verify` reads every item of some threads, and prints what is wrong."""

from __future__ import annotations

import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.text import Text

from ..inspection.text import plain
from .options import AsJson, Choice, Location, Target
from .reports import described, json_of, remarks
from .session import opened
from .terminal import INDENT, print_json, say

if TYPE_CHECKING:
    from ..inspection.findings import Finding

STYLES = {"damage": "bold red", "unchecked": "bold magenta", "warning": "bold yellow"}
VERDICTS = {
    "healthy": ("Healthy", "bold green", 0),
    "damaged": ("Damaged", STYLES["damage"], 1),
    "unchecked": ("No damage found, but not all could be checked", STYLES["unchecked"], 2),
}


def verify(*, target: Target, choice: Choice, location: Location, as_json: AsJson = False) -> None:
    """Look for damage in one thread or in many. Exit status: 0 healthy, 1 damaged, 2 could not tell.

    Example: foundry-saver verify --all --user bob
    """
    choice.require_one_of(*target)
    from ..inspection.findings import findings_of, findings_of_database

    with opened(location, only_looks=True) as session:
        session.require_database()
        of_file = []
        if target.every:
            of_file = session.run("Checking", lambda _: findings_of_database(session.catalog))
        if of_file:  # What a damaged file says of its threads cannot be trusted.
            if as_json:
                print_json({"status": "damaged", "findings": of_file})
            else:
                say(*_lines(of_file))
            raise typer.Exit(1)
        selection = session.select(target.thread_id, choice, takes_shared="all")
        outcomes = session.run("Reading", partial(selection.run, partial(findings_of, now=time.time())))
    found = Counter(_status(outcome.result) for outcome in outcomes)
    is_unsure = found["unchecked"] or selection.failed or selection.undecided
    status = "damaged" if found["damaged"] else "unchecked" if is_unsure else "healthy"
    verdict, style, exit_status = VERDICTS[status]
    if as_json:
        threads = [
            {"thread_id": outcome.thread_id, "status": _status(outcome.result), "findings": outcome.result}
            for outcome in outcomes
        ]
        print_json(json_of(selection, threads, status=status))
    else:
        for outcome in outcomes:
            if outcome.result:
                say(plain(repr(outcome.thread_id), "bold"), *_lines(outcome.result))
        totals = described(selection, outcomes)
        if target.every and found["damaged"]:
            totals = f"{found['damaged']:,} of {totals}"
        if target.every and found["unchecked"]:
            totals += f", with {found['unchecked']:,} unchecked"
        say(Text.assemble(plain(verdict, style), ": ", plain(totals), "."), *remarks(selection))
    raise typer.Exit(exit_status)


def _status(findings: list[Finding]) -> str:
    found = {finding.severity for finding in findings}
    return "damaged" if "damage" in found else "unchecked" if "unchecked" in found else "healthy"


def _lines(findings: list[Finding]) -> Iterator[Text]:
    width = min(Console().width, 100) - len(INDENT)
    for finding in findings:
        severity = plain(finding.severity, STYLES[finding.severity])
        place = plain(f" at {finding.checkpoint_id}" if finding.checkpoint_id else "")
        yield Text.assemble(severity, ": ", plain(finding.kind.replace("_", " "), "bold"), place)
        if finding.ns:
            yield plain(f"{INDENT}in {finding.ns}", "dim")
        detail = plain(f"{finding.detail} {finding.effect}").plain
        for line in textwrap.wrap(detail, width, break_long_words=False, break_on_hyphens=False):
            yield plain(INDENT + line)
        yield Text()

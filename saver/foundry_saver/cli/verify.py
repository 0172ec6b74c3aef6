"""`foundry-saver verify`."""

import textwrap
import time
from collections import Counter
from collections.abc import Iterator

import typer
from rich.console import Console
from rich.text import Text

from ..inspection.findings import Finding, findings_of
from ..inspection.text import plain
from ..inspection.values import INDENT
from .options import Place
from .reports import print_json
from .session import opened
from .terminal import count, progress_bar, say

STYLES = {"damage": "bold red", "unchecked": "bold magenta", "warning": "bold yellow"}
VERDICTS = {
    "healthy": ("Healthy", "bold green", 0),
    "damaged": ("Damaged", STYLES["damage"], 1),
    "unchecked": ("No damage found, but not all could be checked", STYLES["unchecked"], 2),
}


def verify(place: Place, thread_id: str, as_json: bool) -> None:
    with opened() as session:
        listing = session.listing(session.catalog(place), thread_id)
        now = time.time()
        with progress_bar("Reading items") as progress:
            findings = session.run(findings_of(listing, now, progress))
    found = Counter(finding.severity for finding in findings)
    status = "damaged" if found["damage"] else "unchecked" if found["unchecked"] else "healthy"
    verdict, style, exit_status = VERDICTS[status]
    if as_json:
        print_json({"thread_id": listing.thread.address.thread_id, "status": status, "findings": findings})
    else:
        totals = [count(len(listing.checkpoints), "checkpoint"), count(len(listing.writes), "write")]
        nouns = ((found["damage"], "problem"), (found["warning"], "warning"))
        totals += [count(number, noun) for number, noun in nouns if number]
        lines = (line for finding in findings for line in _lines(finding))
        say(*lines, Text.assemble(plain(verdict, style), f": {', '.join(totals)}."))
    raise typer.Exit(exit_status)


def _lines(finding: Finding) -> Iterator[Text]:
    title = Text.assemble(plain(finding.severity, STYLES[finding.severity]), ": ")
    title += plain(finding.kind.replace("_", " "), "bold")
    yield title + plain(f" at {finding.checkpoint_id}" if finding.checkpoint_id else "")
    if finding.ns:
        yield plain(f"{INDENT}in {finding.ns}", "dim")
    width = min(Console().width, 100) - len(INDENT)
    for line in textwrap.wrap(
        plain(finding.detail).plain, width, break_long_words=False, break_on_hyphens=False
    ):
        yield plain(INDENT + line)
    yield Text()

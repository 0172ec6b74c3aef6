"""`foundry-saver verify` reads every item of a thread, and prints what is wrong."""

import textwrap
import time
from collections import Counter
from collections.abc import Iterator

import typer
from rich.console import Console
from rich.text import Text

from foundry_emulator import count

from ..client.connection import Json
from ..inspection.findings import Finding, findings_of
from ..inspection.text import plain
from ..progress import UNWATCHED
from ..threads import Listing
from .bulk import Selection, failures, in_known_format
from .options import Choice, Location
from .reports import print_json
from .session import opened, require_database
from .terminal import INDENT, progress_bar, say

STYLES = {"damage": "bold red", "unchecked": "bold magenta", "warning": "bold yellow"}
VERDICTS = {
    "healthy": ("Healthy", "bold green", 0),
    "damaged": ("Damaged", STYLES["damage"], 1),
    "unchecked": ("No damage found, but not all could be checked", STYLES["unchecked"], 2),
}


def verify(location: Location, thread_id: str, as_json: bool) -> None:
    """Print one thread's findings, and exit with its verdict."""
    with opened() as session:
        listing = session.listing(session.catalog(location), thread_id)
        now = time.time()
        with progress_bar("Reading items") as progress:
            findings = session.run(findings_of(listing, now, progress))
    found = Counter(finding.severity for finding in findings)
    verdict, style, exit_status = VERDICTS[status := _status(findings)]
    if as_json:
        print_json({"thread_id": listing.thread.address.thread_id, "status": status, "findings": findings})
    else:
        totals = [count(len(listing.checkpoints), "checkpoint"), count(len(listing.writes), "write")]
        nouns = ((found["damage"], "problem"), (found["warning"], "warning"))
        totals += [count(number, noun) for number, noun in nouns if number]
        lines = (line for finding in findings for line in _lines(finding))
        say(*lines, Text.assemble(plain(verdict, style), f": {', '.join(totals)}."))
    raise typer.Exit(exit_status)


def verify_all(location: Location, choice: Choice, as_json: bool) -> None:
    """Print the findings of the chosen threads, and exit with the worst verdict."""

    async def check(listing: Listing, store: Json) -> list[Finding]:
        return await findings_of(await in_known_format(listing), time.time(), UNWATCHED)

    with opened() as session:
        require_database(catalog := session.catalog(location))
        selection = Selection(session, catalog, choice, takes_shared="all")
        outcomes = selection.run("Reading threads", selection.stores(), check)
    checked = [(each.thread_id, each.result) for each in outcomes if each.result is not None]
    found, failed = Counter(_status(findings) for _, findings in checked), failures(outcomes)
    is_unsure = found["unchecked"] or failed or selection.undecided
    status = "damaged" if found["damaged"] else "unchecked" if is_unsure else "healthy"
    verdict, style, exit_status = VERDICTS[status]
    if as_json:
        threads = [{"thread_id": name, "status": _status(own), "findings": own} for name, own in checked]
        print_json({"status": status, "threads": threads, **selection.left_out(outcomes)})
    else:
        for thread_id, findings in checked:
            if findings:
                say(plain(repr(thread_id), "bold"), *(line for each in findings for line in _lines(each)))
        totals = [
            count(len(checked), "thread"),
            *(f"{found[name]:,} {name}" for name in ("damaged", "unchecked") if found[name]),
        ]
        say(Text.assemble(plain(verdict, style), f": {', '.join(totals)}."), *selection.remarks(outcomes))
    raise typer.Exit(exit_status)


def _status(findings: list[Finding]) -> str:
    found = {finding.severity for finding in findings}
    return "damaged" if "damage" in found else "unchecked" if "unchecked" in found else "healthy"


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

"""The commands that change data ask first, and then say what they did."""

import json
from collections import Counter
from collections.abc import Iterable

import typer

from foundry_emulator import count

from ..client.caller import Caller
from ..format.entries import Entry, Kind
from ..format.names import DEFAULT_PREFIX
from ..inspection.catalog import Catalog
from ..inspection.text import plain
from ..inspection.values import jsonable
from .options import Mode
from .session import name_of
from .terminal import say

Tally = dict[str, int]  # Its keys are the plurals of kinds of item.


def tally(entries: Iterable[Entry]) -> Tally:
    """Count a listing's checkpoints, writes and parts."""
    return tally_of(entry.kind for entry in entries if not entry.unfinished)


def tally_of(kinds: Iterable[str]) -> Tally:
    """Count checkpoints, writes and parts, given the kind of each item."""
    counts = Counter(kinds)
    return {f"{kind}s": counts[kind] for kind in (Kind.CHECKPOINT, Kind.WRITE, Kind.PART)}


def total(tallies: Iterable[Tally | None]) -> Tally:
    """Add tallies up."""
    given = list(filter(None, tallies))
    return {kind: sum(each[kind] for each in given) for kind in tally([])}


def spelled(counts: Tally) -> str:
    """Write a tally in words, as in "3 checkpoints and 1 write"."""
    *first, last = [count(number, kinds[:-1]) for kinds, number in counts.items() if number] or ["no items"]
    return f"{', '.join(first)} and {last}" if first else last


def whose(caller: Caller) -> str | None:
    """Name the caller's user, or return None if the caller names nobody."""
    if caller.user_id:
        return f"user {caller.user_id}"
    return f"the user behind call id {caller.call_id}" if caller.call_id else None


def default_user(catalog: Catalog) -> str:
    """Say whom a request is made for when it names nobody."""
    return "the default user" if catalog.endpoint.database else "the credential's own identity"


def located(what: str, catalog: Catalog, owner: str | None) -> str:
    """Add to a phrase whose the data is, and where."""
    details = [owner, None if catalog.prefix == DEFAULT_PREFIX else f"prefix {catalog.prefix}"]
    aside = f" ({', '.join(filter(None, details))})" if any(details) else ""
    return f"{what}{aside} in {name_of(catalog)}"


def described(thread_id: str, catalog: Catalog, *, isolated: bool) -> str:
    """Name a thread, with whose it is and where."""
    return located(repr(thread_id), catalog, whose(catalog.caller) if isolated else None)


def confirm(question: str, yes: bool) -> None:
    """Ask unless `yes` is set, and exit with 1 if the answer is no."""
    if not yes and not typer.confirm(plain(question).plain, err=True):
        typer.echo("Nothing was changed.", err=True)
        raise typer.Exit(1)


def report(mode: Mode, sentence: str, **fields: object) -> None:
    """Print the fields as JSON if that was asked for, and otherwise the sentence."""
    if mode.as_json:
        print_json(fields)
    else:
        say(sentence)


def print_json(report: object) -> None:
    """Print one JSON object on standard output."""
    typer.echo(json.dumps(jsonable(report), indent=2))  # It is ASCII, so no stored text can steer a terminal.

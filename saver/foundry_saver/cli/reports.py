"""The commands that change data ask first, and then say what they did."""

import json
from collections import Counter
from collections.abc import Iterable

import typer

from ..client.caller import Caller
from ..format.entries import Entry, Kind
from ..format.names import DEFAULT_PREFIX
from ..inspection.catalog import Catalog
from ..inspection.text import plain
from ..inspection.values import jsonable
from .options import Mode
from .session import name_of
from .terminal import count, say

Tally = dict[str, int]  # Its keys are the plurals of kinds of item.


def tally(entries: Iterable[Entry]) -> Tally:
    return tally_of(entry.kind for entry in entries if not entry.unfinished)


def tally_of(kinds: Iterable[str]) -> Tally:
    counts = Counter(kinds)
    return {f"{kind}s": counts[kind] for kind in (Kind.CHECKPOINT, Kind.WRITE, Kind.PART)}


def total(tallies: Iterable[Tally | None]) -> Tally:
    given = list(filter(None, tallies))
    return {kind: sum(each[kind] for each in given) for kind in tally([])}


def spelled(counts: Tally) -> str:
    *first, last = [count(number, kinds[:-1]) for kinds, number in counts.items() if number] or ["no items"]
    return f"{', '.join(first)} and {last}" if first else last


def whose(caller: Caller) -> str | None:
    if caller.user_id:
        return f"user {caller.user_id}"
    return f"the user behind call id {caller.call_id}" if caller.call_id else None


def default_user(catalog: Catalog) -> str:
    """Say whom a request is made for when it names nobody."""
    return "the default user" if catalog.endpoint.database else "the credential's own identity"


def located(what: str, catalog: Catalog, owner: str | None) -> str:
    details = [owner, None if catalog.prefix == DEFAULT_PREFIX else f"prefix {catalog.prefix}"]
    aside = f" ({', '.join(filter(None, details))})" if any(details) else ""
    return f"{what}{aside} in {name_of(catalog)}"


def described(thread_id: str, catalog: Catalog, *, isolated: bool) -> str:
    return located(repr(thread_id), catalog, whose(catalog.caller) if isolated else None)


def confirm(question: str, yes: bool) -> None:
    if not yes and not typer.confirm(plain(question).plain, err=True):
        typer.echo("Nothing was changed.", err=True)
        raise typer.Exit(1)


def report(mode: Mode, sentence: str, **fields: object) -> None:
    if mode.as_json:
        print_json(fields)
    else:
        say(sentence)


def print_json(report: object) -> None:
    typer.echo(json.dumps(jsonable(report), indent=2))  # It is ASCII, so no stored text can steer a terminal.

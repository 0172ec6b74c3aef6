"""Words what a command did: to how much, whose and where, and what it left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from foundry_emulator import count, embedded_database

from ...format.entries import ROLLUP_KINDS, SEGMENT_KINDS, Entry, Kind
from ...format.names import DEFAULT_PREFIX

if TYPE_CHECKING:
    from ..inspection.catalog import Catalog
    from ..inspection.selection import Outcome, Selection

Tally = dict[str, int]  # Its keys are the plurals of kinds of item.


def tally(entries: Iterable[Entry]) -> Tally:
    """Count a listing's checkpoints, writes and parts."""
    return tally_of(entry.kind for entry in entries if not entry.unfinished)


def tally_of(kinds: Iterable[str]) -> Tally:
    """Count checkpoints, writes and parts, given the kind of each item. A piece of a history is a part."""
    counts = Counter(kinds)
    parts = sum(counts[kind] for kind in (Kind.PART, *SEGMENT_KINDS, *ROLLUP_KINDS))
    return {"checkpoints": counts[Kind.CHECKPOINT], "writes": counts[Kind.WRITE], "parts": parts}


def total(tallies: Sequence[Tally]) -> Tally:
    """Add tallies up."""
    return {kind: sum(counts[kind] for counts in tallies) for kind in tally([])}


def spelled(counts: Tally) -> str:
    """Write a tally in words, as in "3 checkpoints and 1 write"."""
    return joined([count(number, kinds[:-1]) for kinds, number in counts.items() if number] or ["no items"])


def joined(phrases: Sequence[str]) -> str:
    """Join phrases as in "a, b and c"."""
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last


def count_memories(number: int) -> str:
    """Write a number of memories in words."""
    return f"{number:,} {'memory' if number == 1 else 'memories'}"


def name_of(catalog: Catalog) -> str:
    """Name a catalog's database or endpoint."""
    database = catalog.endpoint.database
    if database == embedded_database().absolute():
        return "the embedded database"
    return str(database or catalog.endpoint.address)


def owner_of(catalog: Catalog, *, is_shared: bool = False) -> str:
    """Say whose the items are that a catalog finds."""
    caller = catalog.caller
    if is_shared:
        return "shared by all users"
    if caller.user_id:
        return f"user {caller.user_id}"
    if caller.call_id:
        return f"the user behind call id {caller.call_id}"
    return "the default user" if catalog.endpoint.database else "the credential's own identity"


def located(what: str, catalog: Catalog, *, is_shared: bool = False) -> str:
    """Add to a phrase whose the data is, and where."""
    prefix = "" if catalog.prefix == DEFAULT_PREFIX else f", prefix {catalog.prefix}"
    return f"{what} ({owner_of(catalog, is_shared=is_shared)}{prefix}) in {name_of(catalog)}"


def described(selection: Selection, outcomes: Sequence[Outcome[Any]], *others: str) -> str:
    """Name the one thread that was asked for or count the many, with whose they are and where."""
    if selection.only:
        thread = selection.only.thread
        is_shared = not thread.settings.user_isolation
        return located(repr(thread.address.thread_id), selection.catalog, is_shared=is_shared)
    return located(joined([count(len(outcomes), "thread"), *others]), selection.catalog)


def json_of(selection: Selection, threads: list[dict[str, Any]], **totals: object) -> dict[str, Any]:
    """Return a JSON report: the fields of the one thread that was asked for, or a list and its totals."""
    if selection.only:
        return threads[0]
    return {
        "threads": threads,
        **totals,
        "failed": failures_as_json(selection.failed),
        "undecided": sorted(selection.undecided),
        "shared_threads_left": len(selection.shared),
    }


def failures_as_json(errors: Mapping[str, object]) -> list[dict[str, str]]:
    """List the threads that failed, for a JSON report."""
    return [{"thread_id": thread_id, "error": str(errors[thread_id])} for thread_id in sorted(errors)]


def failures(errors: Mapping[str, object]) -> list[str]:
    """List the threads that failed, one on each line."""
    return [f"{thread_id!r}: {errors[thread_id]}" for thread_id in sorted(errors)]


def doubts(selection: Selection) -> Iterator[str]:
    """Say how many threads were undecided, and why."""
    for doubt, number in sorted(Counter(selection.undecided.values()).items()):
        yield f"Could not tell whether to include {count(number, 'thread')}. {doubt}"


def remarks(selection: Selection) -> Iterator[str]:
    """Say what a command has not covered."""
    if selection.failed:
        yield from failures(selection.failed)
        yield f"{count(len(selection.failed), 'thread')} could not be dealt with, for the reasons above."
    if selection.shared:
        threads = count(len(selection.shared), "thread")
        yield f"Left alone: {threads} without user isolation, which all users share."
        if selection.match:
            yield "To include shared threads that match, leave out --user and --call-id."
    yield from doubts(selection)
    if not (selection.only or selection.catalog.has_user):
        yield (
            "Where a store has user isolation, this covers only the items of "
            f"{owner_of(selection.catalog)}. Other users' cannot be listed: name each with --user."
        )

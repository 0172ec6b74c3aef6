"""`prune --all` and `delete --all` work out what they would delete before they ask.

Each thread is looked at again after the question, since it may have come back into use.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import typer

from foundry_emulator import count

from ..client.concurrency import Work
from ..client.connection import Json
from ..errors import ConfigurationError
from ..format.entries import Entry
from ..inspection.text import plain
from ..progress import UNWATCHED, Progress
from ..store.maintenance import erase
from ..threads import Listing, Thread
from .bulk import Selection, ThreadOutcome, failures
from .erasure import Remainder, remainders
from .options import Choice, Location, Mode
from .reports import Tally, confirm, located, print_json, spelled, tally, total, whose
from .session import opened
from .terminal import count_memories, progress_bar, say

NAMED_IN_A_QUESTION = 20

_PREFIX_IS_CUT = (
    "This thread may belong to another prefix, since its store's name keeps only the start of a long one. "
    "If it should be included, give it as THREAD."
)

Outcomes = list[ThreadOutcome[Tally]]


class Removal(NamedTuple):
    """A removal says what a command does to each thread."""

    select: Callable[[Listing], Work[list[Entry]]]  # This tells what `apply` would delete.
    apply: Callable[[Thread, Progress], Work[object]]
    whole: bool  # True means that nothing of the thread is kept.


def remove_all(location: Location, choice: Choice, removal: Removal, mode: Mode) -> None:
    """Remove items from the chosen threads. Deleting all of a user's threads also deletes their memories."""
    with opened() as session:
        selection = Selection(session, session.catalog(location), choice, "named" if choice.match else "none")
        job = _BulkRemoval(
            selection, removal, removal.whole and not choice.flags and bool(whose(location.caller))
        )
        stores = selection.stores()
        outcomes = job.threads(stores, apply=mode.goes_ahead)
        job.erase_memories(apply=mode.goes_ahead)
        planned = [each for each in outcomes if each.result]
        if mode.asks and (planned or job.memory_items):
            for line in _lines(planned, NAMED_IN_A_QUESTION):
                typer.echo(plain(line).plain, err=True)
            confirm(f"Delete {job.summary(planned)}?", yes=False)
            failed = [each for each in outcomes if each.error]
            outcomes = [*job.threads([each.store for each in planned], apply=True), *failed]
            if job.memory_items:
                job.erase_memories(apply=True)
        left = remainders(selection, stores, location, mode.yes) if job.erases_user else []
    if not (job.erases_user or choice.match):
        selection.undecided.clear()  # Whatever their ids are, these shared threads were to be left alone.
    if mode.as_json:
        print_json(job.as_json(outcomes, left, mode.dry_run))
    else:
        say(*job.as_text(outcomes, left, mode.dry_run))
    raise typer.Exit(bool(failures(outcomes) or selection.undecided or left or job.doubts_memories))


@dataclass
class _BulkRemoval:
    selection: Selection
    removal: Removal
    erases_user: bool
    memories: int = 0
    memory_items: int = 0
    shares_memories: bool = False

    @property
    def doubts_memories(self) -> bool:
        """Without the user's id, no shared namespace can be recognized as theirs."""
        return self.shares_memories and not self.selection.catalog.caller.user_id

    def threads(self, stores: list[Json], *, apply: bool) -> Outcomes:
        async def remove(listing: Listing, store: Json) -> Tally | None:
            if not (selected := await self.removal.select(listing)):
                return None
            if not store["prefix_is_sure"]:
                raise ConfigurationError(_PREFIX_IS_CUT)
            if apply:
                await self.removal.apply(listing.thread, UNWATCHED)
            return tally(selected)

        return self.selection.run("Deleting" if apply else "Reading threads", stores, remove)

    def erase_memories(self, *, apply: bool) -> None:
        run = self.selection.session.run
        with progress_bar("Deleting memories" if apply else "Listing memories"):
            if self.erases_user and (memories := run(self.selection.catalog.memories())):
                self.shares_memories = not memories.collection.user_isolation
                if not self.shares_memories:
                    self.memories, self.memory_items = run(erase(memories, apply=apply))

    def summary(self, done: Outcomes) -> str:
        catalog, items = self.selection.catalog, spelled(total(each.result for each in done))
        memories = f" and {count_memories(self.memories)}" if self.memory_items else ""
        what = located(count(len(done), "thread") + memories, catalog, whose(catalog.caller))
        if not self.removal.whole:
            return f"{items} of {what}"
        shared = sum(not each.store["user_isolation"] for each in done)
        aside = f", of which all users share {shared:,}" if shared else ""
        return f"{what}{aside}{f', with {items}' if done else ''}"

    def as_json(self, outcomes: Outcomes, left: list[Remainder], dry_run: bool) -> Json:
        done = [each for each in outcomes if each.result]
        return {
            "dry_run": dry_run,
            "deleted": total(each.result for each in done),
            "threads": [{"thread_id": each.thread_id, "deleted": each.result} for each in done],
            **self.selection.left_out(outcomes),
            "memories": self.memories,
            "shared_memories_left": self.shares_memories,
            "remaining": [each._asdict() for each in left],
        }

    def as_text(self, outcomes: Outcomes, left: list[Remainder], dry_run: bool) -> Iterator[str]:
        catalog, done = self.selection.catalog, [each for each in outcomes if each.result]
        if dry_run:
            yield from _lines(done)
        if done or self.memory_items:
            yield f"{'Would delete' if dry_run else 'Deleted'} {self.summary(done)}."
        elif not (left or self.selection.undecided or self.doubts_memories):
            yield f"{located('Nothing to delete', catalog, whose(catalog.caller))}."
        yield from self.selection.remarks(outcomes)
        if self.shares_memories:
            yield "Left alone: the memories, which have no user isolation, so that all users share them."
        if self.doubts_memories:
            yield "Some may be named for this user, whose id a call id does not reveal. Add --user."
        for what, command in left:
            yield f"Not erased: {what}, named for this user but not stored as theirs. Run:"
            yield f"  {command}"


def _lines(done: Outcomes, most: int | None = None) -> Iterator[str]:
    for each in done[:most]:
        yield f"{each.thread_id!r}: {spelled(each.result or {})}"
    if most and len(done) > most:
        yield f"and {len(done) - most:,} more, which --dry-run lists"

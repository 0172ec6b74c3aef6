"""`prune --all` and `delete --all`.

Threads are worked on side by side, through one client that bounds the requests and waits out throttling.
Only a name and some counts are kept of each. After a question each thread is looked at again, since it may
have come back into use.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import typer

from ..client.api import MAX_CONCURRENT_REQUESTS
from ..client.concurrency import Work
from ..client.connection import Json
from ..errors import AccessDeniedError, SaverError, StoreUnavailableError
from ..format.entries import Entry
from ..inspection.catalog import Catalog
from ..inspection.contents import for_each
from ..inspection.summaries import last_activity
from ..inspection.text import plain
from ..progress import UNWATCHED, Progress
from ..store.erasing import Erased, erase
from ..threads import Listing, Thread, listed_address
from .options import Mode, Place
from .reports import Tally, confirm, default_user, located, print_json, spelled, tally, whose
from .session import Session, opened, reaching
from .terminal import count, progress_bar, say

NAMED_IN_A_QUESTION = 20
FAILURES_IN_AN_OUTAGE = MAX_CONCURRENT_REQUESTS  # in a row: each thread that was being worked on

_PREFIX_IS_CUT = (
    "Its hashed name keeps only the start of a long prefix, so it may belong to another. "
    "Name it as THREAD if it should go."
)


class Removal(NamedTuple):
    select: Callable[[Listing], Work[list[Entry]]]  # what would go
    apply: Callable[[Thread, Progress], Work[object]]
    whole: bool  # then a thread need not be understood, and may be in a newer format


class Outcome(NamedTuple):
    store: Json
    thread_id: str
    deleted: Tally | None = None
    error: str | None = None


def remove(place: Place, removal: Removal, idle_seconds: int | None, mode: Mode) -> None:
    with opened() as session:
        catalog = session.catalog(place)
        with reaching(catalog), progress_bar("Listing threads"):
            listed = session.run(catalog.stores()) if catalog.exists else []
        # A store without user isolation is nobody's own.
        stores = [store for store in listed if store["user_isolation"] or not whose(catalog.caller)]
        job = _Job(catalog, removal, None if idle_seconds is None else time.time() - idle_seconds)
        outcomes = job.run(session, stores, apply=mode.yes and not mode.dry_run)
        job.erase_memories(session, apply=mode.yes and not mode.dry_run)
        planned = [each for each in outcomes if each.deleted]
        if not (mode.yes or mode.dry_run) and (planned or job.memories.items):
            for line in _lines(planned, NAMED_IN_A_QUESTION):
                typer.echo(plain(line).plain, err=True)
            confirm(f"Delete {job.summary(planned)}?", yes=False)
            failed = [each for each in outcomes if each.error]
            outcomes = [*job.run(session, [each.store for each in planned], apply=True), *failed]
            if job.memories.items:
                job.erase_memories(session, apply=True)
    _report(job, outcomes, len(listed) - len(stores), mode)


@dataclass
class _Job:
    catalog: Catalog
    removal: Removal
    idle_since: float | None
    memories: Erased = field(default_factory=Erased)
    _unanswered: int = 0

    def run(self, session: Session, stores: list[Json], *, apply: bool) -> list[Outcome]:
        """Of the threads that match, or could not be dealt with."""
        with progress_bar("Deleting" if apply else "Reading threads") as progress:
            outcomes = session.run(for_each(stores, lambda store: self._attempt(store, apply), progress))
        return sorted(filter(None, outcomes), key=lambda each: each.thread_id)

    def erase_memories(self, session: Session, *, apply: bool) -> None:
        """They go only when a named user is erased whole."""
        catalog = self.catalog
        if self.removal.whole and self.idle_since is None and whose(catalog.caller) and catalog.exists:
            with progress_bar("Deleting memories" if apply else "Listing memories"):
                self.memories = session.run(erase(catalog.client, catalog.prefix, apply=apply))

    def summary(self, outcomes: list[Outcome]) -> str:
        threads = located(count(len(outcomes), "thread"), self.catalog, whose(self.catalog.caller))
        if not self.removal.whole:
            return f"{spelled(_total(outcomes))} of {threads}"
        shared = sum(not each.store["user_isolation"] for each in outcomes)
        aside = f", of which all users share {shared:,}" if shared else ""
        held = f", with {spelled(_total(outcomes))}" if outcomes else ""
        number = self.memories.memories
        memories = (
            f", and {number:,} {'memory' if number == 1 else 'memories'}" if self.memories.items else ""
        )
        return f"{threads}{aside}{held}{memories}"

    async def _attempt(self, store: Json, apply: bool) -> Outcome | None:
        thread_id = listed_address(self.catalog.prefix, store["name"]).thread_id
        try:
            thread = await self.catalog.thread_in(store)
            thread_id = thread.address.thread_id
            if (selected := await self._select(thread)) and not store["prefix_is_sure"]:
                return Outcome(store, thread_id, error=_PREFIX_IS_CUT)
            if selected and apply:
                await self.removal.apply(thread, UNWATCHED)
        except SaverError as error:
            if isinstance(error, StoreUnavailableError | AccessDeniedError):
                self._unanswered += 1
                if self._unanswered >= FAILURES_IN_AN_OUTAGE:
                    raise  # or each of thousands of threads would wait out its own retries
            return Outcome(store, thread_id, error=str(error))
        if selected or not apply:  # reads may work while writes do not
            self._unanswered = 0
        return Outcome(store, thread_id, tally(selected)) if selected else None

    async def _select(self, thread: Thread) -> list[Entry]:
        listing = await Listing.of(thread, any_format=self.removal.whole)
        if not listing.entries or (self.idle_since is not None and last_activity(listing) > self.idle_since):
            return []
        return await self.removal.select(listing)


def _report(job: _Job, outcomes: list[Outcome], shared: int, mode: Mode) -> None:
    done, failed = [each for each in outcomes if each.deleted], [each for each in outcomes if each.error]
    if mode.as_json:
        print_json(
            {
                "dry_run": mode.dry_run,
                "deleted": _total(done),
                "threads": [{"thread_id": each.thread_id, "deleted": each.deleted} for each in done],
                "failed": [{"thread_id": each.thread_id, "error": each.error} for each in failed],
                "shared_threads_left": shared,
                "memories": job.memories.memories,
                "shared_memories_left": job.memories.shared,
            }
        )
    else:
        say(
            *_lines(done if mode.dry_run else []),
            *_lines(failed),
            *_verdict(job, done, len(failed), shared, mode),
        )
    raise typer.Exit(bool(failed))


def _verdict(job: _Job, done: list[Outcome], failed: int, shared: int, mode: Mode) -> Iterator[str]:
    catalog = job.catalog
    if done or job.memories.items:
        yield f"{'Would delete' if mode.dry_run else 'Deleted'} {job.summary(done)}."
    else:
        yield f"{located('Nothing to delete', catalog, whose(catalog.caller))}."
    if failed:
        yield f"{count(failed, 'thread')} could not be dealt with, for the reasons above."
    if shared:
        yield f"Left alone: {count(shared, 'thread')} without user isolation, which all users share."
    if job.memories.shared:
        yield "Left alone: the memories, which have no user isolation, so that all users share them."
    if not whose(catalog.caller):
        yield (
            f"Where a store has user isolation, this covers only the items of {default_user(catalog)}. "
            "Other users' cannot be listed: name each with --user."
        )


def _lines(outcomes: list[Outcome], most: int | None = None) -> Iterator[str]:
    for each in outcomes[:most]:
        yield f"{each.thread_id!r}: {each.error or spelled(each.deleted or {})}"
    if most and len(outcomes) > most:
        yield f"and {len(outcomes) - most:,} more, which --dry-run lists"


def _total(outcomes: list[Outcome]) -> Tally:
    return {kind: sum(each.deleted[kind] for each in outcomes if each.deleted) for kind in tally([])}

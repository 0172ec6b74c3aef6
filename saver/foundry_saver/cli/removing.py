"""`foundry-saver prune` and `delete` each work out what they would delete before they ask.

With `--all`, each thread is looked at again after the question, since it may have come back into use.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import typer

from ..client.concurrency import Work
from ..client.connection import Json
from ..errors import ConfigurationError
from ..format.entries import Entry
from ..format.errors import SealedError
from ..inspection.text import plain
from ..progress import UNWATCHED, Progress
from ..store.maintenance import erase
from ..threads import Listing, Thread, delete_thread, prunable, prune_thread
from .bulk import Sweep, ThreadOutcome, failures, in_known_format
from .erasure import remainders
from .options import Choice, Mode, Place
from .reports import Tally, confirm, described, located, print_json, report, spelled, tally, total, whose
from .session import opened
from .terminal import count, count_memories, progress_bar, say

NAMED_IN_A_QUESTION = 20

_PREFIX_IS_CUT = (
    "Its hashed name keeps only the start of a long prefix, so it may belong to another. "
    "Name it as THREAD if it should go."
)

Outcomes = list[ThreadOutcome[Tally]]


class Removal(NamedTuple):
    select: Callable[[Listing], Work[list[Entry]]]  # It tells what `apply` would delete.
    apply: Callable[[Thread, Progress], Work[object]]
    whole: bool


def prune(place: Place, thread_id: str | None, choice: Choice, keep_last: int, mode: Mode) -> None:
    removal = Removal(
        partial(_prunable, keep_last=keep_last), partial(prune_thread, keep_last=keep_last), whole=False
    )
    if thread_id is None:
        _remove_all(place, choice, removal, mode)
        return
    with opened() as session:
        catalog = session.catalog(place)
        listing = session.listing(catalog, thread_id)
        thread, thread_id = listing.thread, listing.thread.address.thread_id
        with progress_bar("Following delta chains"):
            unneeded = session.run(removal.select(listing))
        removed = tally(unneeded)
        kept = {kind: number - removed[kind] for kind, number in tally(listing.entries).items()}
        name = described(thread_id, catalog, isolated=thread.stores.settings.user_isolation)
        what = f"{spelled(removed)} of {name}, keeping {spelled(kept)}"
        if unneeded and not mode.dry_run:
            confirm(f"Delete {what}?", mode.yes)
            with progress_bar("Pruning") as progress:
                session.run(removal.apply(thread, progress))
    done = f"{'Would delete' if mode.dry_run else 'Deleted'} {what}."
    sentence = done if unneeded else f"Nothing to prune: the thread needs its {spelled(kept)}."
    report(mode, sentence, thread_id=thread_id, dry_run=mode.dry_run, deleted=removed, kept=kept)


def delete(place: Place, thread_id: str | None, choice: Choice, mode: Mode) -> None:
    if thread_id is None:
        _remove_all(place, choice, Removal(_everything, delete_thread, whole=True), mode)
        return
    with opened() as session:
        catalog = session.catalog(place)
        listing = session.listing(catalog, thread_id, any_format=True)
        thread, thread_id = listing.thread, listing.thread.address.thread_id
        removed, isolated = tally(listing.entries), thread.stores.settings.user_isolation
        shared = "" if isolated else ", which all users share"
        what = f"{described(thread_id, catalog, isolated=isolated)}{shared}, with {spelled(removed)}"
        if not mode.dry_run:
            confirm(f"Delete {what}?", mode.yes)
            with progress_bar("Deleting") as progress:
                session.run(delete_thread(thread, progress))
    sentence = f"{'Would delete' if mode.dry_run else 'Deleted'} {what}."
    report(mode, sentence, thread_id=thread_id, dry_run=mode.dry_run, deleted=removed)


async def _prunable(listing: Listing, keep_last: int) -> list[Entry]:
    try:
        return await prunable(await in_known_format(listing), keep_last=keep_last)
    except SealedError as error:
        raise SealedError(
            f"Nothing was deleted. {error} No tags tell which ancestors a DeltaChannel needs. "
            "Call prune() on a saver that has the thread's serde."
        ) from None


async def _everything(listing: Listing) -> list[Entry]:
    return listing.entries


@dataclass
class _BulkRemoval:
    sweep: Sweep
    removal: Removal
    erases_user: bool
    memories: int = 0
    memory_items: int = 0
    shares_memories: bool = False

    def threads(self, stores: list[Json], *, apply: bool) -> Outcomes:
        async def remove(listing: Listing, store: Json) -> Tally | None:
            if not (selected := await self.removal.select(listing)):
                return None
            if not store["prefix_is_sure"]:
                raise ConfigurationError(_PREFIX_IS_CUT)
            if apply:
                await self.removal.apply(listing.thread, UNWATCHED)
            return tally(selected)

        return self.sweep.run("Deleting" if apply else "Reading threads", stores, remove)

    def erase_memories(self, *, apply: bool) -> None:
        run = self.sweep.session.run
        with progress_bar("Deleting memories" if apply else "Listing memories"):
            if self.erases_user and (memories := run(self.sweep.catalog.memories())):
                self.shares_memories = not memories.collection.user_isolation
                if not self.shares_memories:
                    self.memories, self.memory_items = run(erase(memories, apply=apply))

    def summary(self, done: Outcomes) -> str:
        catalog, items = self.sweep.catalog, spelled(total(each.result for each in done))
        threads = located(count(len(done), "thread"), catalog, whose(catalog.caller))
        if not self.removal.whole:
            return f"{items} of {threads}"
        shared = sum(not each.store["user_isolation"] for each in done)
        aside = f", of which all users share {shared:,}" if shared else ""
        memories = f", and {count_memories(self.memories)}" if self.memory_items else ""
        return f"{threads}{aside}{f', with {items}' if done else ''}{memories}"


def _remove_all(place: Place, choice: Choice, removal: Removal, mode: Mode) -> None:
    with opened() as session:
        sweep = Sweep(
            session, session.catalog(place), choice, takes_shared="named" if choice.match else "none"
        )
        job = _BulkRemoval(sweep, removal, removal.whole and not choice.flags and bool(whose(place.caller)))
        stores = sweep.stores()
        outcomes = job.threads(stores, apply=mode.yes and not mode.dry_run)
        job.erase_memories(apply=mode.yes and not mode.dry_run)
        planned = [each for each in outcomes if each.result]
        if not (mode.yes or mode.dry_run) and (planned or job.memory_items):
            for line in _lines(planned, NAMED_IN_A_QUESTION):
                typer.echo(plain(line).plain, err=True)
            confirm(f"Delete {job.summary(planned)}?", yes=False)
            failed = [each for each in outcomes if each.error]
            outcomes = [*job.threads([each.store for each in planned], apply=True), *failed]
            if job.memory_items:
                job.erase_memories(apply=True)
        left = remainders(sweep, stores, place, ["--yes"] * mode.yes) if job.erases_user else []
    if not (job.erases_user or choice.match):
        sweep.undecided.clear()  # Whatever their ids are, these shared threads were to be left alone.
    done = [each for each in outcomes if each.result]
    if mode.as_json:
        print_json(
            {
                "dry_run": mode.dry_run,
                "deleted": total(each.result for each in done),
                "threads": [{"thread_id": each.thread_id, "deleted": each.result} for each in done],
                **sweep.left_out(outcomes),
                "memories": job.memories,
                "shared_memories_left": job.shares_memories,
                "remaining": [each._asdict() for each in left],
            }
        )
    else:
        lines = [*_lines(done if mode.dry_run else [])]
        if done or job.memory_items:
            lines.append(f"{'Would delete' if mode.dry_run else 'Deleted'} {job.summary(done)}.")
        elif not (left or sweep.undecided):
            lines.append(f"{located('Nothing to delete', sweep.catalog, whose(place.caller))}.")
        lines += sweep.remarks(outcomes)
        if job.shares_memories:
            lines.append(
                "Left alone: the memories, which have no user isolation, so that all users share them."
            )
        for what, command in left:
            lines += [
                f"Not erased: {what}, named for this user but not stored as theirs. Run:",
                f"  {command}",
            ]
        say(*lines)
    raise typer.Exit(bool(failures(outcomes) or sweep.undecided or left))


def _lines(done: Outcomes, most: int | None = None) -> Iterator[str]:
    for each in done[:most]:
        yield f"{each.thread_id!r}: {spelled(each.result or {})}"
    if most and len(done) > most:
        yield f"and {len(done) - most:,} more, which --dry-run lists"

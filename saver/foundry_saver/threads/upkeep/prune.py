"""Deletes a thread's history, and keeps what the thread needs to go on."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from ...client.api import PAGE_SIZE
from ...format import names, tasks
from ...format.entries import CheckpointRef, Entry, Filter, Kind
from ...format.items import Item
from ...progress import UNWATCHED, Progress
from ..delta import rollups
from ..items import remove
from ..listing import Listing, scan
from ..needs import ancestry_of, is_after, lasting_subgraphs, needs_of, newest, possible_pins
from ..thread import PRUNE_JOB, ROLLUP_JOB, Thread

logger = logging.getLogger("foundry_saver")

# A branch that has not ended may still have a run on it. A prune spares this many such branches, for this
# long after their last step.
MAX_RUNNING = 4
RUNNING_SECONDS = 3600

_HISTORY = (Kind.CHECKPOINT, Kind.WRITE, Kind.CLAIM, Kind.PART, *rollups.KINDS)


class _Removal(NamedTuple):
    unneeded: list[Entry]
    markers: dict[CheckpointRef, Item]


async def prune_thread(thread: Thread, progress: Progress = UNWATCHED, keep_last: int = 1) -> None:
    """Delete all but the newest checkpoints of each namespace, and what those need."""
    await thread.wait_for_jobs()
    await _prune(thread, keep_last, progress, every_call=True)


async def prunable(listing: Listing, keep_last: int = 1) -> list[Entry]:
    """Return the items that `prune_thread` would delete."""
    return (await _plan(listing, keep_last, every_call=True)).unneeded


def prune_later(thread: Thread) -> None:
    """Prune in the background, if the saver is set to. This also deletes subgraph calls that are over."""

    async def job(thread: Thread, keep_last: int) -> None:
        await thread.wait_for_jobs(ROLLUP_JOB)  # A rollup lets more go.
        await _prune(thread, keep_last, UNWATCHED, every_call=False)

    if thread.keep_last:
        thread.in_background(PRUNE_JOB, None, partial(job, keep_last=thread.keep_last))


async def _prune(thread: Thread, keep_last: int, progress: Progress, *, every_call: bool) -> None:
    listing = await Listing.of(thread)
    unneeded, markers = await _plan(listing, keep_last, every_call=every_call)
    await rollups.store_markers(listing, markers)
    await remove(thread, unneeded, progress)
    removed = [
        entry for entry in unneeded if entry.kind == Kind.CHECKPOINT and names.outlasts_its_call(entry.ns)
    ]
    if any(entry.tasks_needed is not None for entry in listing.checkpoints if removed):
        await _remove_latecomers(listing, {entry.ref for entry in removed})


async def _plan(listing: Listing, keep_last: int, *, every_call: bool) -> _Removal:
    listing.require_finished()
    starts = [*newest(listing, keep_last), *await possible_pins(listing), *_running(listing)]
    starts += (skewed := _skewed(listing, starts))
    if every_call:
        calls = (entries for ns, entries in listing.namespaces.items() if not names.outlasts_its_call(ns))
        starts += (entry for entries in calls for entry in entries[:keep_last])
    needs = await needs_of(listing, starts, keep_last)
    for error in needs.unknown.values():
        raise error  # The history of a damaged checkpoint may be all that is left.
    roots = [entry for entry in starts if not entry.ns]

    def is_past(entry: Entry) -> bool:
        if needs.includes(entry):
            return False
        if (latest := listing.latest.get(entry.ns)) is None:
            # An interrupted prune left this, or else a subgraph's first checkpoint is on its way.
            may_be_running = (
                not roots or names.outlasts_its_call(entry.ns) or any(is_after(entry, each) for each in roots)
            )
            return not every_call and not may_be_running
        if latest.ref not in needs.starts:
            return entry.checkpoint_id <= latest.checkpoint_id
        # A checkpoint that was stored during the listing may be missing from it, and its writes not.
        kept = listing.namespaces[entry.ns][:keep_last]
        oldest = [kept[-1], *(each for each in skewed if each.ns == entry.ns)]
        return len(kept) == keep_last and all(entry.checkpoint_id < each.checkpoint_id for each in oldest)

    past = [entry for entry in listing.of_kind(*_HISTORY) if is_past(entry)]
    shortened = {entry.ns for entry in past if entry.kind == Kind.CHECKPOINT}
    past += await _superseded(listing, [part for part in listing.parts if not is_past(part)])
    if keep_last < PAGE_SIZE // 2:  # What is left fits on a page.
        past += [entry for entry in listing.of_kind(Kind.CURSORS) if entry.ns in shortened]
    marked = {write.ref for write in listing.writes if write.is_rollup_marker}
    return _Removal(
        past, {ref: item for ref, item in needs.markers.items() if ref[0] in shortened and ref not in marked}
    )


def _running(listing: Listing) -> list[Entry]:
    """Find the checkpoints on which a run that another has overtaken may still be working."""
    stepped_from = {(entry.ns, entry.parent_id) for entry in listing.checkpoints if entry.source == "loop"}
    now = max((entry.created_at for entry in listing.checkpoints), default=0)

    def is_waiting(entry: Entry) -> bool:
        has_stopped = tasks.has_stopped(listing.visible_writes[entry.ref])
        return entry.ref not in stepped_from and not has_stopped and now - entry.created_at < RUNNING_SECONDS

    overtaken = listing.namespaces.get("", [])[1:]
    roots = [entry for entry in overtaken if entry.is_final is False and is_waiting(entry)][:MAX_RUNNING]
    inside = (
        [entry for entry in reversed(entries) if is_after(entry, root) and is_waiting(entry)][:MAX_RUNNING]
        for root in roots
        for entries in lasting_subgraphs(listing)
    )
    return [*roots, *(entry for entries in inside for entry in entries)]


def _skewed(listing: Listing, starts: Iterable[Entry]) -> list[Entry]:
    """Find the descendants that have lower IDs. A pinned run stores them if its clock is behind."""
    children = defaultdict(list)
    for entry in listing.checkpoints:
        children[entry.ns, entry.parent_id].append(entry)
    found = []
    for start in starts:
        unvisited = [start]
        while unvisited:
            own = children[unvisited.pop().ref]
            lower = [
                entry for entry in own if entry.checkpoint_id < start.checkpoint_id and entry not in found
            ]
            found += lower
            unvisited += lower
    return found


async def _remove_latecomers(before: Listing, removed: Collection[CheckpointRef]) -> None:
    """Remove the checkpoints that a run stored during the prune, if their delta history went with it."""
    thread, seen = before.thread, {entry.ref for entry in before.checkpoints}
    stranded = set(removed)
    late = [entry for entry in await scan(thread, Filter(Kind.CHECKPOINT)) if entry.ref not in seen]
    for entry in sorted(late, key=lambda entry: entry.checkpoint_id):
        if (entry.ns, entry.parent_id or "") in stranded:
            stranded.add(entry.ref)
    if suspects := [entry for entry in late if entry.ref in stranded]:
        listing, broken = await Listing.of(thread), []
        for entry in suspects:
            ancestry = await ancestry_of(listing, entry)
            if ancestry and not await ancestry.has_history(entry.checkpoint_id):
                broken.append(entry)
        if broken:
            logger.warning(
                "A run went on from a checkpoint while it was pruned, so its results were removed too. "
                "Run a thread in one place at a time."
            )
        await remove(thread, broken)


async def _superseded(listing: Listing, parts: list[Entry]) -> list[Entry]:
    """Find the parts whose item has since been replaced."""
    # A write that does not count yet can still give way to one that began before it.
    writes = (write for own in listing.visible_writes.values() for write in own)
    by_key = {entry.key: entry for entry in [*listing.checkpoints, *listing.rollups, *writes]}

    def outdates(owner: Entry | None, part: Entry) -> bool:
        if owner is None or owner.parts_digest == part.parts_digest:
            return False
        if owner.kind == Kind.WRITE and owner.slot[1] < 0:  # Its successor may follow within the second.
            return part.updated_at < owner.updated_at
        return part.updated_at <= owner.updated_at

    async def confirmed(part: Entry) -> bool:
        owner = await listing.thread.get(part.owner_key)  # Its listed tags may be incomplete.
        return outdates(owner.entry if owner else None, part)

    return [part for part in parts if outdates(by_key.get(part.owner_key), part) and await confirmed(part)]

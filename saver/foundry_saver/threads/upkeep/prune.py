"""Deletes a thread's history, and keeps what the thread needs to go on.

A run that has just found its checkpoint may be about to store a child, which names the same segments. So a
segment is deleted only by a later pass than the last checkpoint that names it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial

from ...client.api import PAGE_SIZE
from ...client.concurrency import gather
from ...format import names, tasks
from ...format.entries import ROLLUP_KINDS, SEGMENT_KINDS, CheckpointRef, Entry, Filter, Kind
from ...format.errors import MissingHistoryError
from ...progress import UNWATCHED, Progress
from ..items import remove, store_markers
from ..listing import Listing, scan
from ..needs import (
    Needs,
    is_after,
    last_pin,
    lasting_subgraphs,
    needs_of,
    newest,
    possible_pins,
    require_histories,
)
from ..thread import Thread

# A branch that has not ended may still have a run on it. A prune spares this many such branches, for this
# long after their last step.
MAX_RUNNING = 4
RUNNING_SECONDS = 3600

_JOB = "prune"
_OWN_ITEMS = (Kind.CHECKPOINT, Kind.WRITE, Kind.CLAIM, Kind.PART, *ROLLUP_KINDS)


async def prune_thread(thread: Thread, progress: Progress = UNWATCHED, keep_last: int = 1) -> None:
    """Delete all but the newest checkpoints of each namespace, and what those need."""
    await thread.at_rest()
    listing = await _prune(thread, keep_last, progress, on_request=True)
    if listing.of_kind(*SEGMENT_KINDS):
        await remove_unnamed_segments(await Listing.of(thread))


async def prunable(listing: Listing, keep_last: int = 1) -> list[Entry]:
    """Return the items that `prune_thread` would delete."""
    past, _ = await _plan(listing, keep_last, on_request=True)
    past_keys = {entry.key for entry in past}
    left = Listing(listing.thread, (entry for entry in listing.entries if entry.key not in past_keys))
    return past + _unnamed(left.of_kind(*SEGMENT_KINDS), left.checkpoints)


def prune_later(thread: Thread) -> None:
    """Prune in the background, if the saver is set to. This also deletes subgraph calls that are over."""

    async def job(thread: Thread, keep_last: int) -> None:
        await _prune(thread, keep_last, UNWATCHED, on_request=False)

    if thread.keep_last:
        thread.in_background(_JOB, None, partial(job, keep_last=thread.keep_last))


async def remove_unnamed_segments(listing: Listing, *, only_past: bool = True) -> None:
    """Delete the segments that no checkpoint needs. `only_past` spares those of unlisted, newer ones.

    A listing is no snapshot. It may show a new segment, and miss the checkpoint at which that was sealed.
    That checkpoint came first, so a second listing shows it.
    """
    thread, latest = listing.thread, listing.latest
    unnamed = _unnamed(listing.of_kind(*SEGMENT_KINDS), listing.checkpoints)
    if only_past:
        unnamed = [entry for entry in unnamed if entry.ns not in latest or entry.ref < latest[entry.ns].ref]
    if unnamed:
        await remove(thread, _unnamed(unnamed, await scan(thread, Filter(Kind.CHECKPOINT))))


def _unnamed(segments: Iterable[Entry], checkpoints: Collection[Entry]) -> list[Entry]:
    """A segment is about to be named by a child of the checkpoint at which it was sealed."""
    refs = {checkpoint.ref for checkpoint in checkpoints}
    others = (segment for segment in segments if segment.ref not in refs)
    return [segment for segment in others if not any(owner.names_segment(segment) for owner in checkpoints)]


async def _prune(thread: Thread, keep_last: int, progress: Progress, *, on_request: bool) -> Listing:
    listing = await Listing.of(thread)
    past, needs = await _plan(listing, keep_last, on_request=on_request)
    if any(entry.kind == Kind.CHECKPOINT for entry in past):
        await store_markers(thread, needs.markers(listing))
    await remove(thread, past, progress)
    await remove_unnamed_segments(listing)
    return listing


async def _plan(listing: Listing, keep_last: int, *, on_request: bool) -> tuple[list[Entry], Needs]:
    listing.require_finished()
    starts = [*newest(listing, keep_last), *await possible_pins(listing), *_running(listing)]
    starts += [] if on_request else last_pin(listing)
    skewed = _skewed(listing, starts)
    starts += skewed
    if on_request:
        calls = (entries for ns, entries in listing.namespaces.items() if not names.outlasts_its_call(ns))
        starts += (entry for entries in calls for entry in entries[:keep_last])
    needs = await needs_of(listing, starts, keep_last)
    await require_histories(listing, needs)  # The ancestors of a damaged checkpoint may be all that is left.
    for error in needs.unknown.values():
        if not isinstance(error, MissingHistoryError):
            raise error
    roots = [entry for entry in starts if not entry.ns]
    listed = {entry.ref for entry in listing.checkpoints}

    def is_past(entry: Entry) -> bool:
        if needs.includes(entry):
            return False
        latest = listing.latest.get(entry.ns)
        if latest is None:
            # An interrupted prune left this, or else a subgraph's first checkpoint is on its way.
            may_be_running = (
                not roots or names.outlasts_its_call(entry.ns) or any(is_after(entry, root) for root in roots)
            )
            return not on_request and not may_be_running
        if entry.kind == Kind.PART and entry.ref not in listed and entry.created_at >= latest.created_at:
            return False  # Its checkpoint may be on its way, with a lower ID from a clock that is behind.
        if latest.ref not in needs.starts:
            return entry.checkpoint_id <= latest.checkpoint_id
        # A checkpoint that was stored during the listing may be missing from it, and its writes not.
        kept = listing.namespaces[entry.ns][:keep_last]
        oldest = [kept[-1], *(other for other in skewed if other.ns == entry.ns)]
        return len(kept) == keep_last and all(entry.checkpoint_id < other.checkpoint_id for other in oldest)

    past = [entry for entry in listing.of_kind(*_OWN_ITEMS) if is_past(entry)]
    unlisted = await _stored(
        listing.thread, {entry.ref for entry in past if entry.kind == Kind.WRITE} - listed
    )
    past = [entry for entry in past if entry.ref not in unlisted]
    shortened = {entry.ns for entry in past if entry.kind == Kind.CHECKPOINT}
    past += await _superseded(listing, [part for part in listing.parts if not is_past(part)])
    if keep_last < PAGE_SIZE // 2:  # What is left fits on a page.
        past += [entry for entry in listing.of_kind(Kind.CURSORS) if entry.ns in shortened]
    return past, needs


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


async def _stored(thread: Thread, refs: set[CheckpointRef]) -> set[CheckpointRef]:
    """Find which of some unlisted checkpoints are there all the same, and so must keep their writes."""
    ordered = sorted(refs)
    found = await gather(thread.get(names.checkpoint_key(*ref)) for ref in ordered)
    return {ref for ref, item in zip(ordered, found, strict=True) if item}


async def _superseded(listing: Listing, parts: list[Entry]) -> list[Entry]:
    """Find the parts whose item has since been replaced."""
    # A write that does not count yet can still give way to one that began before it.
    writes = (write for own in listing.visible_writes.values() for write in own)
    by_key = {entry.key: entry for entry in [*listing.checkpoints, *listing.histories, *writes]}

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

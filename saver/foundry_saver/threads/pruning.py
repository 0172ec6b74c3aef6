"""Deleting a thread's history, and keeping what it needs to go on. It can be run again."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from ..client.api import PAGE_SIZE
from ..client.concurrency import gather
from ..format.entries import Entry, Kind
from ..format.items import Item
from ..progress import UNWATCHED, Progress
from . import rollups
from .chains import visible_by_checkpoint
from .deleting import remove
from .listing import Listing
from .needs import needs_of
from .pins import possible_pins
from .renewal import live_heads, may_be_running
from .thread import Thread

_HISTORY = (Kind.CHECKPOINT, Kind.WRITE, Kind.CLAIM, Kind.PART, Kind.ROLLUP, Kind.ROLLUP_PART)


class Plan(NamedTuple):
    unneeded: list[Entry]
    notices: Collection[Item]


async def prune_thread(thread: Thread, progress: Progress = UNWATCHED, keep_last: int = 1) -> None:
    await thread.jobs.finished(thread.address)
    await _carry_out(thread, await _plan(await Listing.of(thread), keep_last), progress)


async def prunable(listing: Listing, keep_last: int = 1) -> list[Entry]:
    return (await _plan(listing, keep_last)).unneeded


def prune_later(thread: Thread) -> None:
    """Prune in the background, if the saver is set to."""

    async def job(thread: Thread, keep_last: int) -> None:
        await thread.jobs.finished(thread.address, rollups.JOB)  # which lets more go
        await _carry_out(thread, await _plan(await Listing.of(thread), keep_last, old_calls=True))

    if keep_last := thread.stores.settings.keep_last:
        thread.in_background("prune", None, partial(job, keep_last=keep_last))


async def _carry_out(thread: Thread, plan: Plan, progress: Progress = UNWATCHED) -> None:
    await gather(map(thread.put, plan.notices))
    await remove(thread, plan.unneeded, progress)


async def _plan(listing: Listing, keep_last: int, *, old_calls: bool = False) -> Plan:
    """Keep each namespace's newest checkpoints, a host's pin, what these need, and a step in progress.

    With `old_calls`, keep nothing of subgraph calls that returned before all of the root's kept checkpoints.
    """
    listing.require_finished()
    pins = await possible_pins(listing)
    roots = [*listing.namespaces.get("", [])[:keep_last], *pins]
    staying = {head.ns for head in (live_heads(listing, roots) if old_calls else listing.latest.values())}
    heads = [entry for ns in sorted(staying) for entry in listing.namespaces[ns][:keep_last]]
    needs = await needs_of(listing, [*heads, *pins])

    def is_past(entry: Entry) -> bool:
        if (latest := listing.latest.get(entry.ns)) is None:
            # Left by an interrupted prune, or by a subgraph whose first checkpoint is on its way.
            return old_calls and not may_be_running(entry, roots)
        if entry.ns in staying:
            # A checkpoint that was stored during the listing may be missing from it, and its writes not.
            kept = listing.namespaces[entry.ns][:keep_last]
            is_older = len(kept) == keep_last and entry.checkpoint_id < kept[-1].checkpoint_id
            return is_older and not needs.includes(entry)
        return entry.checkpoint_id <= latest.checkpoint_id and not needs.includes(entry)

    past = [entry for entry in listing.of_kind(*_HISTORY) if is_past(entry)]
    shortened = {entry.ns for entry in past if entry.kind == Kind.CHECKPOINT}
    past += await _superseded(listing, [part for part in listing.parts if not is_past(part)])
    if keep_last < PAGE_SIZE // 2:  # what is left fits on a page
        past += [entry for entry in listing.of_kind(Kind.CURSORS) if entry.ns in shortened]
    noticed = {write.ref for write in listing.writes if write.is_rollup_notice}
    notices = [item for ref, item in needs.notices.items() if ref[0] in shortened and ref not in noticed]
    return Plan(past, notices)


async def _superseded(listing: Listing, parts: list[Entry]) -> list[Entry]:
    """The parts whose item has since been replaced."""
    writes = visible_by_checkpoint(listing.writes).values()
    # A write that does not count yet can still give way to one that began before it.
    settled = [*listing.checkpoints, *listing.rollups, *(write for own in writes for write in own)]
    by_key = {entry.key: entry for entry in settled}

    def outdates(owner: Entry | None, part: Entry) -> bool:
        if owner is None or owner.parts_digest == part.parts_digest:
            return False
        if owner.kind == Kind.WRITE and owner.slot[1] < 0:  # its successor may follow within the second
            return part.updated_at < owner.updated_at
        return part.updated_at <= owner.updated_at

    async def confirmed(part: Entry) -> bool:
        owner = await listing.thread.get(part.owner_key)  # its listed tags may be incomplete
        return outdates(owner.entry if owner else None, part)

    return [part for part in parts if outdates(by_key.get(part.owner_key), part) and await confirmed(part)]

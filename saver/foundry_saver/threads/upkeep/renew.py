"""Keeps a live thread whole, although its items expire one by one.

Once the oldest item that a thread needs may be 2% of the TTL old, the next run rewrites them all, beside
its first node. So after any run they have 98% of the TTL ahead of them. That age is carried from checkpoint
to checkpoint in the tag `since`, which lets every other run skip this at no cost.
"""

import logging
from collections.abc import Mapping

from ...client.concurrency import both, gather
from ...errors import StoreRefusedError
from ...format import tags
from ...format.entries import Entry, Filter, Kind
from ...format.records import RECORD_TYPES
from ...format.tags import Tags
from ...progress import UNWATCHED, Progress
from .. import expiry
from ..items import fetch, fetch_checkpoint, in_stages, store, store_markers
from ..listing import Listing, scan, scan_checkpoints
from ..needs import Needs, lasting_subgraphs, needs_of, newest, possible_pins, require_histories
from ..run import Stored, Upkeep
from ..thread import CREATE, Thread

logger = logging.getLogger("foundry_saver")

# Shares of the TTL.
DUE_AT = 0.02
GAP_AT = 0.5  # From this age on, a thread's first checkpoints may expire before its next run.

_JOB = "renewal"


async def renew_thread(thread: Thread, progress: Progress = UNWATCHED) -> bool:
    """Give all that the next run needs a full TTL. Return False if the caller has no checkpoint here."""
    await thread.at_rest()
    listing = await Listing.of(thread)
    listing.require_finished()
    starts = newest(listing) or list(listing.latest.values())
    if not starts or await expiry.has_expired(listing):
        return False
    if thread.ttl_seconds:
        needs = await needs_of(listing, [*starts, *await possible_pins(listing)])
        await require_histories(listing, needs)  # Otherwise it would prolong a thread that refuses runs.
        await _renew(listing, needs, progress)
    return True


def fresh_since(thread: Thread, upkeep: Upkeep) -> int:
    """Return a time before which nothing that the thread needs was last written."""
    return max(upkeep.since or 0, thread.created_at)


def renew_beside(thread: Thread, upkeep: Upkeep) -> None:
    """Begin to renew a thread that is old enough, while its run goes on."""
    if _is_due(thread, upkeep):
        thread.in_background(_JOB, upkeep, lambda thread: _renew_if_due(thread, upkeep, {}))


async def wait_for_renewal(thread: Thread) -> None:
    """Wait for what `renew_beside` began, so that a run does not end before it."""
    await thread.wait_for_jobs(_JOB)


async def renew_if_due(thread: Thread, upkeep: Upkeep, ns: str, checkpoint_id: str) -> None:
    """Renew a thread that is still old after a write to this checkpoint, as in a long run."""
    if _is_due(thread, upkeep):
        await wait_for_renewal(thread)
        async with upkeep.renewing:
            await _renew_if_due(thread, upkeep, {ns: checkpoint_id})


async def renew_at_stop(thread: Thread, upkeep: Upkeep, checkpoint_id: str, stored: Stored | None) -> None:
    """Finish renewing when a run pauses or fails. Its checkpoint's `since` may predate that."""
    await renew_if_due(thread, upkeep, "", checkpoint_id)
    since = fresh_since(thread, upkeep)
    if thread.ttl_seconds and stored and since - (stored.since or 0) >= DUE_AT * thread.ttl_seconds:
        await _rewrite(thread, stored.key, tags.fresh_since(since))


def _is_due(thread: Thread, upkeep: Upkeep) -> bool:
    return thread.is_older(fresh_since(thread, upkeep), DUE_AT)


async def _renew_if_due(thread: Thread, upkeep: Upkeep, written: Mapping[str, str]) -> None:
    if not _is_due(thread, upkeep):
        return
    # A run need not be on the latest branch. Writes are many, so only those that are needed are listed.
    places = {*upkeep.starts.items(), *written.items()}
    kinds = (Kind.CHECKPOINT, Kind.SEGMENT, Kind.SEGMENT_PART, Kind.ROLLUP, Kind.ROLLUP_PART, Kind.CURSORS)
    found, listed = await both(
        gather(fetch_checkpoint(thread, *place) for place in sorted(places)),
        gather(scan(thread, Filter(kind)) for kind in kinds),
    )
    listing = Listing(thread, (entry for entries in listed for entry in entries), has_writes=False)
    needs = await needs_of(listing, [*newest(listing), *(own[0] for own in found if own)])
    for (_, checkpoint_id), error in needs.unknown.items():  # A read reports it. The rest is still renewed.
        logger.warning("The history of checkpoint %r may not have been renewed. %s", checkpoint_id, error)
    upkeep.subgraphs.update(entries[0].ns for entries in lasting_subgraphs(listing))
    around = await scan_checkpoints(thread, needs.checkpoints)
    now = await _renew(Listing(thread, [*listing.entries, *around]), needs, UNWATCHED)
    # Writes may come before their checkpoint, which must then still look.
    if all(found) or upkeep.starts:
        upkeep.since = now


async def _renew(listing: Listing, needs: Needs, progress: Progress) -> int:
    """Rewrite what is needed, and return a time before which none of it was last written."""
    thread = listing.thread
    now = thread.now or 0
    needed = [*filter(needs.includes, listing.entries), *listing.of_kind(Kind.CURSORS)]
    start_keys = {start.key for start in needs.starts.values()}
    stale = sorted({entry.key for entry in needed if entry.updated_at < now} - start_keys)
    markers = needs.markers(listing) if thread.is_older(thread.created_at, GAP_AT) else {}
    await both(
        in_stages(lambda key: _rewrite(thread, key, {}), [stale], progress),
        store_markers(thread, markers),
    )
    # Only now may a checkpoint say that all is fresh, or half a renewal would pass for a whole one.
    await gather(_rewrite(thread, key, tags.fresh_since(now)) for key in sorted(start_keys))
    return now


async def _rewrite(thread: Thread, key: str, more: Tags) -> None:
    """Store an item again under If-Match, so that nothing deleted comes back. One that changed is fresh."""
    found = await thread.get(key)
    if found is None:
        return
    try:
        await thread.put(found.retagged(more), found.entry.etag)
    except StoreRefusedError:
        if found.entry.kind not in RECORD_TYPES:
            raise
        await _store_within_limits(thread, found.entry, more)


async def _store_within_limits(thread: Thread, entry: Entry, more: Tags) -> None:
    """An item that was imported from the SDK's files may be past the store's limits, as they have none."""
    found = await fetch(thread, entry.key, RECORD_TYPES[entry.kind])
    if found is None:
        return
    in_place = found[1].key == entry.key
    await store(thread, found[1], tags.portable(entry) | more, entry.etag if in_place else CREATE)
    if not in_place:
        await thread.delete(entry.key, entry.etag)

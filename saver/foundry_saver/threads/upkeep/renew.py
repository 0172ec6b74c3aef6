"""Keeps a live thread whole, although its items expire one by one.

Once the oldest item that a thread needs may be 8% of the TTL old, the next write rewrites them all.
So after any run they have 92% of the TTL ahead of them. That age is carried from checkpoint to
checkpoint in the tag `since`, which lets every other write skip this at no cost.
"""

import logging
from collections.abc import Sequence

from ...client.concurrency import both, gather
from ...client.connection import Json
from ...client.stores import NEVER_EXPIRES
from ...errors import StoreRefusedError
from ...format import tags
from ...format.entries import Entry, Filter, Kind
from ...format.records import RECORD_TYPES
from ...format.tags import Tags
from ...progress import UNWATCHED, Progress
from ..delta import rollups
from ..items import fetch, fetch_checkpoint, in_stages, store
from ..listing import Listing, scan, scan_checkpoints
from ..needs import needs_of, newest, possible_pins
from ..runs import Place
from ..thread import CREATE, ROLLUP_JOB, Thread

logger = logging.getLogger("foundry_saver")

DUE_AT = 0.08


async def renew_thread(thread: Thread, progress: Progress = UNWATCHED) -> bool:
    """Give all that the next run needs a full TTL. Return False if the caller has no checkpoint here."""
    await thread.wait_for_jobs()
    listing = await Listing.of(thread)
    listing.require_finished()
    if not (starts := newest(listing) or list(listing.latest.values())):
        return False
    if _ttl(thread, thread.store.described or {}) != NEVER_EXPIRES:
        # Only a write tells the store's time. If this one comes too late, another has just been made.
        now = await _rewrite(thread, starts[0], {}) or max(entry.updated_at for entry in listing.entries)
        await _renew(listing, [*starts, *await possible_pins(listing)], now, progress)
    return True


def fresh_since(thread: Thread, described: Json) -> int:
    """Return a time before which nothing that the thread needs was last written."""
    return thread.activity.freshness.since or int(described["created_at"])


async def renew_if_due(thread: Thread, described: Json, now: int | None, written: Place) -> None:
    """Renew the thread if it is old enough. `now` is the store's time at a write to the given checkpoint."""
    if now is None or (ttl := _ttl(thread, described)) == NEVER_EXPIRES:
        return
    freshness = thread.activity.freshness
    freshness.saw(min(now, fresh_since(thread, described)))  # The store's clock may have gone back.
    async with freshness.renewing:
        if now - fresh_since(thread, described) < DUE_AT * ttl:
            return
        # A run need not be on the latest branch, and its first write need not be in the root namespace.
        places = list(dict.fromkeys([written, *freshness.starts]))
        await thread.wait_for_jobs(ROLLUP_JOB)  # A rollup leaves less to renew.
        found, listed = await both(
            gather(fetch_checkpoint(thread, *place) for place in places),
            gather(scan(thread, Filter(kind)) for kind in (Kind.CHECKPOINT, Kind.ROLLUP, Kind.CURSORS)),
        )
        listing = Listing(thread, (entry for entries in listed for entry in entries))
        await _renew(listing, [*newest(listing), *(each[0] for each in found if each)], now, UNWATCHED)
        if found[0]:  # Otherwise these writes came before their checkpoint, whose own `put` must still look.
            freshness.renewed(places, now)


def _ttl(thread: Thread, described: Json) -> int:
    return int(described.get("item_ttl_seconds") or thread.settings.item_ttl_seconds)


async def _renew(listing: Listing, starts: Sequence[Entry], now: int, progress: Progress) -> None:
    thread = listing.thread
    needs = await needs_of(listing, starts)
    for (_, checkpoint_id), error in needs.unknown.items():  # A read reports it. The rest is still renewed.
        logger.warning("The ancestors of checkpoint %r may not have been renewed. %s", checkpoint_id, error)
    around = [] if listing.writes else await scan_checkpoints(thread, needs.checkpoints | needs.rollups)
    needed = [*filter(needs.includes, [*listing.entries, *around]), *listing.of_kind(Kind.CURSORS)]
    stale = {each.key: each for each in needed if each.updated_at < now}
    # The ancestors behind a rollup are left to expire.
    markers = {ref: marker for ref, marker in needs.markers.items() if marker.key not in stale}
    await both(
        in_stages(lambda entry: _rewrite(thread, entry, {}), [list(stale.values())], progress),
        rollups.store_markers(listing, markers),
    )
    # Only now may a checkpoint say that all is fresh, or half a renewal would pass for a whole one.
    await gather(_rewrite(thread, start, tags.fresh_since(now)) for start in needs.starts.values())


async def _rewrite(thread: Thread, listed: Entry, more: Tags) -> int | None:
    """Store an item again under If-Match, so that nothing deleted comes back. One that changed is fresh."""
    if (found := await thread.get(listed.key)) is None:
        return None
    entry = found.entry
    try:
        return await thread.put(found.retagged(more), entry.etag)
    except StoreRefusedError:
        if entry.kind not in RECORD_TYPES:
            raise
    # It was imported from the SDK's files, which have no limits. So store it in a form that keeps to them.
    if (whole := await fetch(thread, entry.key, RECORD_TYPES[entry.kind])) is None:
        return None
    in_place = whole[1].key == entry.key
    now = await store(thread, whole[1], tags.portable(entry) | more, entry.etag if in_place else CREATE)
    if not in_place:
        await thread.delete(entry.key, entry.etag)
    return now

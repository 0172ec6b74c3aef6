"""Keeping a live thread whole, although its items expire one by one.

Once the oldest item that a thread needs may be 8% of the TTL old, the next write rewrites them all.
So after any run they have 92% of the TTL ahead of them. That age is carried from checkpoint to
checkpoint in the tag `since`, which lets every other write skip this at no cost.
"""

import logging
from collections.abc import Sequence

from ..client.concurrency import gather
from ..errors import DamagedThreadError, StoreRefusedError
from ..format import tags
from ..format.entries import CheckpointRef, Entry
from ..format.records import RECORD_TYPES
from ..format.tags import Tags
from . import storing
from .ancestry import ancestors_needed
from .fetching import fetch, fetch_checkpoint
from .listing import Listing
from .pins import outlasts_its_call
from .stores import NEVER_EXPIRES, Store
from .thread import CREATE, Thread

logger = logging.getLogger("foundry_saver")

DUE_AT = 0.08


def fresh_since(thread: Thread, store: Store) -> int:
    return thread.activity.freshness.since or store.created_at


async def renew_if_due(thread: Thread, store: Store, now: int | None, ns: str, checkpoint_id: str) -> None:
    """`now` is the store's time at a write to the given checkpoint."""
    if now is None or store.item_ttl_seconds == NEVER_EXPIRES:
        return
    freshness = thread.activity.freshness
    freshness.saw(min(now, fresh_since(thread, store)))  # the store's clock may have gone back
    async with freshness.renewing:
        if now - fresh_since(thread, store) < DUE_AT * store.item_ttl_seconds:
            return
        # A run need not be on the latest branch, and its first write need not be in the root namespace.
        starts = list(dict.fromkeys([(ns, checkpoint_id), *freshness.starts]))
        found = await gather(fetch_checkpoint(thread, *start) for start in starts)
        await _renew(thread, [each[0] for each in found if each], now)
        if found[0]:  # else these writes came before their checkpoint, whose own `put` must still look
            freshness.renewed(starts, now)


async def _renew(thread: Thread, in_use: Sequence[Entry], now: int) -> None:
    listing = await Listing.of(thread)
    heads = {entry.key: entry for entry in [*live_heads(listing, in_use), *in_use]}
    needed = {head.ref for head in heads.values()}
    needed.update(*await gather(_ancestors(listing, head) for head in heads.values()))
    for entries in (listing.parts, listing.writes, listing.checkpoints):
        stale = (entry for entry in entries if entry.updated_at < now)
        await gather(_rewrite(thread, entry, {}) for entry in stale if entry.ref in needed)
    # Only now may a head say that all is fresh, or an interrupted renewal would pass for a finished one.
    await gather(_rewrite(thread, head, tags.fresh_since(now)) for head in heads.values())


def live_heads(listing: Listing, in_use: Sequence[Entry] = ()) -> list[Entry]:
    """The heads that a next run may read: not those of subgraph calls that have returned."""
    roots = [entry for entry in [*listing.latest.values(), *in_use] if entry.ns == ""]
    return [
        head
        for ns, head in listing.latest.items()
        if not roots
        or outlasts_its_call(ns)
        or any(head.checkpoint_id > root.checkpoint_id or head.created_at > root.created_at for root in roots)
    ]


async def _ancestors(listing: Listing, head: Entry) -> set[CheckpointRef]:
    try:
        return await ancestors_needed(listing, head) or set()
    except DamagedThreadError as error:  # reading reports it; it must not stop the rest from being renewed
        logger.warning("The ancestors of checkpoint %r were not renewed. %s", head.checkpoint_id, error)
        return set()


async def _rewrite(thread: Thread, listed: Entry, more: Tags) -> None:
    """Under If-Match, so that nothing deleted comes back. An item that changed meanwhile is fresh anyway."""
    if (found := await thread.get(listed.key)) is None:
        return
    entry = found.entry
    try:
        await thread.put(found.retagged(more), entry.etag)
    except StoreRefusedError:
        # Imported from the SDK's files, which have no limits: store it in a form that keeps to them.
        if whole := await fetch(thread, entry.key, RECORD_TYPES[entry.kind]):
            record = whole[1]
            in_place = record.key == entry.key
            await storing.store(
                thread, record, tags.portable(entry) | more, entry.etag if in_place else CREATE
            )
            if not in_place:
                await thread.delete(entry.key, entry.etag)

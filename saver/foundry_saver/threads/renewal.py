"""Keeping a live thread whole, although its items expire one by one.

Once the oldest item that a thread needs may be 8% of the TTL old, the next write rewrites them all.
So after any run they have 92% of the TTL ahead of them. That age is carried from checkpoint to
checkpoint in the tag `since`, which lets every other write skip this at no cost.
"""

import logging
from collections.abc import Sequence

from ..client.concurrency import both, gather
from ..errors import DamagedThreadError, StoreRefusedError
from ..format import names, tags
from ..format.entries import Entry, Filter, Kind
from ..format.records import RECORD_TYPES
from ..format.tags import Tags
from . import rollups, storing
from .batches import in_stages
from .fetching import fetch, fetch_checkpoint
from .listing import Listing, scan, scan_checkpoints
from .needs import Needs, needs_of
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
        await thread.jobs.finished(thread.address, rollups.JOB)  # which leaves less to renew
        found, listed = await both(
            gather(fetch_checkpoint(thread, *start) for start in starts),
            gather(scan(thread, Filter(kind)) for kind in (Kind.CHECKPOINT, Kind.ROLLUP, Kind.CURSORS)),
        )
        listing = Listing(thread, (entry for entries in listed for entry in entries))
        await _renew(listing, [each[0] for each in found if each], now)
        if found[0]:  # else these writes came before their checkpoint, whose own `put` must still look
            freshness.renewed(starts, now)


async def _renew(listing: Listing, in_use: Sequence[Entry], now: int) -> None:
    thread = listing.thread
    heads = {entry.key: entry for entry in [*live_heads(listing, in_use), *in_use]}
    needs = await _needs(listing, list(heads.values()))
    around = await scan_checkpoints(thread, needs.checkpoints | needs.rollups)
    needed = [*filter(needs.includes, [*listing.entries, *around]), *listing.of_kind(Kind.CURSORS)]
    stale = {each.key: each for each in needed if each.updated_at < now}
    # The ancestors behind a rollup are left to expire.
    await both(
        in_stages(lambda entry: _rewrite(thread, entry, {}), [list(stale.values())]),
        gather(thread.put(notice) for notice in needs.notices.values() if notice.key not in stale),
    )
    # Only now may a head say that all is fresh, or an interrupted renewal would pass for a finished one.
    await gather(_rewrite(thread, head, tags.fresh_since(now)) for head in heads.values())


def live_heads(listing: Listing, in_use: Sequence[Entry] = ()) -> list[Entry]:
    """The heads that a next run may read: not those of subgraph calls that have returned."""
    roots = [entry for entry in [*listing.latest.values(), *in_use] if entry.ns == ""]
    return [head for head in listing.latest.values() if may_be_running(head, roots)]


def may_be_running(entry: Entry, roots: Sequence[Entry]) -> bool:
    """Whether a run from one of these root checkpoints may go on in the entry's namespace."""
    return (
        not roots
        or names.outlasts_its_call(entry.ns)
        or any(
            entry.checkpoint_id > root.checkpoint_id or entry.created_at > root.created_at for root in roots
        )
    )


async def _needs(listing: Listing, heads: list[Entry]) -> Needs:
    try:
        return await needs_of(listing, heads)
    except DamagedThreadError as error:  # reading reports it; it must not stop the rest from being renewed
        if len(heads) == 1:
            logger.warning(
                "The ancestors of checkpoint %r were not renewed. %s", heads[0].checkpoint_id, error
            )
            return Needs({heads[0].ref})
    needs = Needs()
    for own in await gather(_needs(listing, [head]) for head in heads):
        needs.update(own)
    return needs


async def _rewrite(thread: Thread, listed: Entry, more: Tags) -> None:
    """Under If-Match, so that nothing deleted comes back. An item that changed meanwhile is fresh anyway."""
    if (found := await thread.get(listed.key)) is None:
        return
    entry = found.entry
    try:
        await thread.put(found.retagged(more), entry.etag)
    except StoreRefusedError:
        # Imported from the SDK's files, which have no limits: store it in a form that keeps to them.
        if entry.kind not in RECORD_TYPES:
            raise
        if whole := await fetch(thread, entry.key, RECORD_TYPES[entry.kind]):
            record = whole[1]
            in_place = record.key == entry.key
            await storing.store(
                thread, record, tags.portable(entry) | more, entry.etag if in_place else CREATE
            )
            if not in_place:
                await thread.delete(entry.key, entry.etag)

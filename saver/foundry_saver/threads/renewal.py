"""Keeping a live thread whole, although its items expire one by one.

Once the oldest item that a thread needs may be 8% of the TTL old, the next write rewrites them all.
So after any run they have 92% of the TTL ahead of them. That age is carried from checkpoint to
checkpoint in the tag `since`, which lets every other write skip this at no cost.
"""

import logging
from collections.abc import Sequence

from ..client.concurrency import gather
from ..errors import DamagedThreadError, StoreRefusedError
from ..format import hints
from ..format.entries import Entry
from ..format.items import Item
from ..format.records import CheckpointRecord, WriteRecord
from .stores import NEVER_EXPIRES, Store
from .survey import Place, Survey, place
from .thread import CREATE, Thread

logger = logging.getLogger("foundry_saver")

DUE_AT = 0.08


def fresh_since(thread: Thread, store: Store) -> int:
    return thread.ledger.fresh_since or store.created_at


async def renew_if_due(thread: Thread, store: Store, now: int | None, ns: str, checkpoint_id: str) -> None:
    """`now` is the store's time at a write to the given checkpoint."""
    if now is None or store.item_ttl_seconds == NEVER_EXPIRES:
        return
    thread.ledger.saw_age(min(now, fresh_since(thread, store)))  # the store's clock may have gone back
    async with thread.ledger.renewing:
        if now - fresh_since(thread, store) < DUE_AT * store.item_ttl_seconds:
            return
        # A run need not be on the latest branch, and its first write need not be in the root namespace.
        starts = list(dict.fromkeys([(ns, checkpoint_id), *thread.ledger.starts]))
        found = await gather(thread.read_checkpoint(*start) for start in starts)
        await _renew(thread, [each[0] for each in found if each], now)
        if found[0]:  # else these writes came before their checkpoint, whose own `put` must still look
            thread.ledger.renewed(starts, now)


async def _renew(thread: Thread, in_use: Sequence[Entry], now: int) -> None:
    survey = await Survey.of(thread)
    heads = {entry.key: entry for entry in [*live_heads(survey, in_use), *in_use]}
    needed = set(map(place, heads.values()))
    needed.update(*await gather(_ancestors(survey, head) for head in heads.values()))
    for entries in (survey.parts, survey.writes, survey.checkpoints):
        stale = (entry for entry in entries if entry.updated_at < now)
        await gather(_rewrite(thread, entry, {}) for entry in stale if place(entry) in needed)
    # Only now may a head say that all is fresh, or an interrupted renewal would pass for a finished one.
    await gather(_rewrite(thread, head, {"since": str(now)}) for head in heads.values())


def live_heads(survey: Survey, in_use: Sequence[Entry] = ()) -> list[Entry]:
    """The heads that a next run may read: not those of subgraph calls that have returned."""
    roots = [entry for entry in [*survey.heads.values(), *in_use] if entry.ns == ""]
    return [
        head
        for ns, head in survey.heads.items()
        if not roots
        or ":" not in ns  # no task id: the root, or a subgraph that keeps its state between calls
        or any(head.checkpoint_id > root.checkpoint_id or head.created_at > root.created_at for root in roots)
    ]


async def _ancestors(survey: Survey, head: Entry) -> set[Place]:
    try:
        return await survey.ancestors_needed(head) or set()
    except DamagedThreadError as error:  # reading reports it; it must not stop the rest from being renewed
        logger.warning("The ancestors of checkpoint %r were not renewed. %s", head.checkpoint_id, error)
        return set()


async def _rewrite(thread: Thread, listed: Entry, tags: dict[str, str]) -> None:
    """Under If-Match, so that nothing deleted comes back. An item that changed meanwhile is fresh anyway."""
    if (found := await thread.get(listed.key)) is None:
        return
    entry = found.entry
    try:
        await thread.put(Item(entry.key, found.value, {**entry.tags, **tags}), entry.etag)
    except StoreRefusedError:
        # Imported from the SDK's files, which have no limits: store it in a form that keeps to them.
        if whole := await thread.read(
            entry.key, CheckpointRecord if entry.kind == "checkpoint" else WriteRecord
        ):
            record = whole[1]
            in_place = record.key == entry.key
            await thread.store(record, hints.portable_hints(entry) | tags, entry.etag if in_place else CREATE)
            if not in_place:
                await thread.delete(entry.key, entry.etag)

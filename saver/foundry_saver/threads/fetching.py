"""Fetching whole records: an item with its parts, or the cached record that a listing vouches for."""

from typing import TypeVar

from ..client.concurrency import gather, off_loop
from ..errors import StoreRefusedError
from ..format import items, names
from ..format.entries import Entry
from ..format.errors import MissingPartError, unreadable
from ..format.records import CheckpointRecord, Record
from .thread import Thread

R = TypeVar("R", bound=Record)


async def fetch(thread: Thread, key: str, kind: type[R]) -> tuple[Entry, R] | None:
    """None when the item is gone."""
    found = await thread.get(key)
    while found is not None:
        if not (keys := items.part_keys(found.value)):
            return found.entry, items.assemble(kind, found.value, [])
        if all(parts := await gather(map(thread.get, keys))):
            values = [part.value for part in parts if part]
            return found.entry, await off_loop(items.assemble, kind, found.value, values)
        # Parts go after their item is deleted or replaced. Only if it was neither is this damage.
        before, found = found, await thread.get(key)
        if found is not None and found.value == before.value:
            raise unreadable(kind.kind, "is missing one of its parts", MissingPartError)
    return None


async def fetch_listed(thread: Thread, entry: Entry, kind: type[R]) -> R | None:
    """The record that a listing showed. None when it is gone, or another attempt's write has its slot."""
    if isinstance(cached := thread.caches.records.get(entry.digest), kind):
        return cached
    found = await fetch(thread, entry.key, kind)
    if found is None:
        return None
    thread.caches.compare(entry, found[0])
    if found[0].write_set != entry.write_set:
        return None
    thread.caches.keep(found[0].digest, found[1])
    return found[1]


async def fetch_checkpoint(
    thread: Thread, ns: str, checkpoint_id: str
) -> tuple[Entry, CheckpointRecord] | None:
    """An exact lookup, with no listing."""
    key = names.checkpoint_key(ns, checkpoint_id)
    found = await fetch(thread, key, CheckpointRecord)
    if found is None and key != (published := names.published_checkpoint_key(ns, checkpoint_id)):
        try:
            found = await fetch(thread, published, CheckpointRecord)
        except StoreRefusedError:
            return None  # this store cannot hold so long a key
    return found if found and found[1].checkpoint_id == checkpoint_id else None

"""Fetching whole records: an item with its parts, or the cached record that a listing vouches for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ..client.concurrency import gather, off_loop
from ..errors import StoreRefusedError
from ..format import channels, items, names
from ..format.entries import Entry
from ..format.errors import MissingPartError, unreadable
from ..format.records import NONE, CheckpointRecord, Record, WriteRecord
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


async def fetch_writes(thread: Thread, entries: Sequence[Entry]) -> list[WriteRecord | None]:
    """Of one checkpoint. A branch is guessed from its task's other writes, and its digest confirms that."""

    async def write(entry: Entry) -> WriteRecord | None:
        if entry.key in fetched:
            return fetched[entry.key]
        if entry.channel and (sibling := by_task.get(entry.slot[0])):
            guess = replace(sibling, index=entry.slot[1], channel=entry.channel, value=NONE)
            if guess.digest == entry.digest:
                return guess
        return await fetch_listed(thread, entry, WriteRecord)

    others = [entry for entry in entries if not channels.is_branch(entry.channel or "")]
    records = await gather(fetch_listed(thread, entry, WriteRecord) for entry in others)
    fetched = {entry.key: record for entry, record in zip(others, records, strict=True)}
    by_task = {entry.slot[0]: fetched[entry.key] for entry in others}
    return await gather(map(write, entries))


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

"""Loads a checkpoint with its writes, by ID and never by the order of a listing.

A checkpoint's writes are listed before the checkpoint is fetched. Deletion takes checkpoints first,
so if the checkpoint is still there, no deletion had touched the writes that were listed.
A single page that shows both says the same, so with `from_memory` a remembered checkpoint may serve.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from ..client.concurrency import both, gather
from ..errors import StoreUnavailableError
from ..format import names, tasks
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.records import CheckpointRecord
from .items import fetch, fetch_checkpoint, fetch_writes
from .listing import pages, scan, snapshot
from .run import Loaded
from .thread import Thread

MAX_VANISHED = 100


class Listed(NamedTuple):
    """The items of one checkpoint, as a listing showed them."""

    writes: Sequence[Entry]
    checkpoint: Entry | None = None  # Its own entry, if that was listed at the same moment.


async def load_by_id(
    thread: Thread, ns: str, checkpoint_id: str, *, from_memory: bool = False
) -> Loaded | None:
    """Load a checkpoint, or return None if there is none with this ID."""
    look_up = partial(fetch_checkpoint, thread, ns, checkpoint_id)
    return await _load(thread, names.fit(ns), checkpoint_id, look_up, None, from_memory=from_memory)


async def load_listed(
    thread: Thread, entry: Entry, items: Listed | None = None, *, from_memory: bool = False
) -> Loaded | None:
    """Load a checkpoint that a listing showed, or return None if it is gone."""
    look_up = partial(fetch, thread, entry.key, CheckpointRecord)
    return await _load(thread, entry.ns, entry.checkpoint_id, look_up, items, from_memory=from_memory)


async def load_latest(thread: Thread, ns: str, *, from_memory: bool = False) -> Loaded | None:
    """Load the checkpoint with the greatest ID, or return None if the namespace has none."""
    gone: set[str] = set()
    while len(gone) < MAX_VANISHED:
        listed, items = await _list_latest(thread, names.fit(ns), gone)
        latest = await _with_own(thread, ns, listed)
        if latest is None:
            return None
        loaded = await load_listed(
            thread, latest, items if latest is listed else None, from_memory=from_memory
        )
        if loaded:
            return loaded
        # List again rather than take the runner-up: a prune removes a checkpoint once a newer one exists.
        gone.add(latest.key)
    raise _kept_vanishing()


async def find_latest(thread: Thread, ns: str) -> Entry | None:
    """Return the entry of a namespace's latest checkpoint, without its value or its writes."""
    listed = newest_first(await scan(thread, Filter(Kind.CHECKPOINT, names.fit(ns))))
    return await _with_own(thread, ns, listed[0] if listed else None)


async def _with_own(thread: Thread, ns: str, listed: Entry | None) -> Entry | None:
    """Prefer a newer checkpoint that this saver has stored, since a listing may lag."""
    tip, listed_id = thread.tip(names.fit(ns)), listed.checkpoint_id if listed else ""
    if tip.checkpoint_id > listed_id:
        found = await fetch_checkpoint(thread, ns, tip.checkpoint_id)
        if found:
            return found[0]
        if tip.seen_by != thread.client.caller:  # It may be another user's, who still needs it remembered.
            return listed
    thread.note_latest(names.fit(ns), listed_id)
    return listed


async def _list_latest(thread: Thread, ns: str, gone: Collection[str]) -> tuple[Entry | None, Listed | None]:
    """Find the latest checkpoint. The items of the one that is expected are listed beside the pages."""
    listing = pages(thread, Filter(Kind.CHECKPOINT, ns))
    latest: list[Entry] = []

    async def read(*, one_page: bool) -> str:
        async for page in listing:
            latest[:] = newest_first(entry for entry in [*latest, *page] if entry.key not in gone)[:1]
            if one_page:
                break
        return latest[0].checkpoint_id if latest else ""

    async def items_of(checkpoint_id: str) -> Listed | None:
        return await _items(thread, ns, checkpoint_id) if checkpoint_id else None

    expected_id = thread.tip(ns).checkpoint_id
    async with aclosing(listing):
        first_id, items = await both(read(one_page=True), items_of(expected_id))
        if first_id <= expected_id and items and items.checkpoint:  # Otherwise they may predate its writes.
            latest_id = await read(one_page=False)
        else:
            expected_id = first_id
            latest_id, items = await both(read(one_page=False), items_of(expected_id))
    if not latest:
        return None, None
    return latest[0], items if latest_id == expected_id else None


async def _load(
    thread: Thread,
    ns: str,
    checkpoint_id: str,
    look_up: Callable[[], Awaitable[tuple[Entry, CheckpointRecord] | None]],
    items: Listed | None,
    *,
    from_memory: bool,
) -> Loaded | None:
    async def checkpoint(listed: Entry | None) -> tuple[Entry, CheckpointRecord] | None:
        record = thread.memory.records.get(listed.digest) if listed and from_memory else None
        if listed and isinstance(record, CheckpointRecord):
            return listed, record
        found = await look_up()
        if found and from_memory:
            thread.memory.keep_record(found[0].digest, found[1])
        return found

    gone: list[Entry] = []
    for _ in range(MAX_VANISHED):
        items = items or await _items(thread, ns, checkpoint_id)
        entries = tasks.visible(write for write in items.writes if write not in gone)
        found, writes = await both(checkpoint(items.checkpoint), fetch_writes(thread, entries))
        if found is None:
            return None
        if all(writes):
            return Loaded(*found, [write for write in writes if write])
        gone += (entry for entry, write in zip(entries, writes, strict=True) if not write)
        items = None
    raise _kept_vanishing()


async def _items(thread: Thread, ns: str, checkpoint_id: str) -> Listed:
    tip = thread.tip(ns)
    own_keys = tip.write_keys if tip.written_on == checkpoint_id else frozenset()
    entries, is_one_moment = await snapshot(thread, Filter(None, ns, checkpoint_id))
    unlisted = await gather(map(thread.get, sorted(own_keys - {entry.key for entry in entries})))
    entries += (found.entry for found in unlisted if found)
    writes = [entry for entry in entries if entry.kind == Kind.WRITE]
    checkpoints = (entry for entry in entries if entry.kind == Kind.CHECKPOINT and not entry.unfinished)
    return Listed(writes, next(checkpoints, None) if is_one_moment and not unlisted else None)


def _kept_vanishing() -> StoreUnavailableError:
    return StoreUnavailableError("This thread's items kept vanishing while it was read. Try again.")

"""Loading checkpoints, by ID and never by the order of a listing.

A checkpoint's writes are listed before the checkpoint is fetched. Deletion takes checkpoints first,
so if the checkpoint is still there, no deletion had touched the writes that were listed.
A single page that shows both says the same, so a run may begin from a cached checkpoint.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..client.concurrency import both
from ..errors import StoreUnavailableError
from ..format import names, tasks
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.records import CheckpointRecord, WriteRecord
from . import gaps
from .fetching import fetch, fetch_checkpoint, fetch_writes
from .listing import pages, snapshot
from .thread import Thread

MAX_VANISHED = 100


class Loaded(NamedTuple):
    entry: Entry
    record: CheckpointRecord
    writes: list[WriteRecord]


class Items(NamedTuple):
    """Of one checkpoint, as listed."""

    writes: Sequence[Entry]
    checkpoint: Entry | None = None  # its own, if that was listed at the same moment


async def get(
    thread: Thread, ns: str, checkpoint_id: str | None, *, for_run: bool = False
) -> CheckpointTuple | None:
    """The checkpoint from which a run starts: the one named, or else the latest."""
    if checkpoint_id:
        look_up = partial(fetch_checkpoint, thread, ns, checkpoint_id)
        loaded = await _load(thread, names.fit(ns), checkpoint_id, look_up, cached=for_run)
    else:
        loaded = await _load_latest(thread, names.fit(ns), cached=for_run)
    if loaded is None:
        if checkpoint_id:
            thread.activity.on(ns, checkpoint_id).found = False
            if for_run:  # before any node has run
                await gaps.require_found(thread, ns, checkpoint_id)
        return None
    found_id = loaded.record.checkpoint_id
    thread.activity.freshness.may_start_from(ns, found_id, loaded.entry.fresh_since)
    notes = thread.activity.on(ns, found_id)
    notes.stored_tasks = {write.task_id for write in loaded.writes if write.index >= 0}
    notes.run_began_at, notes.starts_run = found_id, for_run
    return as_tuple(thread, loaded)


async def _load_latest(thread: Thread, ns: str, *, cached: bool) -> Loaded | None:
    vanished: set[str] = set()
    while len(vanished) < MAX_VANISHED:
        latest, items = await _find_latest(thread, ns, vanished)
        if latest is None:
            return None
        if loaded := await load_listed(thread, latest, items, cached=cached):
            return loaded
        # List again rather than take the runner-up: a prune removes a head once a newer one exists.
        vanished.add(latest.key)
    raise _kept_vanishing()


async def _find_latest(thread: Thread, ns: str, vanished: set[str]) -> tuple[Entry | None, Items | None]:
    """With its items, if it is the one that was expected, whose items are listed beside the pages."""
    listing = pages(thread, Filter(Kind.CHECKPOINT, ns))
    latest: list[Entry] = []

    async def read(*, one_page: bool) -> str:
        async for page in listing:
            latest[:] = newest_first(entry for entry in [*latest, *page] if entry.key not in vanished)[:1]
            if one_page:
                break
        return latest[0].checkpoint_id if latest else ""

    async def items_of(checkpoint_id: str) -> Items | None:
        return await _items(thread, ns, checkpoint_id) if checkpoint_id else None

    known = thread.caches.namespace(thread.address, ns)
    expected = known.latest_id
    first, items = await both(read(one_page=True), items_of(expected))
    if first <= expected and items and items.checkpoint:  # else they may be from before it was all there
        known.latest_id = await read(one_page=False)
    else:
        expected = first
        known.latest_id, items = await both(read(one_page=False), items_of(expected))
    return (latest[0], items if known.latest_id == expected else None) if latest else (None, None)


async def load_listed(
    thread: Thread, entry: Entry, items: Items | None = None, *, cached: bool = False
) -> Loaded | None:
    look_up = partial(fetch, thread, entry.key, CheckpointRecord)
    return await _load(thread, entry.ns, entry.checkpoint_id, look_up, items, cached=cached)


async def _load(
    thread: Thread,
    ns: str,
    checkpoint_id: str,
    look_up: Callable[[], Awaitable[tuple[Entry, CheckpointRecord] | None]],
    items: Items | None = None,
    *,
    cached: bool,
) -> Loaded | None:
    async def checkpoint(listed: Entry | None) -> tuple[Entry, CheckpointRecord] | None:
        if (
            cached
            and listed
            and isinstance(record := thread.caches.records.get(listed.digest), CheckpointRecord)
        ):
            return listed, record
        return await look_up()

    vanished: list[Entry] = []
    for _ in range(MAX_VANISHED):
        items = items or await _items(thread, ns, checkpoint_id)
        entries = tasks.visible(entry for entry in items.writes if entry not in vanished)
        found, writes = await both(checkpoint(items.checkpoint), fetch_writes(thread, entries))
        if found is None:
            return None
        if all(writes):
            return Loaded(*found, [write for write in writes if write])
        vanished += (entry for entry, write in zip(entries, writes, strict=True) if not write)
        items = None
    raise _kept_vanishing()


async def _items(thread: Thread, ns: str, checkpoint_id: str) -> Items:
    entries, is_one_moment = await snapshot(thread, Filter(None, ns, checkpoint_id))
    own = (entry for entry in entries if entry.kind == Kind.CHECKPOINT and not entry.unfinished)
    writes = [entry for entry in entries if entry.kind == Kind.WRITE]
    return Items(writes, next(own, None) if is_one_moment else None)


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def as_tuple(thread: Thread, loaded: Loaded) -> CheckpointTuple:
    record = loaded.record
    thread_id, ns = record.thread_id or thread.address.thread_id, record.checkpoint_ns
    notes = thread.activity.on(ns, record.checkpoint_id)
    notes.found = notes.was_read = True
    notes.step, notes.ancestors = loaded.entry.step or 0, record.likely_ancestors
    writes = sorted(loaded.writes, key=lambda write: write.order)
    return CheckpointTuple(
        config_of(thread_id, ns, record.checkpoint_id),
        thread.serializer.load_checkpoint(record.checkpoint),
        thread.serializer.load(record.metadata),
        config_of(thread_id, ns, record.parent_checkpoint_id) if record.parent_checkpoint_id else None,
        [(write.task_id, write.channel, thread.serializer.load(write.value)) for write in writes],
    )


def _kept_vanishing() -> StoreUnavailableError:
    return StoreUnavailableError("This thread's items kept vanishing while it was read. Try again.")

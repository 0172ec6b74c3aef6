"""Loading checkpoints, by ID and never by the order of a listing.

A checkpoint's writes are listed before the checkpoint is fetched. Deletion takes checkpoints first,
so if the checkpoint is still there, no deletion had touched the writes that were listed.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite

from ..client.concurrency import both, gather
from ..errors import StoreUnavailableError
from ..format import names, tasks
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.records import CheckpointRecord, WriteRecord
from . import gaps
from .fetching import fetch, fetch_checkpoint, fetch_listed
from .listing import pages, scan
from .thread import Thread

MAX_VANISHED = 100


class Loaded(NamedTuple):
    entry: Entry
    record: CheckpointRecord
    writes: list[WriteRecord]


async def get(
    thread: Thread, ns: str, checkpoint_id: str | None, *, for_run: bool = False
) -> CheckpointTuple | None:
    """The checkpoint from which a run starts: the one named, or else the latest."""
    loaded = await (load_exact(thread, ns, checkpoint_id) if checkpoint_id else load_latest(thread, ns))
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
    notes.run_began_at = found_id
    return as_tuple(thread, loaded)


async def load_latest(thread: Thread, ns: str) -> Loaded | None:
    vanished: set[str] = set()
    while len(vanished) < MAX_VANISHED:
        latest: list[Entry] = []
        async for page in pages(thread, Filter(Kind.CHECKPOINT, names.fit(ns))):
            latest = newest_first(entry for entry in [*latest, *page] if entry.key not in vanished)[:1]
        if not latest:
            return None
        if loaded := await load_listed(thread, latest[0]):
            return loaded
        # List again rather than take the runner-up: a prune removes a head once a newer one exists.
        vanished.add(latest[0].key)
    raise _kept_vanishing()


async def load_exact(thread: Thread, ns: str, checkpoint_id: str) -> Loaded | None:
    return await _load(
        thread, names.fit(ns), checkpoint_id, lambda: fetch_checkpoint(thread, ns, checkpoint_id)
    )


async def load_listed(thread: Thread, entry: Entry) -> Loaded | None:
    return await _load(
        thread, entry.ns, entry.checkpoint_id, lambda: fetch(thread, entry.key, CheckpointRecord)
    )


async def _load(
    thread: Thread,
    ns: str,
    checkpoint_id: str,
    fetch: Callable[[], Awaitable[tuple[Entry, CheckpointRecord] | None]],
) -> Loaded | None:
    vanished: list[Entry] = []
    for _ in range(MAX_VANISHED):
        listed = await scan(thread, Filter(Kind.WRITE, ns, checkpoint_id))
        entries = tasks.visible(entry for entry in listed if entry not in vanished)
        found, writes = await both(fetch(), read_writes(thread, entries))
        if found is None:
            return None
        if all(writes):
            return Loaded(*found, [write for write in writes if write])
        vanished += (entry for entry, write in zip(entries, writes, strict=True) if not write)
    raise _kept_vanishing()


async def read_writes(thread: Thread, entries: Iterable[Entry]) -> list[WriteRecord | None]:
    return await gather(fetch_listed(thread, entry, WriteRecord) for entry in entries)


def pending_writes(thread: Thread, writes: Iterable[WriteRecord]) -> list[PendingWrite]:
    ordered = sorted(writes, key=lambda write: write.order)
    return [(write.task_id, write.channel, thread.serializer.load(write.value)) for write in ordered]


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def as_tuple(thread: Thread, loaded: Loaded) -> CheckpointTuple:
    record = loaded.record
    thread_id, ns = record.thread_id or thread.address.thread_id, record.checkpoint_ns
    thread.activity.on(ns, record.checkpoint_id).found = True
    return CheckpointTuple(
        config_of(thread_id, ns, record.checkpoint_id),
        thread.serializer.load_checkpoint(record.checkpoint),
        thread.serializer.load(record.metadata),
        config_of(thread_id, ns, record.parent_checkpoint_id) if record.parent_checkpoint_id else None,
        pending_writes(thread, loaded.writes),
    )


def _kept_vanishing() -> StoreUnavailableError:
    return StoreUnavailableError("This thread's items kept vanishing while it was read. Try again.")

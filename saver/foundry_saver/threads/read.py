"""Loading checkpoints, by ID and never by the order of a listing.

A checkpoint's writes are listed before the checkpoint is fetched. Deletion takes checkpoints first,
so if the checkpoint is still there, no deletion had touched the writes that were listed.
A single page that shows both says the same, so a run may begin from a remembered checkpoint.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from ..client.concurrency import both
from ..errors import StoreUnavailableError
from ..format import channels, names, tasks
from ..format.entries import Entry, Filter, Kind, newest_first
from ..format.records import CheckpointRecord, WriteRecord
from . import refusals
from .delta.read import vanished
from .delta.walk import rest_of, walk_on
from .items import fetch, fetch_checkpoint, fetch_writes
from .listing import pages, scan, snapshot
from .runs import CheckpointId, Position, Step, config_of
from .thread import Thread

MAX_VANISHED = 100


class Loaded(NamedTuple):
    """A checkpoint with the writes that count, and the entries of all its other items."""

    entry: Entry
    record: CheckpointRecord
    writes: list[WriteRecord]
    others: Sequence[Entry]


class Listed(NamedTuple):
    """The items of one checkpoint, as a listing showed them."""

    others: Sequence[Entry]
    checkpoint: Entry | None = None  # This is its own entry, if that was listed at the same moment.


async def get(thread: Thread, at: Position) -> CheckpointTuple | None:
    """Load the checkpoint that is named, or else the latest."""
    if at.checkpoint_id:
        look_up = partial(fetch_checkpoint, thread, at.ns, at.checkpoint_id)
        loaded = await _load(thread, names.fit(at.ns), at.checkpoint_id, look_up, in_run=at.in_run)
    else:
        loaded = await _load_latest(thread, names.fit(at.ns), in_run=at.in_run)
    walk = at.given.walk if at.given and not at.in_run else None
    if walk and (loaded is None or len(_finished_tasks(loaded)) < walk.tasks_needed):
        rest = await rest_of(thread, at, walk)
        if rest or loaded is None:
            return rest
    if at.given and at.given.awaits_history:
        if loaded is None:
            raise vanished()
        at.given.awaits_history, at.given.ancestry = False, None
    step = await _note_read(thread, at, loaded)
    if loaded is None:
        return None
    found = as_tuple(thread, loaded, step, in_run=at.in_run)
    if found.parent_config and (walk := walk_on(walk, found, loaded.entry.tasks_needed or 0)):
        parent_id = CheckpointId.of(Step(thread.activity, at.ns, loaded.record.parent_checkpoint_id))
        parent_id.walk, found.parent_config["configurable"]["checkpoint_id"] = walk, parent_id
    return found


async def replay_start(thread: Thread, at: Position, before_id: str) -> list[CheckpointTuple]:
    """Load the checkpoint from which a subgraph starts when its parent is replayed, if it had one then."""
    entries = newest_first(await scan(thread, Filter(Kind.CHECKPOINT, names.fit(at.ns))))
    if (earlier := await refusals.state_before(thread, entries, before_id)) is None:
        return []
    if (loaded := await load_listed(thread, earlier, in_run=True)) is None:
        raise refusals.incomplete(before_id, at.ns)
    at = at._replace(checkpoint_id="" if earlier is entries[0] else earlier.checkpoint_id)
    return [as_tuple(thread, loaded, await _note_read(thread, at, loaded), in_run=True)]


async def _note_read(thread: Thread, at: Position, loaded: Loaded | None) -> Step:
    """Note what a read found. If a run begins with this read, refuse one that would go wrong."""
    step = thread.step(at.ns, loaded.record.checkpoint_id if loaded else at.checkpoint_id)
    start = thread.activity.starts.get((at.ns, id(at.run)))
    if at.in_run and start and start.run is at.run:
        return step  # LangGraph reads again, to rebuild delta channels or to compare with the latest.
    step.latest_for = None if at.checkpoint_id else at.reader
    if loaded:
        step.found, step.stored_tasks = True, _finished_tasks(loaded)
    elif at.checkpoint_id:
        step.found = False
    if not at.in_run:
        step.since = loaded.entry.fresh_since if loaded else None
        return step
    await refusals.check_start(thread, at, step, loaded.entry if loaded else None)
    if at.run is not None and names.outlasts_its_call(at.ns):
        step.run, thread.activity.starts[at.ns, id(at.run)] = at.run, step
    if loaded:
        step.begin(loaded.entry.fresh_since)
    return step


def as_tuple(thread: Thread, loaded: Loaded, step: Step, *, in_run: bool) -> CheckpointTuple:
    """Decode a checkpoint. If a run, an update or a delta history may follow, its ID carries `step`."""
    record, load = loaded.record, thread.serializer.load
    thread_id, ns = record.thread_id or thread.address.thread_id, record.checkpoint_ns
    step.number, step.ancestors = loaded.entry.step or 0, record.likely_ancestors
    checkpoint, own_id = thread.serializer.load_checkpoint(record.checkpoint), record.checkpoint_id
    metadata, awaits_history = load(record.metadata), bool(channels.unstored(checkpoint))
    if in_run or awaits_history or step.stored_tasks or channels.delta_channels(checkpoint, metadata):
        own_id = CheckpointId.of(step)
        own_id.awaits_history = awaits_history
    writes = sorted(loaded.writes, key=lambda write: write.order)
    return CheckpointTuple(
        config_of(thread_id, ns, own_id),
        checkpoint,
        metadata,
        config_of(thread_id, ns, record.parent_checkpoint_id) if record.parent_checkpoint_id else None,
        [(write.task_id, write.channel, load(write.value)) for write in writes],
    )


async def _load_latest(thread: Thread, ns: str, *, in_run: bool) -> Loaded | None:
    gone: set[str] = set()
    while len(gone) < MAX_VANISHED:
        latest, items = await _find_latest(thread, ns, gone)
        if latest is None:
            return None
        if loaded := await load_listed(thread, latest, items, in_run=in_run):
            return loaded
        # List again rather than take the runner-up: a prune removes a checkpoint once a newer one exists.
        gone.add(latest.key)
    raise _kept_vanishing()


async def _find_latest(thread: Thread, ns: str, gone: set[str]) -> tuple[Entry | None, Listed | None]:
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

    known = thread.memory.last_listing(thread.address, ns)
    expected = known.latest_id
    async with aclosing(listing):
        first, items = await both(read(one_page=True), items_of(expected))
        if first <= expected and items and items.checkpoint:  # Otherwise they may predate its writes.
            known.latest_id = await read(one_page=False)
        else:
            expected = first
            known.latest_id, items = await both(read(one_page=False), items_of(expected))
    return (latest[0], items if known.latest_id == expected else None) if latest else (None, None)


async def load_listed(
    thread: Thread, entry: Entry, items: Listed | None = None, *, in_run: bool = False
) -> Loaded | None:
    """Load a checkpoint that a listing showed, or return None if it is gone."""
    look_up = partial(fetch, thread, entry.key, CheckpointRecord)
    return await _load(thread, entry.ns, entry.checkpoint_id, look_up, items, in_run=in_run)


async def _load(
    thread: Thread,
    ns: str,
    checkpoint_id: str,
    look_up: Callable[[], Awaitable[tuple[Entry, CheckpointRecord] | None]],
    items: Listed | None = None,
    *,
    in_run: bool,
) -> Loaded | None:
    async def checkpoint(listed: Entry | None) -> tuple[Entry, CheckpointRecord] | None:
        record = thread.memory.records.get(listed.digest) if listed and in_run else None
        return (listed, record) if listed and isinstance(record, CheckpointRecord) else await look_up()

    gone: list[Entry] = []
    for _ in range(MAX_VANISHED):
        items = items or await _items(thread, ns, checkpoint_id)
        entries = tasks.visible(each for each in items.others if each.kind == Kind.WRITE and each not in gone)
        found, writes = await both(checkpoint(items.checkpoint), fetch_writes(thread, entries))
        if found is None:
            return None
        if all(writes):
            return Loaded(*found, [write for write in writes if write], items.others)
        gone += (entry for entry, write in zip(entries, writes, strict=True) if not write)
        items = None
    raise _kept_vanishing()


async def _items(thread: Thread, ns: str, checkpoint_id: str) -> Listed:
    entries, is_one_moment = await snapshot(thread, Filter(None, ns, checkpoint_id))
    own = (entry for entry in entries if entry.kind == Kind.CHECKPOINT and not entry.unfinished)
    others = [entry for entry in entries if entry.kind != Kind.CHECKPOINT]
    return Listed(others, next(own, None) if is_one_moment else None)


def _finished_tasks(loaded: Loaded) -> set[str]:
    return {write.task_id for write in loaded.writes if write.index >= 0}


def _kept_vanishing() -> StoreUnavailableError:
    return StoreUnavailableError("This thread's items kept vanishing while it was read. Try again.")

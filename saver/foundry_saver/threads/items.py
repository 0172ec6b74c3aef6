"""Fetching, storing and removing whole records, each of which is an item and perhaps its parts.

Parts are stored before their item and removed after it, so an item that exists has its parts. Checkpoints
are removed before their writes, so a checkpoint that can be read has its writes.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..client.api import MAX_CONCURRENT_REQUESTS
from ..client.concurrency import gather, off_loop
from ..client.stores import get_with_parts
from ..errors import StoreRefusedError
from ..format import channels, items, markers, names
from ..format.entries import Entry, Kind
from ..format.errors import MissingPartError, unreadable
from ..format.items import Item
from ..format.records import NONE, RECORD_TYPES, CheckpointRecord, Record, WriteRecord
from ..format.tags import Tags
from ..progress import UNWATCHED, Progress
from .thread import Thread

R = TypeVar("R", bound=Record)
T = TypeVar("T")

COMPRESSED_OFF_LOOP_BYTES = 32 << 10  # Compressing so much takes about a millisecond.


async def fetch(thread: Thread, key: str, kind: type[R]) -> tuple[Entry, R] | None:
    """Fetch the record at a key, or return None if it is gone."""
    found = await get_with_parts(thread.get, key, lambda item: items.part_keys(item.value))
    if found is None:
        return None
    (entry, value), parts = found
    if parts is None:
        raise unreadable(kind.kind, "is missing one of its parts", MissingPartError)
    assemble = partial(items.assemble, kind, value, [part.value for part in parts])
    return entry, await off_loop(assemble) if parts else assemble()


async def fetch_listed(thread: Thread, entry: Entry, kind: type[R]) -> R | None:
    """Fetch the record that a listing showed. Return None if it is gone, or another write has its slot."""
    remembered = thread.memory.records.get(entry.digest)
    if isinstance(remembered, kind):
        return remembered
    found = await fetch(thread, entry.key, kind)
    if found is None:
        return None
    thread.memory.compare(entry, found[0])
    if found[0].write_set != entry.write_set:
        return None
    thread.memory.keep_record(found[0].digest, found[1])
    return found[1]


async def fetch_writes(thread: Thread, entries: Sequence[Entry]) -> list[WriteRecord | None]:
    """Fetch the listed writes of one checkpoint.

    A write that only names the next node is guessed from its task's other writes. Its digest confirms that.
    """

    async def write(entry: Entry) -> WriteRecord | None:
        if entry.key in fetched:
            return fetched[entry.key]
        sibling = by_task.get(entry.slot[0])
        if entry.channel and sibling:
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
    """Look a checkpoint up by its key, which no lag of listings can hide."""
    key = names.checkpoint_key(ns, checkpoint_id)
    found = await fetch(thread, key, CheckpointRecord)
    published = names.published_checkpoint_key(ns, checkpoint_id)
    if found is None and published != key:
        try:
            found = await fetch(thread, published, CheckpointRecord)
        except StoreRefusedError:
            return None  # This store cannot hold so long a key.
    return found if found and found[1].checkpoint_id == checkpoint_id else None


async def store(
    thread: Thread, record: Record, tags: Tags, condition: str | None = None, *, remember: bool = False
) -> int | None:
    """Store a record, and return the store's time. Return None if `condition` did not hold."""
    settings = thread.settings
    is_large = items.is_large(record, settings.tuning)
    is_compressed = settings.compress or record.kind in (Kind.SEGMENT, Kind.ROLLUP)
    is_slow = is_large or (is_compressed and record.size_bytes > COMPRESSED_OFF_LOOP_BYTES)
    if isinstance(record, CheckpointRecord):
        is_named = thread.store_name == f"{settings.prefix}/{thread.address.thread_id}"
        thread_id = None if is_named else thread.address.thread_id
        if record.thread_id != thread_id:
            record = replace(record, thread_id=thread_id)

    async def attempt(*, pack: bool) -> int | None:
        lay_out = partial(items.lay_out, record, tags, settings.tuning, pack=pack, compress=is_compressed)
        *parts, item = await off_loop(lay_out) if is_slow else lay_out()
        await gather(map(thread.put, parts))
        now = await thread.put(item, condition)
        if remember and now is not None and not parts:
            thread.memory.keep_record(record.digest, record)
        return now

    try:
        return await attempt(pack=False)
    except StoreRefusedError as refusal:
        # How the service measures a value is not known to the byte.
        if refusal.status not in (400, 413) or not is_large:
            raise
    return await attempt(pack=True)


async def remove(thread: Thread, entries: Sequence[Entry], progress: Progress = UNWATCHED) -> None:
    """Delete items in an order that leaves each checkpoint whole, or gone, if this is interrupted."""
    stages: list[list[Entry]] = [[], [], [], []]
    for entry in entries:
        if entry.kind == Kind.CHECKPOINT:
            stages[1 if entry.ns else 0].append(entry)  # The root's need those of their subgraphs.
        else:
            stages[2 if entry.kind in RECORD_TYPES else 3].append(entry)
    await in_stages(lambda entry: thread.delete(entry.key), stages, progress)


async def store_markers(thread: Thread, by_checkpoint_key: Mapping[str, Item]) -> None:
    """Store markers on some checkpoints, and take back any whose checkpoint has gone meanwhile."""

    async def store_one(checkpoint_key: str, marker: Item) -> None:
        await thread.put(marker)
        if await thread.get(checkpoint_key) is None:
            await thread.delete(marker.key)

    await gather(store_one(*pair) for pair in by_checkpoint_key.items())


@asynccontextmanager
async def marked(thread: Thread, namespaces: Collection[str], operation: str) -> AsyncIterator[None]:
    """Make readers raise during a block in which whole checkpoints may add up to a wrong thread.

    If the block fails, the markers stay until the operation is run again.
    """
    own = [markers.unfinished(ns, operation) for ns in sorted({"", *namespaces} if namespaces else ())]
    # The root's comes first and goes last, since every run reads the root first.
    await in_stages(thread.put, [own[:1], own[1:]])
    yield
    await in_stages(lambda item: thread.delete(item.key), [own[1:], own[:1]])


async def in_stages(
    action: Callable[[T], Awaitable[object]], stages: Sequence[Sequence[T]], progress: Progress = UNWATCHED
) -> None:
    """Do an action for many things, some at a time. A stage begins when the one before it is done."""

    async def drain(queue: Iterable[T]) -> None:
        for thing in queue:
            await action(thing)
            progress.advance()

    progress.begin(sum(map(len, stages)))
    for stage in stages:
        queue = iter(stage)  # The workers share it, so that only so many values are in memory at once.
        await gather(drain(queue) for _ in range(min(len(stage), MAX_CONCURRENT_REQUESTS)))

"""Stores a whole thread, for a copy, an import or a transfer.

Many items go at once, so reads of the target raise until all are there. Checkpoints go after all else, so
one that is stored has its writes.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME

from ...errors import ConfigurationError, DamagedThreadError, StoreUnavailableError
from ...format import markers, names, tags
from ...format.entries import Entry, Kind
from ...format.errors import SealedError
from ...format.records import RECORD_TYPES, CheckpointRecord, Record, WriteRecord
from ...format.tags import Tags
from ...format.tasks import NULL_TASK_ID
from ...progress import UNWATCHED, Progress
from .. import expiry
from ..decoding import as_tuple
from ..items import fetch, fetch_listed, in_stages, marked, store
from ..listing import EVERYTHING, Listing, lags, scan_caught_up, snapshot
from ..loading import Listed, load_listed
from ..thread import Thread

MAX_TRIES = 4

_OPERATION = "copy"


class _OfAKind(Protocol):
    @property
    def kind(self) -> str: ...


T = TypeVar("T", bound=_OfAKind)
Load = Callable[[T], Awaitable[tuple[Record, Tags]]]


class _Vanished(StoreUnavailableError):
    def __init__(self) -> None:
        super().__init__("Part of the thread vanished while it was copied. Run the copy again.")


async def copy_thread(source: Thread, target: Thread, progress: Progress = UNWATCHED) -> None:
    """Copy a thread with its IDs, into a target that is new or behind it."""
    await source.at_rest()
    await target.at_rest()
    for _ in range(MAX_TRIES):
        with suppress(_Vanished):  # Another process is pruning the source.
            listing = await _steady_listing(source)
            listing.require_finished()
            if listing.checkpoints:
                load = partial(read_for_copy, source)
                await fill(target, listing.latest, copy_stages(listing.entries), load, progress)
            elif await _is_half_copied(target):
                raise DamagedThreadError(
                    "The source thread was deleted or has expired, so its copy cannot be finished. "
                    "Delete the target."
                )
            return
    raise _Vanished


def copy_stages(things: Sequence[T]) -> list[list[T]]:
    """Group writes and histories before checkpoints. The target makes its own parts and cursors."""
    records = [item for item in things if item.kind in RECORD_TYPES]
    return [[item for item in records if (item.kind == Kind.CHECKPOINT) == last] for last in (False, True)]


async def read_for_copy(source: Thread, entry: Entry) -> tuple[Record, Tags]:
    """Fetch a record, with the tags that stay true in a copy."""
    found = await fetch(source, entry.key, RECORD_TYPES[entry.kind])
    if found is None:
        raise _Vanished
    return found[1], tags.portable(found[0])


async def fill(
    target: Thread,
    namespaces: Collection[str],
    staged: Sequence[Sequence[T]],
    load: Load[T],
    progress: Progress,
    *,
    is_compared: bool = False,
) -> None:
    """Store the record that `load` gives for each item. Meanwhile, reads of these namespaces raise.

    The target may hold nothing else, unless the caller has compared it with the source by `visit_held`.
    """

    async def store_one(item: T) -> None:
        await store(target, *await load(item))

    async def store_all(_: object) -> None:
        held = await _held_by(target)
        if not is_compared:
            await _require_fillable(held, [item for stage in staged for item in stage], load)
        async with marked(target, {*namespaces, *(marker.ns for marker in held.markers)}, _OPERATION):
            await in_stages(store_one, staged, progress)

    await target.writing(store_all)


async def require_fillable(target: Thread, records: Sequence[T], load: Load[T]) -> None:
    """Raise what `fill` would raise for this target before it stores anything."""
    held = await Listing.of(target)
    if not await expiry.has_expired(held):
        await _require_fillable(held, records, load)


async def visit_held(target: Thread, visitor: Callable[[CheckpointTuple], object]) -> None:
    """Call `visitor` with each checkpoint that a target holds, even after an interrupted `fill`."""
    await target.at_rest()
    held = await _held_by(target)
    _require_not_half_deleted(held)

    async def visit(entry: Entry) -> None:
        loaded = await load_listed(target, entry, Listed(held.visible_writes[entry.ref]))
        if loaded:
            visitor(as_tuple(target, loaded))

    await in_stages(visit, [held.checkpoints])


def _require_not_half_deleted(held: Listing) -> None:
    for marker in held.markers:
        if marker.unfinished != _OPERATION:
            marker.require_finished()


async def _held_by(target: Thread) -> Listing:
    """List a copy's target, once what is left of an expired thread is out of the way."""
    held = await Listing.of(target)
    if not held.entries:
        await expiry.drop_old_ttl(target)
        return held
    if "" in held.latest and not await expiry.has_expired(held):
        return held
    await expiry.clear_remains(target)
    return await Listing.of(target)


async def _is_half_copied(target: Thread) -> bool:
    """Look for a copy's marker by its key, since a listing may not show one that was just stored."""
    found = await target.get(markers.unfinished("", _OPERATION).key)
    return found is not None and found.entry.unfinished == _OPERATION


async def _steady_listing(source: Thread) -> Listing:
    """List a thread, and raise `_Vanished` if a prune was at work between its pages.

    Such a listing could show neither a pruned checkpoint nor the newer one that took its place.
    """
    first, is_one_moment = await snapshot(source, EVERYTHING)
    if is_one_moment and not await lags(source, first):
        return Listing(source, first)
    second = Listing(source, await scan_caught_up(source))
    if {entry.key for entry in first if entry.kind in RECORD_TYPES} - {entry.key for entry in second.entries}:
        raise _Vanished
    return second


async def _require_fillable(held: Listing, records: Sequence[T], load: Load[T]) -> None:
    """Refuse a target that holds anything which the source does not. A copy may only add to a thread."""
    _require_not_half_deleted(held)
    if held.markers or not held.checkpoints:
        return
    target, in_source = held.thread, set()
    # An error or a question is replaced as a task is tried again, and so is the newest answer.
    unmatched = {
        (*write.ref, *write.slot): write
        for writes in held.visible_writes.values()
        for write in writes
        if write.slot[1] >= 0 or (write.slot[1] == WRITES_IDX_MAP[RESUME] and write.slot[0] != NULL_TASK_ID)
    }

    async def compare(item: T) -> None:
        record, _ = await load(item)
        ref = (names.fit(record.checkpoint_ns), record.checkpoint_id)
        if isinstance(record, CheckpointRecord):
            in_source.add(ref)
        elif isinstance(record, WriteRecord):
            slot = (*ref, names.fit(record.task_id), record.index)
            if slot in unmatched and await _continues(target, record, unmatched[slot]):
                unmatched.pop(slot, None)

    await in_stages(compare, [[item for item in records if item.kind in (Kind.CHECKPOINT, Kind.WRITE)]])
    own = [*(entry for entry in held.checkpoints if entry.ref not in in_source), *unmatched.values()]
    if own:
        raise ConfigurationError(
            f"The target thread has diverged from the source, or the source has since been pruned: it holds "
            f"what the source does not, at checkpoint {own[0].checkpoint_id!r}. "
            "A copy could mix their states, so nothing was stored. "
            "Copy into a new thread, or delete the target first."
        )


async def _continues(target: Thread, write: WriteRecord, held: Entry) -> bool:
    """Tell whether a write equals the target's, or is a list of answers that goes on from it."""
    own = None if held.digest == write.digest else await fetch_listed(target, held, WriteRecord)
    if own is None:
        return True
    with suppress(SealedError, DamagedThreadError):
        if own.channel == write.channel and own.value != write.value:
            old, new = target.serializer.load(own.value), target.serializer.load(write.value)
            is_list = write.channel == RESUME and isinstance(old, list) and isinstance(new, list)
            return bool(old == (new[: len(old)] if is_list else new))
    return (own.channel, own.value) == (write.channel, write.value)

"""Copying a thread. Checkpoints are stored after all else, so one that can be read is whole."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from ..errors import StoreUnavailableError
from ..format import tags
from ..format.entries import Entry, Filter, Kind
from ..format.records import RECORD_TYPES, Record
from ..format.tags import Tags
from ..progress import UNWATCHED, Progress
from . import unfinished
from .batches import in_stages
from .fetching import fetch
from .listing import Listing, scan
from .stores import Store
from .storing import store
from .thread import Thread

_OPERATION = "copy"


class _OfAKind(Protocol):
    @property
    def kind(self) -> str: ...


T = TypeVar("T", bound=_OfAKind)


async def copy_thread(source: Thread, target: Thread, progress: Progress = UNWATCHED) -> None:
    """IDs are kept. Where the target already has an item, the source's replaces it. It can be run again."""
    listing = await Listing.of(source)
    listing.require_finished()
    if listing.checkpoints:
        await fill(
            target, listing.latest, copy_stages(listing.entries), partial(read_for_copy, source), progress
        )


def copy_stages(things: Sequence[T]) -> list[list[T]]:
    """Those that stand for records, in the order for storing. Any other item is particular to its store."""
    records = [each for each in things if each.kind in RECORD_TYPES]
    return [[each for each in records if (each.kind == Kind.CHECKPOINT) == last] for last in (False, True)]


async def read_for_copy(source: Thread, entry: Entry) -> tuple[Record, Tags]:
    if (found := await fetch(source, entry.key, RECORD_TYPES[entry.kind])) is None:
        raise StoreUnavailableError("Part of the thread vanished while it was copied. Run the copy again.")
    return found[1], tags.portable(found[0])


async def fill(
    target: Thread,
    namespaces: Collection[str],
    staged: Sequence[Sequence[T]],
    load: Callable[[T], Awaitable[tuple[Record, Tags]]],
    progress: Progress,
) -> None:
    """Store what `load` gives for each. Until that is done, readers of these namespaces raise."""

    async def store_one(each: T) -> None:
        await store(target, *await load(each))

    async def store_all(_: Store) -> None:
        earlier = [entry for entry in await scan(target, Filter(Kind.CHECKPOINT)) if entry.unfinished]
        require_fillable(earlier)
        async with unfinished.marked(target, {*namespaces, *(each.ns for each in earlier)}, _OPERATION):
            await in_stages(store_one, staged, progress)

    await target.writing(store_all)


def require_fillable(markers: Iterable[Entry]) -> None:
    """A copy may finish an earlier copy, and no other operation."""
    for marker in markers:
        if marker.unfinished != _OPERATION:
            marker.require_finished()

"""Copying a thread. Checkpoints are stored after their writes, so one that can be read is whole."""

from ..errors import StoreUnavailableError
from ..format import tags
from ..format.entries import Entry, Filter, Kind
from ..format.records import RECORD_TYPES
from ..progress import UNWATCHED, Progress
from . import unfinished
from .batches import in_stages
from .fetching import fetch
from .listing import Listing, scan
from .stores import Store
from .storing import store
from .thread import Thread


async def copy_thread(source: Thread, target: Thread, progress: Progress = UNWATCHED) -> None:
    """IDs are kept. Where the target already has an item, the source's replaces it. It can be run again."""
    listing = await Listing.of(source)
    listing.require_finished()
    if not listing.checkpoints:
        return

    async def copy_one(entry: Entry) -> None:
        if (found := await fetch(source, entry.key, RECORD_TYPES[entry.kind])) is None:
            raise StoreUnavailableError(
                "Part of the thread vanished while it was copied. Run the copy again."
            )
        await store(target, found[1], tags.portable(found[0]))

    async def copy_all(_: Store) -> None:
        earlier = [entry for entry in await scan(target, Filter(Kind.CHECKPOINT)) if entry.unfinished]
        for marker in earlier:
            if marker.unfinished != "copy":
                marker.require_finished()
        async with unfinished.marked(target, {*listing.latest, *(each.ns for each in earlier)}, "copy"):
            await in_stages(copy_one, [listing.writes, listing.checkpoints], progress)

    await target.writing(copy_all)

"""Deleting a thread's history, and keeping what it needs to go on. It can be run again."""

from ..client.concurrency import gather
from ..format.entries import CheckpointRef, Entry, Kind
from ..progress import UNWATCHED, Progress
from .ancestry import ancestors_needed
from .deleting import remove
from .listing import Listing
from .thread import Thread


async def prune(thread: Thread, progress: Progress = UNWATCHED) -> None:
    await remove(thread, await prunable(await Listing.of(thread)), progress)


async def prunable(listing: Listing) -> list[Entry]:
    """All but each namespace's latest, the ancestors it needs, and what may belong to a step in progress."""
    listing.require_finished()
    kept: set[CheckpointRef] = set()
    needs = await gather(ancestors_needed(listing, latest) for latest in listing.latest.values())
    for ns, needed in zip(listing.latest, needs, strict=True):
        # If the latest has vanished, the next one's needs are unknown: leave that namespace alone.
        kept |= {entry.ref for entry in listing.namespaces[ns]} if needed is None else needed
    by_key = {entry.key: entry for entry in listing.entries}

    def is_past(entry: Entry) -> bool:
        latest = listing.latest.get(entry.ns)
        return latest is not None and entry.checkpoint_id < latest.checkpoint_id and entry.ref not in kept

    def is_superseded(part: Entry) -> bool:
        owner = by_key.get(part.owner_key)
        return bool(owner and owner.parts_digest != part.parts_digest and part.updated_at <= owner.updated_at)

    kinds = (Kind.CHECKPOINT, Kind.WRITE, Kind.CLAIM)
    past = (entry for entry in listing.entries if entry.kind in kinds and is_past(entry))
    return [*past, *(part for part in listing.parts if is_past(part) or is_superseded(part))]

"""Deleting a thread's history, and keeping what it needs to go on. It can be run again."""

from ..client.concurrency import gather
from ..format.entries import Entry, Kind
from ..progress import UNWATCHED, Progress
from .ancestry import ancestors_needed
from .deleting import remove
from .listing import Listing
from .pins import possible_pins
from .thread import Thread


async def prune(thread: Thread, progress: Progress = UNWATCHED) -> None:
    await remove(thread, await prunable(await Listing.of(thread)), progress)


async def prunable(listing: Listing, keep_last: int = 1) -> list[Entry]:
    """All but each namespace's newest checkpoints, a host's pin, what these need, and a step in progress."""
    listing.require_finished()
    heads = [entry for entries in listing.namespaces.values() for entry in entries[:keep_last]]
    heads += await possible_pins(listing)
    kept = {head.ref for head in heads}
    for head, needed in zip(
        heads, await gather(ancestors_needed(listing, head) for head in heads), strict=True
    ):
        # If it has vanished, the next one's needs are unknown: leave that namespace alone.
        kept |= {entry.ref for entry in listing.namespaces[head.ns]} if needed is None else needed

    def is_past(entry: Entry) -> bool:
        latest = listing.latest.get(entry.ns)
        return latest is not None and entry.checkpoint_id < latest.checkpoint_id and entry.ref not in kept

    kinds = (Kind.CHECKPOINT, Kind.WRITE, Kind.CLAIM, Kind.PART)
    past = [entry for entry in listing.entries if entry.kind in kinds and is_past(entry)]
    return [*past, *await _superseded(listing, [part for part in listing.parts if not is_past(part)])]


async def _superseded(listing: Listing, parts: list[Entry]) -> list[Entry]:
    """The parts whose item has since been replaced."""
    by_key = {entry.key: entry for entry in listing.entries}

    def outdates(owner: Entry | None, part: Entry) -> bool:
        return bool(owner and owner.parts_digest != part.parts_digest and part.updated_at <= owner.updated_at)

    async def confirmed(part: Entry) -> bool:
        owner = await listing.thread.get(part.owner_key)  # its listed tags may be incomplete
        return outdates(owner.entry if owner else None, part)

    return [part for part in parts if outdates(by_key.get(part.owner_key), part) and await confirmed(part)]

"""Deletes a thread, or some of its runs."""

from collections.abc import Collection
from contextlib import suppress

from ...client.api import NoSuchStore
from ...client.concurrency import gather
from ...format import markers, names
from ...format.entries import SEGMENT_KINDS, Entry, Kind
from ...format.records import CheckpointRecord
from ...progress import UNWATCHED, Progress
from ..items import fetch, marked, remove, store_markers
from ..listing import Listing, scan_caught_up
from ..needs import needs_of
from ..thread import Thread
from .prune import remove_unnamed_segments


async def delete_thread(thread: Thread, progress: Progress = UNWATCHED) -> None:
    """Delete all of the caller's items. A store that users share is deleted altogether."""
    thread.traffic.deletions += 1  # From now on, the runs of this saver look before they store.
    await thread.at_rest()  # Otherwise one of them could store something afterwards.
    thread.forget()
    if not thread.settings.user_isolation:
        if await thread.store.find(thread.client):
            await thread.client.delete_store(thread.store_name)
            thread.store.accept(None)
        return
    # It may have been made again, with other settings. One that was never seen is checked beside the listing.
    if thread.store.described and await thread.store.find(thread.client) is None:
        return
    listing = Listing(thread, await scan_caught_up(thread, any_format=True))
    namespaces = {*listing.latest, *(marker.ns for marker in listing.markers)}
    with suppress(NoSuchStore):
        async with marked(thread, namespaces, "delete"):
            await remove(thread, [entry for entry in listing.entries if not entry.unfinished], progress)
            if listing.checkpoints:
                # A run or its upkeep in another process may have added items meanwhile.
                late = await Listing.of(thread, any_format=True)
                await remove(thread, [entry for entry in late.entries if not entry.unfinished])


async def delete_runs(thread: Thread, run_ids: Collection[str]) -> None:
    """Delete the checkpoints and writes of these runs. What later runs built on them stays in their state."""
    wanted = set(map(names.run_digest, run_ids))

    async def run_of(entry: Entry) -> str:
        if entry.run_digest is not None:
            return entry.run_digest
        found = await fetch(thread, entry.key, CheckpointRecord)
        return names.run_digest(thread.serializer.load(found[1].metadata).get("run_id")) if found else ""

    await thread.at_rest()
    listing = Listing(thread, await scan_caught_up(thread))
    named = listing.of_kind(Kind.CHECKPOINT, Kind.TOMBSTONE)
    runs = await gather(map(run_of, named))
    tombstones = {
        entry.ref: markers.tombstone(*entry.ref, run)
        for entry, run in zip(named, runs, strict=True)
        if run in wanted
    }
    if not tombstones:
        return
    stays = (Kind.TOMBSTONE, *SEGMENT_KINDS)
    theirs = [entry for entry in listing.entries if entry.ref in tombstones and entry.kind not in stays]
    left = [entry for entry in listing.checkpoints if entry.ref not in tombstones]
    orphans = [
        entry for entry in left if (entry.ns, entry.parent_id) in tombstones and entry.needs_no_ancestor
    ]
    with suppress(NoSuchStore):
        await gather(map(thread.put, tombstones.values()))
        await store_markers(thread, (await needs_of(Listing(thread, orphans), orphans)).markers(listing))
        await remove(thread, theirs)
        if listing.of_kind(*SEGMENT_KINDS):
            await remove_unnamed_segments(await Listing.of(thread), only_past=False)
        await gather(thread.delete(tombstone.key) for tombstone in tombstones.values())

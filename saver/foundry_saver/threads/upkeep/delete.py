"""Deletes a thread, or some of its runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from ...client.api import NoSuchStore
from ...client.concurrency import gather
from ...format import markers, names
from ...format.entries import CheckpointRef, Entry, Kind
from ...format.records import CheckpointRecord
from ...progress import UNWATCHED, Progress
from ..delta import rollups
from ..items import fetch, marked, remove
from ..listing import Listing
from ..thread import Thread


async def delete_thread(thread: Thread, progress: Progress = UNWATCHED) -> None:
    """Delete all of the caller's items. A store that users share is deleted altogether."""
    await thread.wait_for_jobs()  # Otherwise one of them could store something afterwards.
    thread.activity.forget()
    if await thread.store.find(thread.client) is None:  # It may have been made again, with other settings.
        return
    if not thread.settings.user_isolation:
        await thread.client.delete_store(thread.store_name)
        thread.store.accept(None)
        return
    listing = await Listing.of(thread, any_format=True)
    namespaces = {*listing.latest, *(marker.ns for marker in listing.markers)}
    with suppress(NoSuchStore):
        async with marked(thread, namespaces, "delete"):
            await remove(thread, [entry for entry in listing.entries if not entry.unfinished], progress)
            if listing.checkpoints:
                # Another process's upkeep may have added items. If it adds more, it removes them itself.
                late = await Listing.of(thread, any_format=True)
                rolled_up = [write for write in late.writes if write.is_rollup_marker]
                await remove(thread, [*late.of_kind(*rollups.KINDS, Kind.CURSORS), *rolled_up])


async def delete_runs(thread: Thread, run_ids: Collection[str]) -> None:
    """Delete the checkpoints and writes of these runs."""
    wanted = set(map(names.run_digest, run_ids))

    async def describe(entry: Entry) -> tuple[str, str | None]:
        """Return the digest of a checkpoint's run id, and its parent's ID."""
        if entry.run_digest is not None:
            return entry.run_digest, entry.parent_id
        if (found := await fetch(thread, entry.key, CheckpointRecord)) is None:
            return "", None
        run_id = thread.serializer.load(found[1].metadata).get("run_id")
        return names.run_digest(run_id), found[1].parent_checkpoint_id

    await thread.wait_for_jobs()
    listing = await Listing.of(thread)
    named = listing.of_kind(Kind.CHECKPOINT, Kind.TOMBSTONE)
    described = list(zip(named, await gather(map(describe, named)), strict=True))
    tombstones = {
        entry.ref: markers.tombstone(*entry.ref, run) for entry, (run, _) in described if run in wanted
    }
    # The rollups of their descendants hold copies of their writes. These go first, while links lead to them.
    later = _descendants(tombstones, ((entry.ref, parent_id) for entry, (_, parent_id) in described))
    copies = [entry for entry in listing.of_kind(*rollups.KINDS) if entry.ref in later]
    theirs = [each for each in listing.entries if each.ref in tombstones and each.kind != Kind.TOMBSTONE]
    with suppress(NoSuchStore):
        await gather(map(thread.put, tombstones.values()))
        await remove(thread, copies)
        await remove(thread, theirs)
        await gather(thread.delete(tombstone.key) for tombstone in tombstones.values())


def _descendants(
    of: Iterable[CheckpointRef], parents: Iterable[tuple[CheckpointRef, str | None]]
) -> set[CheckpointRef]:
    children = defaultdict(list)
    for ref, parent_id in parents:
        children[ref[0], parent_id].append(ref)
    found, unvisited = set(), list(of)
    while unvisited:
        own = children.pop(unvisited.pop(), [])
        found.update(own)
        unvisited += own
    return found

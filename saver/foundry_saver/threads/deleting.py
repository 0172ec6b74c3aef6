"""Deleting a thread, or some of its runs. Each finishes its listing first, and can be run again.

Checkpoints are removed before their writes and parts, so a checkpoint that can be read is whole.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ..client.api import NoSuchStore
from ..client.concurrency import gather
from ..format import markers, names
from ..format.entries import Entry, Kind
from ..format.records import CheckpointRecord
from ..progress import UNWATCHED, Progress
from . import unfinished
from .batches import in_stages
from .fetching import fetch
from .listing import Listing
from .thread import Thread


async def delete_thread(thread: Thread, progress: Progress = UNWATCHED) -> None:
    thread.activity.clear()
    thread.stores.forget(thread.address)  # it may have been made again, with users of its own
    if await thread.stores.find(thread.client, thread.address) is None:
        return
    if not thread.stores.settings.user_isolation:
        await thread.client.delete_store(thread.store_name)
        thread.stores.forget(thread.address)
        return
    listing = await Listing.of(thread, any_format=True)
    namespaces = {*listing.latest, *(marker.ns for marker in listing.markers)}
    with suppress(NoSuchStore):
        async with unfinished.marked(thread, namespaces, "delete"):
            await remove(thread, [entry for entry in listing.entries if not entry.unfinished], progress)


async def delete_runs(thread: Thread, run_ids: Collection[str]) -> None:
    wanted = set(map(names.run_digest, run_ids))

    async def run_of(entry: Entry) -> str:
        if entry.run_digest is not None:
            return entry.run_digest
        found = await fetch(thread, entry.key, CheckpointRecord)
        return names.run_digest(thread.serializer.load(found[1].metadata).get("run_id")) if found else ""

    listing = await Listing.of(thread)
    named = [*listing.checkpoints, *(entry for entry in listing.entries if entry.kind == Kind.TOMBSTONE)]
    runs = zip(named, await gather(map(run_of, named)), strict=True)
    tombstones = {entry.ref: markers.tombstone(*entry.ref, run) for entry, run in runs if run in wanted}
    theirs = [each for each in listing.entries if each.ref in tombstones and each.kind != Kind.TOMBSTONE]
    with suppress(NoSuchStore):
        await gather(map(thread.put, tombstones.values()))
        await remove(thread, theirs)
        await gather(thread.delete(tombstone.key) for tombstone in tombstones.values())


async def remove(thread: Thread, entries: Sequence[Entry], progress: Progress = UNWATCHED) -> None:
    first = (Kind.CHECKPOINT, Kind.WRITE)
    stages = [[entry for entry in entries if entry.kind == kind] for kind in first]
    rest = [entry for entry in entries if entry.kind not in first]
    await in_stages(lambda entry: thread.delete(entry.key), [*stages, rest], progress)

"""Deleting a thread, or some of its runs. Each finishes its listing first, and can be run again.

Checkpoints are removed before their writes and parts, so a checkpoint that can be read is whole.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from ..client.api import NoSuchStore
from ..client.concurrency import gather
from ..format import markers, names
from ..format.entries import CheckpointRef, Entry, Kind
from ..format.records import CheckpointRecord
from ..progress import UNWATCHED, Progress
from . import unfinished
from .batches import in_stages
from .fetching import fetch
from .listing import Listing
from .thread import Thread


async def delete_thread(thread: Thread, progress: Progress = UNWATCHED) -> None:
    await thread.jobs.finished(thread.address)  # or one of them could store something afterwards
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

    async def describe(entry: Entry) -> tuple[str, str | None]:
        """Its run and its parent."""
        if entry.run_digest is not None:
            return entry.run_digest, entry.parent_id
        if (found := await fetch(thread, entry.key, CheckpointRecord)) is None:
            return "", None
        run_id = thread.serializer.load(found[1].metadata).get("run_id")
        return names.run_digest(run_id), found[1].parent_checkpoint_id

    await thread.jobs.finished(thread.address)
    listing = await Listing.of(thread)
    named = listing.of_kind(Kind.CHECKPOINT, Kind.TOMBSTONE)
    described = list(zip(named, await gather(map(describe, named)), strict=True))
    tombstones = {
        entry.ref: markers.tombstone(*entry.ref, run) for entry, (run, _) in described if run in wanted
    }
    # The rollups of their descendants hold copies of their writes. These go first, while links lead to them.
    later = _descendants(tombstones, ((entry.ref, parent_id) for entry, (_, parent_id) in described))
    copies = [entry for entry in listing.of_kind(Kind.ROLLUP, Kind.ROLLUP_PART) if entry.ref in later]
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


async def remove(thread: Thread, entries: Sequence[Entry], progress: Progress = UNWATCHED) -> None:
    first = [(Kind.CHECKPOINT,), (Kind.WRITE, Kind.ROLLUP)]
    stages = [[entry for entry in entries if entry.kind in kinds] for kinds in first]
    rest = [entry for entry in entries if not any(entry.kind in kinds for kinds in first)]
    await in_stages(lambda entry: thread.delete(entry.key), [*stages, rest], progress)

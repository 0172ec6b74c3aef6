"""Delete, prune and copy. Each finishes its listing before it changes anything, and can be run again.

Checkpoints are removed before their writes and parts, and stored after them, so a checkpoint that can
be read is whole. Where whole checkpoints could still add up to the wrong thread, a marker in each
namespace makes readers raise until the work is done.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..client.api import MAX_CONCURRENT_REQUESTS, NoSuchStore
from ..client.concurrency import gather
from ..errors import StoreUnavailableError
from ..format import hints
from ..format.entries import Entry, doomed_marker, unfinished_marker
from ..format.records import CheckpointRecord, WriteRecord
from .stores import Store
from .survey import Place, Survey, place
from .thread import Thread


@dataclass(frozen=True)
class Progress:
    """Told how many items a job has, and then of each as it is done."""

    begin: Callable[[int], object] = lambda total: None
    advance: Callable[[], object] = lambda: None


UNWATCHED = Progress()


async def delete(thread: Thread, progress: Progress = UNWATCHED) -> None:
    thread.ledger.clear()
    thread.stores.forget(thread.address)  # it may have been made again, with users of its own
    if await thread.stores.find(thread.client, thread.address) is None:
        return
    if not thread.stores.settings.user_isolation:
        await thread.client.delete_store(thread.store_name)
        thread.stores.forget(thread.address)
        return
    survey = await Survey.of(thread)
    try:
        markers = await _mark(thread, {*survey.heads, *(marker.ns for marker in survey.markers)}, "delete")
    except NoSuchStore:
        return
    await remove(thread, [entry for entry in survey.entries if not entry.unfinished], progress)
    await _unmark(thread, markers)


async def prunable(survey: Survey) -> list[Entry]:
    """All but each namespace's head, the ancestors it needs, and what may belong to a step in progress."""
    survey.require_finished()
    kept: set[Place] = set()
    needs = await gather(map(survey.ancestors_needed, survey.heads.values()))
    for ns, needed in zip(survey.heads, needs, strict=True):
        # If the head has vanished, the next one's needs are unknown: leave that namespace alone.
        kept |= set(map(place, survey.namespaces[ns])) if needed is None else needed
    by_key = {entry.key: entry for entry in survey.entries}

    def is_past(entry: Entry) -> bool:
        head = survey.heads.get(entry.ns)
        return head is not None and entry.checkpoint_id < head.checkpoint_id and place(entry) not in kept

    def is_superseded(part: Entry) -> bool:
        owner = by_key.get(part.tags.get("owner", ""))
        return bool(
            owner and owner.tags.get("parts") != part.tags["parts"] and part.updated_at <= owner.updated_at
        )

    past = (
        entry for entry in survey.entries if entry.kind in ("checkpoint", "write", "claim") and is_past(entry)
    )
    return [*past, *(part for part in survey.parts if is_past(part) or is_superseded(part))]


async def prune(thread: Thread, progress: Progress = UNWATCHED) -> None:
    await remove(thread, await prunable(await Survey.of(thread)), progress)


async def delete_runs(thread: Thread, run_ids: Collection[str]) -> None:
    run_tags = set(map(hints.run_tag, run_ids))

    async def run_of(entry: Entry) -> str:
        if "run" in entry.tags:
            return entry.tags["run"]
        found = await thread.read(entry.key, CheckpointRecord)
        return hints.run_tag(thread.undump(found[1].metadata).get("run_id")) if found else ""

    survey = await Survey.of(thread)
    named = [*survey.checkpoints, *(entry for entry in survey.entries if entry.kind == "doomed")]
    runs = zip(map(place, named), await gather(map(run_of, named)), strict=True)
    doomed = {where: doomed_marker(*where, run) for where, run in runs if run in run_tags}
    with suppress(NoSuchStore):
        await gather(map(thread.put, doomed.values()))
        await remove(
            thread, [each for each in survey.entries if place(each) in doomed and each.kind != "doomed"]
        )
        await gather(thread.delete(marker.key) for marker in doomed.values())


async def copy(source: Thread, target: Thread, progress: Progress = UNWATCHED) -> None:
    """IDs are kept. Where the target already has an item, the source's replaces it."""
    survey = await Survey.of(source)
    survey.require_finished()
    if not survey.checkpoints:
        return

    async def copy_one(entry: Entry) -> None:
        found = await source.read(entry.key, CheckpointRecord if entry.kind == "checkpoint" else WriteRecord)
        if found is None:
            raise StoreUnavailableError(
                "Part of the thread vanished while it was copied. Run the copy again."
            )
        await target.store(found[1], hints.portable_hints(found[0]))

    async def copy_all(_: Store) -> None:
        earlier = [entry for entry in await target.scan("checkpoint") if entry.unfinished]
        for marker in earlier:
            if marker.unfinished != "copy":
                marker.require_finished()
        markers = await _mark(target, {*survey.heads, *(marker.ns for marker in earlier)}, "copy")
        await _in_stages(copy_one, [survey.writes, survey.checkpoints], progress)
        await _unmark(target, markers)

    await target.writing(copy_all)


async def _mark(thread: Thread, namespaces: Collection[str], operation: str) -> list[str]:
    markers = [unfinished_marker(ns, operation) for ns in sorted(namespaces)]
    # The root's comes first and goes last, since every run reads the root first.
    for stage in (markers[:1], markers[1:]):
        await gather(map(thread.put, stage))
    return [marker.key for marker in markers]


async def _unmark(thread: Thread, keys: Sequence[str]) -> None:
    for stage in (keys[1:], keys[:1]):
        await gather(map(thread.delete, stage))


async def remove(thread: Thread, entries: Sequence[Entry], progress: Progress = UNWATCHED) -> None:
    checkpoints, writes = (
        [entry for entry in entries if entry.kind == kind] for kind in ("checkpoint", "write")
    )
    rest = [entry for entry in entries if entry.kind not in ("checkpoint", "write")]
    await _in_stages(lambda entry: thread.delete(entry.key), [checkpoints, writes, rest], progress)


async def _in_stages(
    action: Callable[[Entry], Awaitable[None]], stages: Sequence[Sequence[Entry]], progress: Progress
) -> None:
    async def drain(queue: Iterable[Entry]) -> None:
        for entry in queue:
            await action(entry)
            progress.advance()

    progress.begin(sum(map(len, stages)))
    for stage in stages:
        queue = iter(stage)  # shared, so that only so many values are in memory at once
        await gather(drain(queue) for _ in range(min(len(stage), MAX_CONCURRENT_REQUESTS)))

"""Transfers one thread.

What the target already has is compared with the source before anything is stored. Checkpoints then go oldest
first, each after its writes, so an interrupted transfer leaves an earlier state of the thread for the next
to finish. Last, both savers must give the same history for each `DeltaChannel`.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import RESUME

from ...errors import ConfigurationError, DamagedThreadError, StateTooLargeError
from ...format.entries import CheckpointRef
from ...format.tasks import NULL_TASK_ID
from .history import Lineage, TransferPlan, lineage_of, parent_of, plan_for, stand_in, with_ancestors
from .savers import SavedThread
from .translation import WritesByTask, by_task, task_paths, with_versions_for

logger = logging.getLogger("foundry_saver")

# These errors concern one thread. Any other is likely to meet every thread, and so stops the transfer.
REFUSALS = (ConfigurationError, DamagedThreadError, StateTooLargeError)


async def transfer_thread(source: SavedThread, target: SavedThread) -> int:
    """Store what the target lacks, and return the number of checkpoints that were new to it.

    One of `REFUSALS` is raised if the thread is missing or damaged, or cannot arrive whole.
    """
    source, target = source.refusing_lost_objects(), target.without_pruning()
    if not (lineage := await lineage_of(source)):
        raise ConfigurationError(
            "The source has no such thread. If it is a user's, transfer it inside acting_as(user_id=...)."
        )
    plan, present = await plan_for(source, lineage), await lineage_of(target)
    _require_no_others(lineage, present)
    shared = [ref for ref in plan.checkpoints if ref in present and not lineage[ref].is_stand_in]
    absent = plan.checkpoints.keys() - present.keys()
    parents = {lineage[ref].parent for ref in absent}
    # A thread that comes back has no use for the stand-ins that it was given on its way out.
    new = {ref for ref in absent if ref in parents or not lineage[ref].is_stand_in}
    behind = {ref for ref in shared if not present[ref].is_stand_in and await _is_behind(source, target, ref)}
    try:
        await _store_plan(source, target, plan, present, new, behind)
        latest = dict(sorted(lineage))
        for ref, channels in plan.branch_ends().items():
            await _require_same_history(source, target, ref, channels, is_latest=ref in latest.items())
    except REFUSALS:
        if not present:  # All that the target holds came from here, and may read as a shorter state.
            with suppress(NotImplementedError):
                await target.delete()
        raise
    return len(new)


def _require_no_others(source: Lineage, target: Lineage) -> None:
    """Besides the source's checkpoints, the target may only have ancestors that the source has pruned."""
    parents = (shape.parent for shape in source.values())
    if others := target.keys() - set(with_ancestors(target, [*source, *parents])):
        raise _diverged(f"the source lacks its checkpoint {max(each for _, each in others)}")


async def _is_behind(source: SavedThread, target: SavedThread, ref: CheckpointRef) -> bool:
    """Tell whether the source has stored writes on this checkpoint since it was transferred."""
    new, old = await source.get(ref), await target.get(ref)
    values = (each.checkpoint["channel_values"] for each in (new, old))
    if parent_of(new) != parent_of(old) or not _same(*values):
        raise _diverged(f"its checkpoint {ref[1]} differs from the source's")
    new_tasks, old_tasks = by_task(new.pending_writes), by_task(old.pending_writes)
    if not all(_grew_into(task_id, writes, new_tasks) for task_id, writes in old_tasks.items()):
        raise _diverged(f"the source lacks some of its writes on checkpoint {ref[1]}")
    return not _same(new_tasks, old_tasks)


def _grew_into(task_id: str, old: Sequence[tuple[str, Any]], tasks: WritesByTask) -> bool:
    """Tell whether a task's writes in `tasks` can be a later state of its `old` ones.

    Its results and its answers are only added to. Its error or its question is replaced.
    """

    def lists(writes: Sequence[tuple[str, Any]]) -> tuple[list[Any], list[Any]]:
        answers = dict(writes).get(RESUME) if task_id != NULL_TASK_ID else None
        return [write for write in writes if write[0] not in WRITES_IDX_MAP], list(answers or ())

    new = tasks.get(task_id, [])
    return dict(old).keys() <= dict(new).keys() and all(
        _same(earlier, later[: len(earlier)]) for earlier, later in zip(lists(old), lists(new), strict=True)
    )


async def _store_plan(
    source: SavedThread,
    target: SavedThread,
    plan: TransferPlan,
    present: Lineage,
    new: set[CheckpointRef],
    behind: set[CheckpointRef],
) -> None:
    stand_ins = {ref: histories for ref, histories in plan.stand_ins.items() if ref not in present}
    for ref, shape in plan.checkpoints.items():
        if ref in behind:
            await _store_writes(target, ref, await source.get(ref), again=True)
        elif ref in new:
            saved = await source.get(ref)
            if shape.parent in stand_ins:
                await _store(target, shape.parent, stand_in(saved, stand_ins.pop(shape.parent)))
            await _store(target, ref, saved)


async def _store(target: SavedThread, ref: CheckpointRef, saved: CheckpointTuple) -> None:
    checkpoint = with_versions_for(target.saver.saver, saved.checkpoint)
    await _store_writes(target, ref, saved, again=False)
    await target.put(ref[0], parent_of(saved), checkpoint, saved.metadata)


async def _store_writes(
    target: SavedThread, ref: CheckpointRef, saved: CheckpointTuple, *, again: bool
) -> None:
    tasks = by_task(saved.pending_writes)
    paths = task_paths(saved.checkpoint, tasks)
    for task_id, writes in tasks.items():
        await target.put_writes(ref, writes, task_id, paths[task_id])
        special = [write for write in writes if write[0] in WRITES_IDX_MAP]
        if again and 0 < len(special) < len(writes):  # Some savers replace these only if they come alone.
            await target.put_writes(ref, special, task_id, paths[task_id])


async def _require_same_history(
    source: SavedThread, target: SavedThread, ref: CheckpointRef, channels: set[str], *, is_latest: bool
) -> None:
    own, arrived = await source.histories(ref, channels), await target.histories(ref, channels)
    for channel in sorted(channels):
        both = own[channel], arrived[channel]
        if _same(*([each.get("seed"), [write[2] for write in each["writes"]]] for each in both)):
            continue
        # A rollup leaves out what another branch adds to an ancestor later, and a transfer moves no rollup.
        if len(arrived[channel]["writes"]) <= len(own[channel]["writes"]):
            raise ConfigurationError(
                f"The target does not rebuild the DeltaChannel {channel!r} as the source does. Either "
                "its serde reads the values differently, or it replays parallel writes in another order, as "
                "savers did before langgraph-checkpoint 4.3. Once that is mended, delete the thread there if "
                "it exists, and transfer it again."
            )
        if is_latest:
            raise ConfigurationError(
                f"In the target, the latest state of the DeltaChannel {channel!r} would gain writes that "
                "another branch added to a checkpoint that they share. Prune the thread, which drops "
                "that branch, and transfer it again."
            )
        logger.warning(
            "In the target's thread %r, the old checkpoint %r also shows what another branch wrote to the "
            "DeltaChannel %r, as it would if the graph had run on one of LangGraph's own savers.",
            source.thread_id,
            ref[1],
            channel,
        )


def _same(first: Any, second: Any) -> bool:
    """Compare two values, even such as NaN and arrays, for which `==` does not tell."""
    with suppress(ValueError):
        if first == second:
            return True
    if isinstance(first, dict) and isinstance(second, dict):  # A database may reorder the keys.
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    serde = JsonPlusSerializer(pickle_fallback=True)
    return serde.dumps_typed(first) == serde.dumps_typed(second)


def _diverged(how: str) -> ConfigurationError:
    return ConfigurationError(
        f"The target's thread has diverged: {how}. To replace it, delete it there first."
    )

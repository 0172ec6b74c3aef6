"""Transfers one thread.

Both ends are listed once, and compared before anything is stored. What the target lacks is then handed to
it, oldest first.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME

from ...errors import ConfigurationError, DamagedThreadError, StateTooLargeError
from ...format.entries import CheckpointRef
from ...format.tasks import NULL_TASK_ID
from .history import DeltaChannels, stand_in
from .savers import SavedThread
from .snapshot import Arrival, Snapshot, parent_of
from .spool import Spool
from .translation import are_same, by_task, with_versions_for

# These errors concern one thread. Any other is likely to meet every thread, and so stops the transfer.
REFUSALS = (ConfigurationError, DamagedThreadError, StateTooLargeError)

Writes = Sequence[tuple[str, Any]]


async def transfer_thread(source: SavedThread, target: SavedThread) -> int:
    """Store what the target lacks, and return the number of checkpoints that were new to it.

    One of `REFUSALS` is raised if the thread is missing or damaged, or cannot arrive whole.
    """
    with Spool() as spool:
        wanted = await source.snapshot(spool)
        _require_movable(wanted)
        delta = DeltaChannels(source, wanted)
        await delta.read_pruned()
        held = await target.snapshot(spool)
        difference = _Difference(wanted, held)
        try:
            await target.store(difference.arrivals(target, delta), is_new=not held.shapes)
            await delta.require_same_in(target)
        except REFUSALS:
            if not held.shapes:  # All that the target holds came from here, and may read as a shorter state.
                with suppress(NotImplementedError):
                    await target.delete()
            raise
    return len(difference.new)


def _require_movable(source: Snapshot) -> None:
    if not source.shapes:
        raise ConfigurationError(
            "The source has no such thread. If it is a user's, transfer it inside acting_as(user_id=...)."
        )
    if any(shape.has_transcript for shape in source.shapes.values()):
        raise ConfigurationError("The thread has a TranscriptChannel, whose messages cannot be moved.")


class _Difference:
    """What the target lacks. Making one raises `ConfigurationError` if the target has diverged."""

    def __init__(self, source: Snapshot, target: Snapshot) -> None:
        self._source, self._target = source, target
        self._require_no_others()
        absent = source.shapes.keys() - target.shapes.keys()
        parents = {source.shapes[ref].parent for ref in absent}
        # A thread that comes back has no use for the stand-ins that it was given on its way out.
        self.new = {ref for ref in absent if ref in parents or not source.shapes[ref].is_stand_in}
        self._later_tasks = {
            ref: _later_tasks(source.get(ref), target.get(ref))
            for ref in sorted(source.shapes.keys() - absent)
            if not (source.shapes[ref].is_stand_in or target.shapes[ref].is_stand_in)
        }

    def arrivals(self, target: SavedThread, delta: DeltaChannels) -> Iterator[Arrival]:
        """Yield what is to be stored, oldest first. A stand-in comes before its first child."""

        def whole(ref: CheckpointRef, saved: CheckpointTuple) -> Arrival:
            saved = saved._replace(checkpoint=with_versions_for(target.saver, saved.checkpoint))
            return Arrival(ref, saved, by_task(saved.pending_writes), is_new=True)

        pruned = {ref: histories for ref, histories in delta.pruned.items() if ref not in self._target.shapes}
        for ref in self._source.oldest_first():
            if ref in self.new:
                saved, parent = self._source.get(ref), self._source.shapes[ref].parent
                if parent in pruned:
                    yield whole(parent, stand_in(saved, pruned.pop(parent)))
                yield whole(ref, saved)
            elif self._later_tasks.get(ref):
                saved = self._source.get(ref)
                tasks = by_task(saved.pending_writes)
                yield Arrival(
                    ref, saved, {task: tasks[task] for task in self._later_tasks[ref]}, is_new=False
                )

    def _require_no_others(self) -> None:
        """Besides the source's checkpoints, the target may only have ancestors that the source has pruned."""
        parents = [shape.parent for shape in self._source.shapes.values()]
        others = self._target.shapes.keys() - self._target.with_ancestors([*self._source.shapes, *parents])
        if others:
            raise _diverged(f"the source lacks its checkpoint {max(ref[1] for ref in others)}")


def _later_tasks(new: CheckpointTuple, old: CheckpointTuple) -> list[str]:
    """Name the tasks that have stored writes on this checkpoint since it was transferred."""
    has_same_values = are_same(new.checkpoint["channel_values"], old.checkpoint["channel_values"])
    if parent_of(new) != parent_of(old) or not has_same_values:
        raise _diverged(f"its checkpoint {old.checkpoint['id']} differs from the source's")
    new_tasks, old_tasks = by_task(new.pending_writes), by_task(old.pending_writes)
    for task_id, writes in old_tasks.items():
        if not _grew_into(task_id, writes, new_tasks.get(task_id, [])):
            raise _diverged(f"the source lacks some of its writes on checkpoint {old.checkpoint['id']}")
    return [task_id for task_id, writes in new_tasks.items() if not are_same(writes, old_tasks.get(task_id))]


def _grew_into(task_id: str, old: Writes, new: Writes) -> bool:
    """Tell whether a task's `new` writes can be a later state of its `old` ones.

    Its results and its answers are only added to. Its error or its question is replaced.
    """

    def lists(writes: Writes) -> tuple[list[Any], list[Any]]:
        answers = dict(writes).get(RESUME) if task_id != NULL_TASK_ID else None
        return [write for write in writes if write[0] not in WRITES_IDX_MAP], list(answers or ())

    return dict(old).keys() <= dict(new).keys() and all(
        are_same(earlier, later[: len(earlier)])
        for earlier, later in zip(lists(old), lists(new), strict=True)
    )


def _diverged(how: str) -> ConfigurationError:
    return ConfigurationError(
        f"The target's thread has diverged: {how}. To replace it, delete it there first."
    )

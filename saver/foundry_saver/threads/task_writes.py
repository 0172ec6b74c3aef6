"""Storing a task's writes so that readers see all of them or none, with no transaction to lean on.

- Special writes replace their predecessors, and go first: a task must not look successful before
  its error is stored, nor ask its next question before its last answer is.
- Of a real task's ordinary writes, the first complete set wins. An incomplete one is replaced in place,
  under the published keys, so that the published saver never sees two attempts side by side.
- The null task keeps the first value at each index, and takes new indexes.

A failed call leaves an incomplete set, which format/tasks.py hides.
"""

from collections.abc import Mapping, Sequence

from ..client.worker import gather
from ..errors import StoreUnavailableError
from ..format import items, names, tasks
from ..format.entries import Entry
from ..format.records import WriteRecord
from ..format.tasks import NULL_TASK_ID, WriteSet
from .thread import CREATE, Thread

MAX_ROUNDS = 10


async def store_task(thread: Thread, writes: Sequence[WriteRecord]) -> int | None:
    """Gives the store's time, when some reply told it."""
    now = None
    # The answer has the lowest index of the special writes.
    for write in sorted((write for write in writes if write.index < 0), key=lambda write: write.index):
        now = await thread.store(write, {})
    if ordinary := [write for write in writes if write.index >= 0]:
        attempt = _Attempt(thread, ordinary)
        await attempt.store()
        now = attempt.now or now
    return now


class _Attempt:
    def __init__(self, thread: Thread, writes: list[WriteRecord]) -> None:
        self.now: int | None = None
        self._thread = thread
        self._writes = writes
        self._set = WriteSet.of(writes)
        self._is_null = writes[0].task_id == NULL_TASK_ID

    async def store(self) -> None:
        # Usually nothing is there yet. An earlier attempt would show as a conflict at index 0.
        hopeful = (
            not self._is_null and self._writes[0].index == 0 and not any(map(items.is_large, self._writes))
        )
        if hopeful and await self._take(self._writes, {}):
            return
        for failures in range(MAX_ROUNDS):
            if await self._settle():
                return
            if failures:  # a rival is at work: let one of us finish
                await self._thread.client.pause(failures, self._set.digest)
        raise StoreUnavailableError(
            "Another process kept storing other results for the same task. "
            "Run a thread in one place at a time."
        )

    async def _settle(self) -> bool:
        """One look at what is stored, and one try at mending it. True when nothing was left to do."""
        held = await self._held()
        counted = {entry.slot[1] for entry in tasks.visible(held.values())}
        wanted = [write for write in self._writes if write.index not in counted]
        if counted and not self._is_null:
            wanted = []
        kept = counted.union(write.index for write in wanted)
        surplus = [entry for index, entry in held.items() if index not in kept]
        await gather(self._thread.delete(entry.key, entry.etag) for entry in surplus)
        if wanted:
            await self._take(wanted, held)
        return not wanted

    async def _held(self) -> dict[int, Entry]:
        """The task's ordinary writes, fetched by key because a listing may lag."""
        first = self._writes[0]
        held: dict[int, Entry] = {}
        looked, end = 0, self._set.last_index + 1
        while looked < end:
            place = (first.checkpoint_ns, first.checkpoint_id, first.task_id)
            keys = [names.write_key(*place, index) for index in range(looked, end)]
            held |= {
                found.entry.slot[1]: found.entry
                for found in await gather(map(self._thread.get, keys))
                if found
            }
            named = filter(None, map(WriteSet.named_by, held.values()))
            looked, end = end, max([end, *(each.last_index + 1 for each in named)])
        return held

    async def _take(self, writes: list[WriteRecord], held: Mapping[int, Entry]) -> bool:
        # One write goes alone: the first, where rivals meet, or the null task's last, which shows the rest.
        for stage in (writes[:-1], writes[-1:]) if self._is_null else (writes[:1], writes[1:]):
            if not all(await gather(self._take_slot(write, held.get(write.index)) for write in stage)):
                return False
        return True

    async def _take_slot(self, write: WriteRecord, holder: Entry | None) -> bool:
        if holder and WriteSet.named_by(holder) == self._set:
            return True
        now = await self._thread.store(write, self._set.tags, holder.etag if holder else CREATE)
        if now is not None:
            self.now = now
            self._thread.remember(write)
        return now is not None

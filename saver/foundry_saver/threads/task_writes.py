"""Storing a task's writes so that readers see all of them or none, with no transaction to lean on.

- Special writes replace their predecessors, and go first: a task must not look successful before its error
  is stored. A task's next question and its answers so far must show together, or an answer would be given to
  a question that nobody saw. So the question holds those answers too, and goes before their own item.
- Of a real task's ordinary writes, the first complete set wins. An incomplete one is replaced in place,
  under the published keys, since the published saver shows every write that it finds. One that shares
  no slot with the new set stays, hidden: looking for it would cost every task a round trip.
- An incomplete set may belong to a process that is still at work. So before any of it is replaced,
  every slot is claimed and read again: by then that set is either complete, or can no longer become so.
- The null task keeps the first value at each index, and takes new indexes. So does a task that its writer
  knew to be finished: a run has run it again, or `update_state` writes as its node.

A failed call leaves an incomplete set, which format/tasks.py hides.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from ..client.concurrency import gather
from ..errors import StoreUnavailableError
from ..format import items, markers, tags, tasks
from ..format.entries import Kind
from ..format.items import Fetched
from ..format.records import WriteRecord
from ..format.tasks import NULL_TASK_ID
from .items import store
from .thread import CREATE, REPLACE, Thread

MAX_ROUNDS = 24


async def store_task(thread: Thread, writes: Sequence[WriteRecord], *, is_rerun: bool = False) -> None:
    """Store one task's writes."""
    special = {write.channel: write for write in writes if write.index < 0}
    question = special.pop(INTERRUPT, None)
    if question:
        answers = special[RESUME].value if RESUME in special and question.task_id != NULL_TASK_ID else None
        await store(thread, replace(question, answers=answers), {}, REPLACE)
    for write in special.values():
        await store(thread, write, {}, REPLACE)
    ordinary = [write for write in writes if write.index >= 0]
    if ordinary:
        await _Attempt(thread, ordinary, is_rerun).store()


class _Attempt:
    def __init__(self, thread: Thread, writes: list[WriteRecord], is_rerun: bool) -> None:
        self._thread = thread
        self._writes = writes
        self._set = tasks.set_of(writes)
        self._is_null = writes[0].task_id == NULL_TASK_ID
        self._may_add = self._is_null or is_rerun
        self._adds = False  # Set once a real task is known to have a complete set.
        self._slots = self._set.last_index + 1  # Some attempt is known to use so many.

    async def store(self) -> None:
        # Usually nothing is there yet. An earlier attempt would show as a conflict.
        is_large = any(items.is_large(write, self._thread.settings.tuning) for write in self._writes)
        hopeful = self._writes[0].index == 0 and not (self._may_add or is_large)
        if hopeful and all(await gather(self._take_slot(write, None) for write in self._writes)):
            return
        contests = 0
        for _ in range(MAX_ROUNDS):
            held = await self._held()
            counted = {
                entry.slot[1] for entry in tasks.visible(e for e, _ in held.values() if e.kind == Kind.WRITE)
            }
            spare = {index: found for index, found in held.items() if index not in counted}
            wanted = [write for write in self._writes if write.index not in counted]
            if not wanted or (counted and not self._may_add):
                await self._delete(spare.values())
                return
            self._adds = bool(counted) and not self._is_null
            if all(map(self._is_mine, spare.values())):
                kept = {write.index for write in wanted}
                await self._delete(spare[i] for i in spare.keys() - kept if spare[i].entry.kind == Kind.WRITE)
                await self._take(wanted, spare)
                continue
            if contests:  # A rival is alive, so give it time to finish.
                await self._thread.client.pause(contests, self._set.digest)
            await gather(
                self._claim(index, held.get(index)) for index in range(self._slots) if index not in counted
            )
            contests += 1
        raise StoreUnavailableError(
            "Another process kept storing other results for the same task. "
            "Run a thread in one place at a time."
        )

    async def _held(self) -> dict[int, Fetched]:
        """Fetch what is in the task's slots, by key because a listing may lag."""
        held: dict[int, Fetched] = {}
        looked = 0
        while looked < self._slots:
            indexes = range(looked, self._slots)
            looked = self._slots
            fetched = await gather(self._thread.get(self._at(index).key) for index in indexes)
            held |= {index: found for index, found in zip(indexes, fetched, strict=True) if found}
            for found in held.values():
                if found.entry.write_set:
                    self._slots = max(self._slots, found.entry.write_set.last_index + 1)
        return held

    def _is_mine(self, found: Fetched) -> bool:
        claim = found.entry.claimed_by
        return claim == self._set.digest if claim else found.entry.write_set == self._set

    async def _claim(self, index: int, found: Fetched | None) -> None:
        """Change a slot's etag but not its content, so that a rival's write to it fails."""
        if found is None:
            await self._thread.put(markers.claim(self._at(index), self._set), CREATE)
        elif not self._is_mine(found):
            await self._thread.put(found.retagged(tags.claimed_by(self._set)), found.entry.etag)

    async def _take(self, writes: list[WriteRecord], held: Mapping[int, Fetched]) -> bool:
        # One write goes alone: the first, where rivals meet, or an addition's last, which shows the rest.
        last_alone = self._is_null or self._adds
        for stage in (writes[:-1], writes[-1:]) if last_alone else (writes[:1], writes[1:]):
            if not all(await gather(self._take_slot(write, held.get(write.index)) for write in stage)):
                return False
        return True

    async def _take_slot(self, write: WriteRecord, holder: Fetched | None) -> bool:
        if holder and (holder.entry.write_set, holder.entry.is_addition) == (self._set, self._adds):
            return True
        condition = holder.entry.etag if holder else CREATE
        own = tags.write_set(self._set) | (tags.addition() if self._adds else {})
        return await store(self._thread, write, own, condition, remember=True) is not None

    async def _delete(self, slots: Iterable[Fetched]) -> None:
        await gather(self._thread.delete(entry.key, entry.etag) for entry, _ in slots)

    def _at(self, index: int) -> WriteRecord:
        return replace(self._writes[0], index=index)

"""These are the calls that LangGraph makes in a run, with the details left to the seed."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from foundry_saver.client.concurrency import both, gather
from foundry_saver.errors import DamagedThreadError
from foundry_saver.format.tasks import NULL_TASK_ID

from .coverage import LARGE_BYTES
from .model import CheckpointKey, Slot, Stored, Writes
from .recorder import Recorder, seen

OFTEN, SELDOM = "log", "files"  # The names say how often each channel is written.


@dataclass
class _Step:
    """This is what a run knows of the checkpoint that it stands on."""

    place: CheckpointKey
    number: int = -1
    written: set[str] = field(default_factory=set)  # These channels have a version.
    tasks: dict[Slot, Writes] = field(default_factory=dict)


class ModelGraph:
    """This stands in for a compiled graph. The differential test runs real ones."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._snapshot_share = rng.choice([0, 0.05, 0.25])
        self._deltas = rng.choice([(), (OFTEN,), (OFTEN, SELDOM), (OFTEN, SELDOM)])
        self._large_share = rng.choice([0, 0, 0.05, 0.15])
        self._special_share = rng.choice([0, 0.1, 0.6])
        self._skew = rng.choice([1, 1, 4])
        # Each user has a counter, so that two users have checkpoints with the same IDs.
        self._serials: defaultdict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(1))
        self._attempts = itertools.count(1)

    async def load(self, recorder: Recorder, ns: str, pin: CheckpointKey | None = None) -> _Step | None:
        """Begin a run, by reading a checkpoint and the channels that it does not hold."""
        if (found := await recorder.load(ns, pin)) is None:
            return None
        start = seen(found)
        if channels := [channel for channel in self._deltas if channel not in start.values]:
            await recorder.rebuild(start.place, channels)
        written = {OFTEN, SELDOM}.intersection(found.checkpoint["channel_versions"])
        return _Step(start.place, found.metadata["step"], written, dict(start.tasks))

    async def run(self, recorder: Recorder, ns: str, pin: CheckpointKey | None, steps: int) -> None:
        """Play a turn that finishes, pauses or fails. A host moves its pin unless the turn fails."""
        model = recorder.model
        try:
            step = await self.load(recorder, ns, pin)
        except DamagedThreadError:
            model.pin = None if pin == model.pin else model.pin  # The error advises this.
            raise
        began_at = step.place if step else None
        ending = self._rng.choices([None, INTERRUPT, ERROR], [3, 1, 1])[0]
        if step:
            await self._run_tasks(recorder, step)
        for left in reversed(range(steps)):
            parent, step = step, _Step(self._new_place(model.user, ns, "b"))
            stored = self._checkpoint(step, parent, began_at, is_final=not left and not ending)
            stored = stored if parent else stored._replace(anew_from=pin)
            storing = recorder.put(step.place, stored, step.number, step.written)
            if left and self._rng.random() < 0.5:  # This is what async durability does.
                await both(storing, self._run_tasks(recorder, step))
            else:
                await storing
                if left:
                    await self._run_tasks(recorder, step)
        assert step
        if ending:
            await recorder.put_writes(step.place, "task-0", ((ending, self._value(step.place)),))
        if ending != ERROR and not ns:
            model.turn_ends.add(step.place)
            model.pin = step.place

    async def backfill(self, recorder: Recorder) -> None:
        """Store a checkpoint whose ID is below all others."""
        step = _Step(self._new_place(recorder.model.user, "", "a"))
        await recorder.put(step.place, self._checkpoint(step, None, None, is_final=False), step.number, ())

    async def rerun(self, recorder: Recorder, place: CheckpointKey, task_id: str) -> None:
        """Run one task, which may have been tried before, or be running in another process."""
        if found := await recorder.load(place.ns, place):
            recorder.leave_run()  # A run that knew the task to be finished could add to its writes.
            await self._run_task(recorder, _Step(place, tasks=dict(seen(found).tasks)), task_id)

    async def _run_tasks(self, recorder: Recorder, step: _Step) -> None:
        task_ids = [f"task-{number}" for number in range(self._rng.choice([0, 1, 1, 1, 2]))]
        task_ids = [each for each in task_ids if Slot(each) not in step.tasks]
        if self._rng.random() < 0.15:
            task_ids.append(NULL_TASK_ID)
        await gather(self._run_task(recorder, step, task_id) for task_id in task_ids)

    async def _run_task(self, recorder: Recorder, step: _Step, task_id: str) -> None:
        size = self._rng.choice([1, 1, 2, 3])
        special: Writes = ()
        if task_id == NULL_TASK_ID:  # Its whole list is sent again as it grows.
            earlier, channels = step.tasks.get(Slot(task_id), ()), [OFTEN] * size
        else:
            earlier, channels = (), self._rng.choices([OFTEN, SELDOM], [9, 1], k=size)
            if self._rng.random() < self._special_share:
                special = ((self._rng.choice([RESUME, RESUME, ERROR]), self._value(step.place)),)
        writes = (*earlier, *((channel, self._value(step.place)) for channel in channels))
        await recorder.put_writes(step.place, task_id, (*special, *writes))
        step.tasks[Slot(task_id)] = writes

    def _checkpoint(
        self, step: _Step, parent: _Step | None, began_at: CheckpointKey | None, *, is_final: bool
    ) -> Stored:
        tasks = {slot: writes for slot, writes in parent.tasks.items() if not slot.special} if parent else {}
        if parent:
            step.number = parent.number + 1
            step.written = parent.written | {channel for writes in tasks.values() for channel, _ in writes}
        values: dict[str, Any] = {"payload": self._value(step.place)}
        if not is_final:
            values["branch:to:node"] = None
        for channel in sorted(step.written):
            share = self._snapshot_share if channel == OFTEN else 0.03
            if channel not in self._deltas or self._rng.random() < share:
                values[channel] = [step.place.id, next(self._attempts)]
        built_from = dict(tasks)
        deltas = frozenset(self._deltas).difference(values)
        return Stored(parent.place if parent else None, values, deltas, built_from, is_final, began_at)

    def _new_place(self, user: str, ns: str, era: str) -> CheckpointKey:
        """IDs mostly rise, as from replicas whose clocks differ a little."""
        serial = next(self._serials[user])
        return CheckpointKey(f"{era}{serial + self._rng.randrange(self._skew):03}-{serial}", ns)

    def _value(self, place: CheckpointKey) -> list[Any]:
        is_large = self._rng.random() < self._large_share
        return [place.id, next(self._attempts), self._rng.randbytes(LARGE_BYTES) if is_large else b""]

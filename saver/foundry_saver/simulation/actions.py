"""What a simulated user does. Planning an action widens the model; acknowledging it narrows the model."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, PendingWrite, empty_checkpoint

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..saver import FoundryCheckpointSaver as Saver
from ..threads.reading import config_of
from . import invariants
from .invariants import Violation
from .model import Model, Place, Results, Seen, Stored

CHANNEL = "log"


@dataclass(frozen=True)
class Action:
    name: str
    model: Model
    run: Callable[[Saver], Awaitable[object]]
    acknowledge: Callable[[], object] = lambda: None


def results(place: Place, attempt: int, size: int, ballast: bytes) -> Results:
    """Values that tell where they were written."""
    return tuple([*place, attempt, index, ballast if index == size - 1 else b""] for index in range(size))


def put(model: Model, place: Place, stored: Stored, tasks: dict[str, Results]) -> Action:
    """Store a checkpoint and, racing with it, some tasks on it."""
    model.possible[place] = stored
    writes = [write(model, place, task_id, values) for task_id, values in tasks.items()]
    checkpoint = empty_checkpoint()
    checkpoint.update({"id": place.id, "ts": "", "channel_versions": {CHANNEL: 1}})
    checkpoint["channel_values"] = {"payload": stored.payload, **({} if stored.is_delta else {CHANNEL: []})}
    metadata = {
        "owner": model.user,
        "counters_since_delta_snapshot": {CHANNEL: (1, 1)} if stored.is_delta else {},
    }
    parent = config_of(model.thread_id, place.ns, stored.parent.id if stored.parent else "")

    async def run(saver: Saver) -> None:
        await saver.aget_tuple(parent)  # as LangGraph does before it writes
        storing = saver.aput(parent, checkpoint, cast(CheckpointMetadata, metadata), {})
        await gather([storing, *(_store_task(saver, model, place, *task) for task in tasks.items())])

    def acknowledge() -> None:
        model.certain.add(place)
        for each in writes:
            each.acknowledge()

    return Action(f"put {place}", model, run, acknowledge)


def write(model: Model, place: Place, task_id: str, values: Results) -> Action:
    task = model.task(place, task_id)
    if not task.settled:
        task.attempts.append(values)

    async def run(saver: Saver) -> None:
        await saver.aget_tuple(config_of(model.thread_id, place.ns, place.id))
        await _store_task(saver, model, place, task_id, values)

    return Action(f"write {task_id} on {place}", model, run, lambda: setattr(task, "settled", True))


def prune(model: Model) -> Action:
    live = model.live()
    model.certain &= live
    return Action(
        "prune", model, lambda saver: saver.aprune([model.thread_id]), lambda: model.keep_only(live)
    )


def delete(model: Model) -> Action:
    model.certain, model.deleting = set(), True

    def acknowledge() -> None:
        model.keep_only(set())
        model.deleting = False

    return Action("delete", model, lambda saver: saver.adelete_thread(model.thread_id), acknowledge)


def read_history(model: Model, *, stale: bool, learn: bool = False) -> Action:
    history: list[Seen] = []

    async def run(saver: Saver) -> None:
        try:
            listing = saver.alist({"configurable": {"thread_id": model.thread_id}})
            history.extend([_seen(found) async for found in listing])
        except DamagedThreadError as error:
            raise _unless(model.deleting, error) from None
        invariants.check_history(model, history, stale=stale)

    return Action("history", model, run, lambda: model.learn(history) if learn else None)


def read_latest(model: Model, ns: str, *, stale: bool) -> Action:
    """Load the latest checkpoint and rebuild its channel, as the start of a run does."""

    async def run(saver: Saver) -> None:
        may_be_damaged = model.deleting
        try:
            found = await saver.aget_tuple(config_of(model.thread_id, ns, ""))
            invariants.check_latest(model, ns, _seen(found) if found else None, stale=stale)
            if found is None or not model.possible[place := _seen(found).place].is_delta:
                return
            may_be_damaged = stale or not model.certain.issuperset([place, *model.chain(place)])
            histories = await saver.aget_delta_channel_history(config=found.config, channels=[CHANNEL])
        except DamagedThreadError as error:
            raise _unless(may_be_damaged, error) from None
        by_place = defaultdict(list)
        for pending in histories[CHANNEL]["writes"]:
            by_place[Place(*pending[2][:2])].append(pending)
        invariants.check_delta(
            model, place, {each: _tasks(own) for each, own in by_place.items()}, stale=stale
        )

    return Action(f"latest of {ns[:10]!r}", model, run)


async def _store_task(saver: Saver, model: Model, place: Place, task_id: str, values: Results) -> None:
    writes = [(CHANNEL, value) for value in values]
    await saver.aput_writes(config_of(model.thread_id, place.ns, place.id), writes, task_id)


def _unless(is_expected: bool, error: DamagedThreadError) -> Exception:
    return error if is_expected else Violation("nothing lost", f"a sound thread read as damaged: {error}")


def _seen(found: CheckpointTuple) -> Seen:
    place = Place(found.checkpoint["id"], found.config["configurable"]["checkpoint_ns"])
    owner = str(found.metadata.get("owner"))
    return Seen(
        place, owner, found.checkpoint["channel_values"]["payload"], _tasks(found.pending_writes or [])
    )


def _tasks(writes: Iterable[PendingWrite]) -> dict[str, Results]:
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for task_id, _, value in writes:
        values[task_id].append(value)
    return {task_id: tuple(own) for task_id, own in values.items()}

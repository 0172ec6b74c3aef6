"""Each invariant has one checker, which yields what is wrong with a read."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from foundry_saver.format.tasks import NULL_TASK_ID

from .model import NEVER, Attempt, CheckpointKey, Model, Read, Slot, Writes

Checker = Callable[[Model, Read], Iterator[str]]


class Violation(Exception):
    """A read broke an invariant."""

    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


def users_apart(model: Model, read: Read) -> Iterator[str]:
    """No one sees another user's data."""
    for seen in read.seen:
        if seen.owner != model.user:
            yield f"{model.user} saw {seen.owner}'s {seen.place}"


def nothing_invented(model: Model, read: Read) -> Iterator[str]:
    """What is read was stored, and what was deleted stays deleted."""
    for seen in read.seen:
        if seen.place not in model.possible or model.stored[seen.place].values != seen.values:
            yield f"{seen.place} was removed, or never stored like this"


def id_order(model: Model, read: Read) -> Iterator[str]:
    """Latest is the greatest ID, and history descends."""
    for newer, older in pairwise(read.seen):
        if newer.place <= older.place:
            yield f"history gave {newer.place} before {older.place}"
    latest = model.latest(read.ns, read.began)
    if read.kind == "latest" and read.seen and latest and read.seen[0].place < latest:
        yield f"latest was {read.seen[0].place}, but there is {latest}"


def nothing_lost(model: Model, read: Read) -> Iterator[str]:
    """What was acknowledged can be read."""
    if read.damage:
        return
    shown = {seen.place for seen in read.seen}
    if read.kind == "latest" and not shown and (latest := model.latest(read.ns, read.began)):
        yield f"the thread looked new, but has {latest}"
    for place in model.certain:
        asked = read.kind == "history" or (read.kind == "run" and place == read.place)
        if asked and place not in shown and model.is_certain(place, read.began):
            yield f"{place} is missing"
    for seen in read.seen:
        for slot in () if seen.place in model.torn else model.tasks[seen.place]:
            if _falls_short(seen.tasks, slot, model.size(seen.place, slot, read.began)):
                yield f"{seen.place} lacks writes of {slot}"


def whole_tasks(model: Model, read: Read) -> Iterator[str]:
    """A task shows its first complete attempt, or nothing."""
    for seen in read.seen:
        for slot, writes in seen.tasks.items():
            if slot.special or _is_an_attempt(model, seen.place, slot, writes):
                continue
            if not _may_have_been_listed_first(model, read, seen.place, slot, writes):
                yield f"{slot} on {seen.place} is not its first complete attempt"


def newest_special_write(model: Model, read: Read) -> Iterator[str]:
    """An interrupt, an answer or an error is the last one that was stored."""
    for seen in read.seen:
        for slot, writes in seen.tasks.items():
            attempts = _attempts(model, seen.place, slot)
            replaced_at = max((each.began for each in attempts if each.acknowledged < read.began), default=0)
            if slot.special and writes not in (
                each.writes
                for each in attempts
                if each.acknowledged >= replaced_at or seen.place in model.torn
            ):
                yield f"{slot} on {seen.place} has been replaced, or was never written"


def no_empty_start(model: Model, read: Read) -> Iterator[str]:
    """LangGraph takes `None` for a new thread, which is right only when no turn of it is left."""
    if read.seen or read.damage:
        return
    if read.kind == "latest" and not read.ns and (model.marked or model.undeleted) and model.unfinished:
        yield f"a run began with no state, in a thread whose {model.unfinished} is unfinished"
    if read.kind != "run":
        return
    left = [place for place, at in model.reached.items() if not place.ns and at < read.began]
    began_anew = any(model.stored[place].anew_from == read.place for place in model.possible)
    finished = any(model.stored[place].is_final and place in model.certain for place in left)
    finished |= any(model.stored[place].is_final for place in model.undeleted)
    if model.marked or finished or ((left or model.undeleted) and not began_anew):
        yield f"a run pinned to {read.place} began with no state, in a thread that has some"


def whole_deltas(model: Model, read: Read) -> Iterator[str]:
    """A `DeltaChannel` has exactly the writes that its runs applied, in order, or the read raises."""
    for channel, (seed, steps) in read.rebuilt.items():
        assert read.place
        subject = f"{channel!r} of {read.place}"
        links = list(model.links(read.place, [channel]))[::-1]
        if seed != (model.stored[links[0][1]].values.get(channel) if links else None):
            yield f"{subject} began from the wrong value"
        applied = [
            (parent, slot, write)
            for child, parent in links
            for slot, writes in sorted(model.stored[child].built_from.items())
            for write in writes
            if write[0] == channel
        ]
        shown = [
            (at, slot, write) for at, tasks in steps for slot, writes in tasks.items() for write in writes
        ]
        if shown != applied:
            yield f"{subject} has other writes than its runs applied"


def no_false_alarm(model: Model, read: Read) -> Iterator[str]:
    """A sound thread never reads as damaged."""
    if not read.damage or model.unfinished or model.may_lack_parts:
        return
    if read.place:
        is_sound = model.is_certain(read.place, read.began) and read.place not in model.outlived
    else:
        is_sound = not model.outlived & model.possible
    if (
        read.kind == "run"
        and is_sound
        and read.place
        and not read.ns
        and not model.stored[read.place].is_final
    ):
        # A replay also needs what the subgraphs held before it. The differential test says exactly what.
        subgraphs = (place for place in model.stored if place.ns)
        is_sound &= all(model.is_certain(place, read.began) for place in subgraphs)
    if is_sound:
        yield f"nothing that {read.place or 'the thread'} needs was lost, yet: {read.damage}"


CHECKERS: dict[str, Checker] = {
    "users apart": users_apart,
    "nothing invented": nothing_invented,
    "ID order": id_order,
    "nothing lost": nothing_lost,
    "whole tasks": whole_tasks,
    "newest special write": newest_special_write,
    "no empty start": no_empty_start,
    "whole deltas": whole_deltas,
    "no false alarm": no_false_alarm,
}


def check(model: Model, read: Read) -> None:
    """Raise `Violation` for the first invariant that a read breaks."""
    for invariant, checker in CHECKERS.items():
        for problem in checker(model, read):
            raise Violation(invariant, f"{model.user}/{model.thread_id}: {problem}")


def _falls_short(shown: Mapping[Slot, Writes], slot: Slot, size: int) -> bool:
    """Only the null task grows. Another shows its first attempt, which may be smaller."""
    return len(shown.get(slot, ())) < (size if slot.task_id == NULL_TASK_ID else min(size, 1))


def _attempts(model: Model, place: CheckpointKey, slot: Slot) -> list[Attempt]:
    return [each for each in model.tasks[place].get(slot, []) if not each.ruled_out]


def _may_have_been_listed_first(
    model: Model, read: Read, place: CheckpointKey, slot: Slot, writes: Writes
) -> bool:
    """A special write shifts an attempt's indexes, so that a second can be complete beside it.

    A listing that was under way while both were stored may have passed the first one's page.
    """
    attempts = _attempts(model, place, slot)
    return (
        any(other.special and other.task_id == slot.task_id for other in model.tasks[place])
        and all(each.acknowledged > read.began for each in attempts)
        and any(each.writes == writes for each in attempts)
    )


def _is_an_attempt(model: Model, place: CheckpointKey, slot: Slot, writes: Writes) -> bool:
    """Tell whether a first attempt made these writes."""

    def first(attempts: list[Attempt]) -> list[Attempt]:
        if place not in model.certain or place in model.torn:  # An earlier one may have been removed.
            return attempts
        settled = min((each.acknowledged for each in attempts), default=NEVER)
        return [each for each in attempts if each.began < settled]

    attempts = _attempts(model, place, slot)
    if slot.task_id != NULL_TASK_ID:
        return any(attempt.writes == writes for attempt in first(attempts))
    return len(writes) in [0, *(len(each.writes) for each in attempts)] and all(
        any(each.writes[index] == write for each in first([a for a in attempts if index < len(a.writes)]))
        for index, write in enumerate(writes)
    )

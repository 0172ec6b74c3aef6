"""What a read may give. With `stale`, as when listings lag, it may lack recent changes but nothing else."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

from .model import Model, Place, Results, Seen

Invariant = Literal["nothing lost", "whole tasks", "ID order", "users apart", "nothing invented", "recovery"]


class Violation(Exception):
    def __init__(self, invariant: Invariant, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


def check_history(model: Model, history: list[Seen], *, stale: bool) -> None:
    for seen in history:
        _check_checkpoint(model, seen, stale)
    for newer, older in pairwise(history):
        if newer.place <= older.place:
            raise Violation("ID order", f"history gave {newer.place} before {older.place}")
    if not stale and (missing := model.certain.difference(seen.place for seen in history)):
        raise Violation("nothing lost", f"history lacks {min(missing)}")


def check_latest(model: Model, ns: str, latest: Seen | None, *, stale: bool) -> None:
    if latest:
        _check_checkpoint(model, latest, stale)
    if stale or (head := model.head(ns)) is None:
        return
    if latest is None:
        raise Violation("nothing lost", f"the thread looked new, but has {head}")
    if latest.place < head:
        raise Violation("ID order", f"latest was {latest.place}, but there is {head}")


def check_delta(
    model: Model, place: Place, tasks: Mapping[Place, Mapping[str, Results]], *, stale: bool
) -> None:
    """`tasks` are the writes that the checkpoint's channel was rebuilt from."""
    chain = model.chain(place)
    if gone := [ancestor for ancestor in chain if ancestor not in model.possible]:
        raise Violation("nothing lost", f"{place} was rebuilt without its ancestor {gone[0]}")
    if strangers := tasks.keys() - set(chain):
        raise Violation("nothing invented", f"{place} was rebuilt from {min(strangers)}, no ancestor of it")
    for ancestor in chain:
        _check_tasks(model, ancestor, tasks.get(ancestor, {}), stale)


def _check_checkpoint(model: Model, seen: Seen, stale: bool) -> None:
    if seen.owner != model.user:
        raise Violation("users apart", f"{model.user} saw {seen.owner}'s {seen.place}")
    if seen.place not in model.possible or model.possible[seen.place].payload != seen.payload:
        raise Violation("nothing invented", f"{seen.place} was deleted, or never stored like this")
    _check_tasks(model, seen.place, seen.tasks, stale)


def _check_tasks(model: Model, place: Place, shown: Mapping[str, Results], stale: bool) -> None:
    known = model.tasks.get(place, {})
    for task_id, results in shown.items():
        if task_id not in known or results not in known[task_id].attempts:
            raise Violation("whole tasks", f"{task_id} on {place} is not its first complete attempt")
    for task_id, task in known.items():
        if task.settled and task_id not in shown and not stale:
            raise Violation("nothing lost", f"{place} lacks {task_id}")

"""The seed chooses the store's behaviour, the savers' settings, the faults and each round's work."""

import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from foundry_emulator import PROFILES
from foundry_saver.format.tasks import NULL_TASK_ID

from .model import CheckpointKey, Model
from .recorder import Recorder
from .runs import ModelGraph

LAG_SECONDS = 5
SUBGRAPHS = ("child", "é" * 300)
FAULTS: list[dict[str, Any]] = [
    {"effect": "status", "status": 408},
    {"effect": "status", "status": 429},
    {"effect": "status", "status": 500},
    {"effect": "status", "status": 503, "after_commit": True},
    {"effect": "reset"},
    {"effect": "cut_body"},
    {"effect": "lose_reply"},
    {"effect": "latency", "seconds": 0.7},
]

SaverCall = Callable[[Recorder], Awaitable[object]]


class Action(NamedTuple):
    """An action is some calls on one thread, which run beside those of other actions."""

    name: str
    model: Model
    calls: list[SaverCall]  # They run one after another, each as a separate request to a host.


class Workload:
    """A workload makes every choice for one seed."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.profile = PROFILES[rng.choice(list(PROFILES))].but(
            max_page_size=rng.choice([2, 3, 4, 6, 100, 100]),
            cursor=rng.choice(["key", "id"]),
            vanished_cursor=rng.choice(["error", "empty"]),
            empty_tag_filter=rng.choice(["exact", "ignored"]),
            listing_lag_seconds=LAG_SECONDS if rng.random() < 0.1 else 0,
            listed_tags=rng.choices(["all", "null", "partial"], [30, 1, 1])[0],
            absent_store_listing=rng.choice([404, 400]),
        )
        self.enough_requests = 500 if rng.random() < 0.1 else 130  # No round begins after so many.
        self.user_isolation = rng.random() < 0.85
        self.keep_last = rng.choice([None, None, None, 1, 2, 4])
        self.compress_share = rng.choice([0, 0, 0.5, 1])  # This share of replicas compresses.
        self.is_hosted = rng.random() < 0.7  # If so, every turn has a new call id.
        users = ["ada", "bob"] if self.user_isolation and rng.random() < 0.3 else ["ada"]
        # The keys are the targets of copies.
        self._sources = {Model(user, "y"): Model(user, "x") for user in users}
        self.models = [*self._sources.values(), *self._sources]
        self._graph = ModelGraph(rng)
        self._faults = rng.sample(FAULTS, rng.choice([0, 0, 1, 2]))
        self._backdates = rng.random() < 0.3
        # A seed does much of a few things, which finds more than doing a little of everything.
        self.sleep_share = rng.choice([0, 0, 0, 0.5])
        self.lost_cursor_share = rng.choice([0, 0, 0.15])
        self._copy_share = rng.choice([0, 0, 0, 0.7])
        self._prune_share = rng.choice([0, 0.2, 0.6])
        self._delete_share = rng.choice([0, 0, 0.15])
        self._loss_share = rng.choice([0, 0.2])
        self._weights = [12, *(rng.choice([0, 0, weight]) for weight in (4, 4, 16, 3))]

    def faults(self, now: float) -> list[dict[str, Any]]:
        """Choose the fault rules for a round."""
        rules = [fault | {"probability": self._rng.uniform(0.02, 0.15)} for fault in self._faults]
        if self._backdates:
            created_at = int(now) - self._rng.choice([1, 30, 10**7])
            rules.append({"effect": "backfill", "created_at": created_at, "probability": 0.3})
        for store, share in (("*", 0.1), ("*/y", self._copy_share / 2)):
            if self._rng.random() < share:
                outage = {"nth": self._rng.randint(1, 10), "after_commit": self._rng.random() < 0.5}
                rules.append({"effect": "outage", "store": store, **outage})
        return rules

    def round(self) -> list[Action]:
        """Choose actions that run at once."""
        planned = []
        for target, source in self._sources.items():
            planned += self._work(source)
            can_copy = source.certain and not source.unfinished
            is_due = target.unfinished == "copy" or (
                not target.stored and self._rng.random() < self._copy_share
            )
            if can_copy and is_due:
                copy = Action("copy", target, [partial(Recorder.copy_from, source=source)])
                planned += [copy, *self._reads(target)]
            elif target.unfinished or (target.possible and self._rng.random() < 0.4):
                planned += self._work(target)
        return planned

    def turn(self, model: Model) -> Action:
        """Return a turn of one step, from the latest checkpoint."""
        return Action("turn", model, [partial(self._graph.run, ns="", pin=None, steps=1)])

    def loads(self, model: Model) -> list[Action]:
        """Return the start of a run from the latest checkpoint of each namespace, and from the pin."""
        starts: list[tuple[str, CheckpointKey | None]] = [
            (ns, None) for ns in sorted({place.ns for place in model.possible})
        ]
        if model.pin and (model.unfinished or model.pin != model.latest("")):
            starts.append(("", model.pin))
        return [
            Action(f"load {pin or ns[:5]!s}", model, [partial(self._graph.load, ns=ns, pin=pin)])
            for ns, pin in starts
        ]

    def _work(self, model: Model) -> list[Action]:
        if model.unfinished:
            return [delete(model), *self._reads(model)]
        moves = [self._conversation, self._subgraph, self._fork, self._reruns, self._backfill]
        chosen = self._rng.choices(moves, self._weights, k=self._rng.choice([0, 1, 1, 1, 1, 1, 2]))
        planned = [action for move in chosen for action in move(model)]
        if model.possible and self._rng.random() < self._delete_share:
            planned.append(delete(model))
        elif model.possible and self._rng.random() < self._prune_share:
            planned.append(Action("prune", model, [Recorder.prune]))
        if model.possible and self._rng.random() < self._loss_share:
            planned.append(Action("lose cursors", model, [partial(Recorder.lose_cursors, rng=self._rng)]))
        return [*planned, *self._reads(model)]

    def _conversation(self, model: Model) -> list[Action]:
        pinned = self._rng.random() < 0.6

        async def turn(recorder: Recorder) -> None:
            await self._graph.run(recorder, "", model.pin if pinned else None, self._rng.randint(1, 3))

        return [Action("pinned turns" if pinned else "turns", model, [turn] * self._rng.choice([1, 1, 2]))]

    def _subgraph(self, model: Model) -> list[Action]:
        ns = self._rng.choice(SUBGRAPHS)
        return [Action(f"run {ns[:5]}", model, [partial(self._graph.run, ns=ns, pin=None, steps=2)])]

    def _fork(self, model: Model) -> list[Action]:
        return [
            Action(f"fork {base}", model, [partial(self._graph.run, ns=base.ns, pin=base, steps=2)])
            for base in self._rng.sample(sorted(model.possible), min(1, len(model.possible)))
        ]

    def _reruns(self, model: Model) -> list[Action]:
        task_id = self._rng.choice(["task-0", "task-1", "task-1", NULL_TASK_ID])
        return [
            Action(
                f"rerun {task_id[:6]} on {place}",
                model,
                [partial(self._graph.rerun, place=place, task_id=task_id)],
            )
            for place in self._rng.sample(sorted(model.certain), min(1, len(model.certain)))
            for _ in range(self._rng.choice([1, 2, 2, 3]))
        ]

    def _backfill(self, model: Model) -> list[Action]:
        return [Action("backfill", model, [self._graph.backfill])]

    def _reads(self, model: Model) -> list[Action]:
        planned = [each for each in self.loads(model) if self._rng.random() < 0.2]
        return [*planned, *([Action("history", model, [Recorder.history])] * (self._rng.random() < 0.05))]


def delete(model: Model) -> Action:
    """Return the deletion of a thread."""
    return Action("delete", model, [Recorder.delete])

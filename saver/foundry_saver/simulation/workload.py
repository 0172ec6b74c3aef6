"""Everything that the seed chooses: the store's behaviour, the faults, and what happens in each round."""

import itertools
import random
from typing import Any

from foundry_emulator import PROFILES

from . import actions
from .actions import Action
from .model import Model, Place, Results, Stored

LAG_SECONDS = 5
LARGE_BYTES = 900_000
NAMESPACES = ("", "", "", "child", "é" * 300)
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


class Workload:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._serials = itertools.count(1)
        self.profile = PROFILES[rng.choice(list(PROFILES))].but(
            max_page_size=rng.choice([2, 5, 100]),
            vanished_cursor=rng.choice(["error", "empty"]),
            empty_tag_filter=rng.choice(["exact", "ignored"]),
            listing_lag_seconds=LAG_SECONDS if rng.random() < 0.15 else 0,
        )
        self.stale = bool(self.profile.listing_lag_seconds)
        self.user_isolation = rng.random() < 0.85
        users = ["ada", "bob"] if self.user_isolation else ["ada"]
        self.models = [Model(user, thread_id) for thread_id in "xy"[: rng.randint(1, 2)] for user in users]
        self._faults = rng.sample(FAULTS, rng.randint(0, 3))
        self._delta_share = rng.choice([0, 0.8])
        self._large_share = 0.1 if rng.random() < 0.1 else 0

    def faults(self) -> list[dict[str, Any]]:
        rules = [fault | {"probability": self._rng.uniform(0.02, 0.2)} for fault in self._faults]
        if self._rng.random() < 0.15:
            outage = {"nth": self._rng.randint(1, 8), "after_commit": self._rng.random() < 0.5}
            rules.append({"effect": "outage", **outage})
        return rules

    def round(self) -> list[Action]:
        """Actions that run at once. A prune or delete overlaps reads of its thread, but not writes."""
        planned = []
        for model in self._rng.sample(self.models, min(2, len(self.models))):
            choice = self._rng.random()
            if model.deleting or choice < 0.07:
                planned.append(actions.delete(model))
            elif choice < 0.2:
                planned.append(actions.prune(model))
            else:
                moves = [self.step, self._fork, self._backfill, self._rerun]
                for move in self._rng.choices(moves, [6, 1, 1, 4], k=self._rng.randint(1, 2)):
                    planned += move(model)
            if self._rng.random() < 0.5:
                planned.append(actions.read_latest(model, self._rng.choice(NAMESPACES), stale=self.stale))
            if self._rng.random() < 0.15:
                planned.append(actions.read_history(model, stale=self.stale))
        return planned

    def step(self, model: Model) -> list[Action]:
        ns = self._rng.choice(NAMESPACES)
        return self._put(model, Place(self._new_id("b"), ns), model.head(ns))

    def _fork(self, model: Model) -> list[Action]:
        return [
            action
            for base in self._pick(model)
            for action in self._put(model, Place(self._new_id("b"), base.ns), base)
        ]

    def _backfill(self, model: Model) -> list[Action]:
        return self._put(model, Place(self._new_id("a"), ""), None)

    def _rerun(self, model: Model) -> list[Action]:
        """One task, perhaps tried before, by one process or by rivals."""
        task_id, attempts = f"task-{self._rng.randrange(2)}", self._rng.choice([1, 1, 2, 3])
        return [
            actions.write(model, place, task_id, self._results(place))
            for place in self._pick(model)
            for _ in range(attempts)
        ]

    def _put(self, model: Model, place: Place, parent: Place | None) -> list[Action]:
        is_delta = parent is not None and self._rng.random() < self._delta_share
        stored = Stored(parent, [next(self._serials), self._ballast()], is_delta)
        tasks = {f"task-{number}": self._results(place) for number in range(self._rng.randint(0, 2))}
        return [actions.put(model, place, stored, tasks)]

    def _pick(self, model: Model) -> list[Place]:
        return self._rng.sample(sorted(model.certain), min(1, len(model.certain)))

    def _new_id(self, era: str) -> str:
        """Mostly rising, as from replicas whose clocks differ a little."""
        serial = next(self._serials)
        return f"{era}{serial + self._rng.randrange(4):04}-{serial}"

    def _results(self, place: Place) -> Results:
        return actions.results(place, next(self._serials), self._rng.randint(1, 3), self._ballast())

    def _ballast(self) -> bytes:
        return self._rng.randbytes(LARGE_BYTES) if self._rng.random() < self._large_share else b""

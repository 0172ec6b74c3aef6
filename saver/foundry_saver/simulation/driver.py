"""One run: rounds of concurrent actions under faults, then calm, in which everything must read whole."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from foundry_emulator import Clock, Emulator

from ..client.caller import Caller, calling_as
from ..errors import DamagedThreadError, SaverError
from ..format.names import digest
from ..saver import FoundryCheckpointSaver
from . import actions
from .actions import Action
from .invariants import Violation
from .model import Model
from .network import Network
from .workload import LAG_SECONDS, NAMESPACES, Workload

ROUNDS = 10
SAVERS = 3
TTL_SECONDS = 30 * 86_400


class Result(NamedTuple):
    violation: Violation | None
    events: list[str]
    counts: Counter[str]
    digest: str  # of every request and outcome


def simulate(seed: int, saver_type: type[FoundryCheckpointSaver] = FoundryCheckpointSaver) -> Result:
    rng = random.Random(seed)
    workload = Workload(rng)
    with Emulator(profile=workload.profile, seed=seed, clock=Clock.manual()) as emulator:
        run = _Run(rng, workload, emulator, saver_type)
        violation = None
        try:
            asyncio.run(run.play())
        except Violation as found:
            violation = found
        finally:
            run.network.shut_down()
        run.counts.update(requests=len(emulator.journal), faults=sum(rule.fired for rule in emulator.rules))
    return Result(violation, run.events, run.counts, digest("\n".join([*run.events, *run.network.trace])))


class _Run:
    def __init__(
        self,
        rng: random.Random,
        workload: Workload,
        emulator: Emulator,
        saver_type: type[FoundryCheckpointSaver],
    ) -> None:
        self.events: list[str] = []
        self.counts: Counter[str] = Counter()
        self.network = Network(emulator, rng)
        self._rng = rng
        self._workload = workload
        self._emulator = emulator
        self._saver_type = saver_type
        self._savers = [self._new_saver() for _ in range(SAVERS)]
        for model in workload.models:
            emulator.map_user(model.user, f"{model.user}-0", f"{model.user}-1")

    async def play(self) -> None:
        for _ in range(ROUNDS):
            self._emulator.clock.advance(
                self._rng.choice([0, 0, 1, 600, -600]) if not self._workload.stale else LAG_SECONDS
            )
            if self._rng.random() < 0.12:
                await self._long_sleep()
            with ExitStack() as armed:
                for rule in self._workload.faults():
                    armed.enter_context(self._emulator.fault(**rule))
                crash_at = self._rng.randrange(40) if self._rng.random() < 0.3 else None
                failed = await self._together(self._workload.round(), crash_at)
            await self._audit(
                [model for model in self._workload.models if model in failed and not model.deleting]
            )
        await self._finish_deletes()
        await self._audit(self._workload.models)
        spaces = [(model, ns) for model in self._workload.models for ns in sorted(set(NAMESPACES))]
        await self._calmly(
            [actions.read_latest(model, ns, stale=False) for model, ns in spaces if model.head(ns)]
        )

    async def _long_sleep(self) -> None:
        """Every thread is run, and then left for most of its TTL. Only what it needs is sure to last."""
        await self._finish_deletes()
        await self._calmly(
            [action for model in self._workload.models for action in self._workload.step(model)]
        )
        self.events.append("most of the TTL passes")
        self._emulator.clock.advance(0.85 * TTL_SECONDS)
        for model in self._workload.models:
            model.certain &= model.live()
        await self._audit(self._workload.models)

    async def _finish_deletes(self) -> None:
        await self._calmly([actions.delete(model) for model in self._workload.models if model.deleting])

    async def _audit(self, models: Sequence[Model]) -> None:
        await self._calmly([actions.read_history(model, stale=False, learn=True) for model in models])

    async def _calmly(self, planned: Sequence[Action]) -> None:
        """With no fault, crash or lag, an action has no excuse, short of a chain that was rightly cut."""
        self._emulator.clock.advance(self._workload.profile.listing_lag_seconds)
        await self._together(planned, None, calm=True)

    async def _together(
        self, planned: Sequence[Action], crash_at: int | None, *, calm: bool = False
    ) -> list[Model]:
        """Gives the models in which some action failed, and so left a doubt."""
        hosts = [self._rng.randrange(SAVERS) for _ in planned]
        tasks = [self._start(action, self._savers[host]) for action, host in zip(planned, hosts, strict=True)]

        def crash(step: int) -> None:
            if step == crash_at and hosts:
                self._savers[hosts[0]] = self._new_saver()
                for task, host in zip(tasks, hosts, strict=True):
                    if host == hosts[0]:
                        task.cancel()

        if not await self.network.run(tasks, crash):
            raise Violation("recovery", "an action never finished")
        errors = [asyncio.CancelledError() if task.cancelled() else task.exception() for task in tasks]
        for action, error in zip(planned, errors, strict=True):
            outcome = (
                "done"
                if error is None
                else "crashed"
                if isinstance(error, asyncio.CancelledError)
                else "failed"
            )
            self.counts[outcome] += 1
            self.events.append(f"{action.model.user}/{action.model.thread_id}: {action.name}: {outcome}")
        for action, error in zip(planned, errors, strict=True):
            if error is None:
                action.acknowledge()
            elif isinstance(error, Violation):
                raise error
            elif not isinstance(error, DamagedThreadError if calm else (SaverError, asyncio.CancelledError)):
                raise Violation("recovery", f"{action.name} raised {error!r}") from error
        return [action.model for action, error in zip(planned, errors, strict=True) if error]

    def _start(self, action: Action, saver: FoundryCheckpointSaver) -> asyncio.Task[object]:
        async def act() -> object:
            return await action.run(saver)

        with calling_as(Caller(f"{action.model.user}-{self._rng.randrange(2)}")):
            return asyncio.create_task(act())

    def _new_saver(self) -> FoundryCheckpointSaver:
        saver = self._saver_type(
            self._emulator.credential,
            self._emulator.endpoint,
            store_name_prefix="sim",
            user_isolation=self._workload.user_isolation,
            item_ttl_seconds=TTL_SECONDS,
            transport=self.network,
        )
        saver._session.uses_callers_loop = True
        return saver

"""A run is rounds of concurrent actions under faults. At the end, everything must read whole."""

import asyncio
import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from foundry_emulator import Clock, Emulator
from foundry_saver.client.caller import Caller, calling_as
from foundry_saver.errors import DamagedThreadError, StoreUnavailableError
from foundry_saver.format.names import digest
from foundry_saver.saver import FoundryCheckpointSaver

from . import coverage, invariants, removals
from .invariants import Violation
from .model import Model, Seen
from .network import LATENCY_SECONDS, Network, ReplicaTransport
from .recorder import Recorder
from .workload import Action, Workload, delete

MAX_ROUNDS = 12
REPLICAS = 2
TTL_SECONDS = 30 * 86_400


class Result(NamedTuple):
    """This is what one seed did, and the invariant that it broke, if any."""

    violation: Violation | None
    events: list[str]
    counts: Counter[str]
    digest: str  # This is a digest of every request and outcome.


class _Replica(NamedTuple):
    saver: FoundryCheckpointSaver
    transport: ReplicaTransport


def simulate(seed: int) -> Result:
    """Play one seed."""
    rng = random.Random(seed)
    workload = Workload(rng)
    emulator = Emulator(profile=workload.profile, seed=seed, clock=Clock.manual(), own_thread=False)
    run, violation = _Run(rng, workload, emulator), None
    runner = asyncio.Runner(loop_factory=run.network.loop)
    with _unlogged(), runner:
        try:
            runner.run(run.play())
        except Violation as found:
            violation = found
        finally:
            runner.run(emulator.aclose())
    counts = run.counts + run.network.counts + coverage.in_journal(emulator)
    return Result(violation, run.events, counts, digest("\n".join([*run.events, *run.network.trace])))


@contextmanager
def _unlogged() -> Iterator[None]:
    """Silence the saver, which logs each failure, while failures are made on purpose."""
    logger = logging.getLogger("foundry_saver")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


class _Run:
    def __init__(self, rng: random.Random, workload: Workload, emulator: Emulator) -> None:
        self.events: list[str] = []
        self.counts: Counter[str] = Counter()
        self.network = Network(emulator, rng)
        self._rng = rng
        self._workload = workload
        self._emulator = emulator
        self._now = itertools.count(1).__next__
        self._replicas = [self._new_replica() for _ in range(REPLICAS)]
        self._unhandled: list[dict[str, Any]] = []

    async def play(self) -> None:
        asyncio.get_running_loop().set_exception_handler(lambda _, context: self._unhandled.append(context))
        clock, models = self._emulator.clock, self._workload.models
        for _ in range(MAX_ROUNDS):
            if len(self._emulator.journal) > self._workload.enough_requests:
                break
            if not self._workload.profile.listing_lag_seconds:
                clock.advance(self._rng.choice([0, 0, 1, 600, -600]))
            if self._rng.random() < self._workload.sleep_share:
                await self._long_sleep()
            with ExitStack() as armed:
                for rule in self._workload.faults(clock.now()):
                    armed.enter_context(self._emulator.fault(**rule))
                crash_at = self._rng.randrange(40) if self._rng.random() < 0.25 else None
                failed = await self._together(self._workload.round(), crash_at)
            await self._audit([each for each in failed if each.unfinished or self._rng.random() < 0.3])
        await self._together([delete(model) for model in models if model.unfinished], calm=True)
        await self._audit(models)
        await self._load(models)

    async def _long_sleep(self) -> None:
        """Run most threads, and then leave all of them for most of their TTL."""
        models = self._workload.models
        await self._together([delete(model) for model in models if model.unfinished], calm=True)
        await self._audit([model for model in models if model.has_a_doubtful_latest()])
        running = [model for model in models if model.possible and self._rng.random() < 0.8]
        failed = await self._together(list(map(self._workload.turn, running)), calm=True)
        self.events.append("most of the TTL passes")
        self._emulator.clock.advance(0.85 * TTL_SECONDS)
        for model in models:
            removals.expire(model, renewed=model in running and model not in failed)

    async def _audit(self, models: Sequence[Model]) -> None:
        """Read whole threads, to settle what is in doubt."""
        histories: dict[Model, list[Seen]] = {}

        async def read(recorder: Recorder) -> None:
            histories[recorder.model] = await recorder.history()

        damaged = await self._together([Action("audit", m, [read]) for m in models if m.stored], calm=True)
        for model, history in histories.items():
            roots = [seen.place for seen in history if not seen.place.ns]
            if model.unfinished == "delete":
                model.marked, model.undeleted = False, roots
            elif model.unfinished:
                model.marked = bool(roots)
            else:
                self.counts += coverage.in_audit(model, history)
                model.learn(history)
        for model in damaged:
            model.marked = bool(model.unfinished)
        await self._together([delete(model) for model in damaged if not model.unfinished], calm=True)
        await self._load([model for model in models if model.unfinished])

    async def _load(self, models: Sequence[Model]) -> None:
        await self._together([load for model in models for load in self._workload.loads(model)], calm=True)

    async def _together(
        self, planned: Sequence[Action], crash_at: int | None = None, *, calm: bool = False
    ) -> list[Model]:
        """Run a round and check it. Return the models in which some action failed."""
        if not planned:
            return []
        self._emulator.clock.advance(self._workload.profile.listing_lag_seconds)
        self.network.lost_cursor_share = 0 if calm else self._workload.lost_cursor_share
        hosts, began = [self._rng.randrange(REPLICAS) for _ in planned], self._now()
        tasks = [
            asyncio.create_task(self._act(action, self._replicas[host].saver, began))
            for action, host in zip(planned, hosts, strict=True)
        ]

        def crash(step: int) -> None:
            if step == crash_at:
                self._replicas[hosts[0]].transport.crashed = True
                self._replicas[hosts[0]] = self._new_replica()

        if not await self.network.run(crash) or not all(task.done() for task in tasks):
            raise Violation("recovery", "an action never finished")
        errors = [asyncio.CancelledError() if task.cancelled() else task.exception() for task in tasks]
        self._report(planned, errors)
        for model in self._workload.models:
            removals.cast_doubt(model, self._workload.keep_last)
        for model in self._workload.models:
            for read in model.round.reads:
                invariants.check(model, read)
            self.counts += coverage.in_round(model)
            removals.conclude(model)
        excused = (DamagedThreadError, *(() if calm else (StoreUnavailableError, asyncio.CancelledError)))
        for action, error in zip(planned, errors, strict=True):
            if error and not isinstance(error, excused):
                raise Violation("recovery", f"{action.name} raised {error!r}") from error
        for context in self._unhandled:
            raise Violation("recovery", f"background work raised {context.get('exception')!r}")
        return list(
            dict.fromkeys(action.model for action, error in zip(planned, errors, strict=True) if error)
        )

    def _report(self, planned: Sequence[Action], errors: Sequence[BaseException | None]) -> None:
        self.events.append("at once:")
        for action, error in zip(planned, errors, strict=True):
            outcome = (
                "crashed" if isinstance(error, asyncio.CancelledError) else "failed" if error else "done"
            )
            self.counts[outcome] += 1
            self.events.append(f"  {action.model.user}/{action.model.thread_id}: {action.name}: {outcome}")

    async def _act(self, action: Action, saver: FoundryCheckpointSaver, round_began: int) -> None:
        LATENCY_SECONDS.set(self._rng.choice([0.01, 0.01, 0.03, 0.1]))
        lags = self._workload.profile.listing_lag_seconds
        for call in action.calls:
            call_id = f"{action.model.user}-{self._now() if self._workload.is_hosted else 0}"
            self._emulator.map_user(action.model.user, call_id)
            with calling_as(Caller(call_id)):
                await call(
                    Recorder(saver, action.model, self._now, lambda: round_began if lags else self._now())
                )

    def _new_replica(self) -> _Replica:
        saver = coverage.LowSaver(
            self._emulator.credential,
            self._emulator.endpoint,
            store_name_prefix="sim",
            user_isolation=self._workload.user_isolation,
            item_ttl_seconds=TTL_SECONDS,
            keep_last=self._workload.keep_last,
            compress=self._rng.random() < self._workload.compress_share,
            transport=(transport := ReplicaTransport(self.network)),
        )
        saver._session.uses_callers_loop = True
        return _Replica(saver, transport)

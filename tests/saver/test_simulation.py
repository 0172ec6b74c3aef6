import os

import pytest
from typer.testing import CliRunner

from foundry_saver import FoundryCheckpointSaver, StoreUnavailableError
from foundry_saver.cli import app
from foundry_saver.client.caller import Caller, calling_as
from foundry_saver.simulation import driver
from foundry_saver.simulation.driver import simulate
from foundry_saver.threads import renewal
from tests.commands import SAVER, run


@pytest.mark.parametrize("seed", range(20))
def test_the_saver_keeps_every_invariant(seed):
    result = simulate(seed)
    assert result.violation is None
    assert result.counts["done"] > 10


class HidesFailures(FoundryCheckpointSaver):
    async def aput(self, config, *arguments):
        try:
            return await super().aput(config, *arguments)
        except StoreUnavailableError:
            return config


class ShowsPartOfATask(FoundryCheckpointSaver):
    async def aput_writes(self, config, writes, task_id, task_path=""):
        await super().aput_writes(config, writes[:2], task_id, task_path)


class TakesTheOldestForLatest(FoundryCheckpointSaver):
    async def aget_tuple(self, config):
        return ([None] + [each async for each in self.alist(config)])[-1]


class ListsAsAnotherUser(FoundryCheckpointSaver):
    def alist(self, config):
        with calling_as(Caller("ada-0")):
            return super().alist(config)


class NeverDeletes(FoundryCheckpointSaver):
    async def adelete_thread(self, thread_id):
        pass


class NeverRecovers(FoundryCheckpointSaver):
    failed = False

    async def aput(self, *arguments):
        if self.failed:
            raise StoreUnavailableError
        try:
            return await super().aput(*arguments)
        except StoreUnavailableError:
            self.failed = True
            raise


def broken_invariants(saver_type=FoundryCheckpointSaver, seeds=range(60)):
    return (found.invariant for seed in seeds if (found := simulate(seed, saver_type).violation))


@pytest.mark.parametrize(
    ("saver_type", "invariant"),
    [
        (HidesFailures, "nothing lost"),
        (ShowsPartOfATask, "whole tasks"),
        (TakesTheOldestForLatest, "ID order"),
        (ListsAsAnotherUser, "users apart"),
        (NeverDeletes, "nothing invented"),
        (NeverRecovers, "recovery"),
    ],
)
def test_a_broken_saver_is_caught(saver_type, invariant):
    assert invariant in broken_invariants(saver_type)


def test_a_saver_that_never_renews_is_caught(monkeypatch):
    monkeypatch.setattr(renewal, "DUE_AT", 1000)
    assert "nothing lost" in broken_invariants()


def test_the_digest_follows_from_the_seed_alone():
    def last_line(seed, hash_seed):
        done = run(
            *SAVER, "simulate", "--seed", seed, "--runs", 3, env={**os.environ, "PYTHONHASHSEED": hash_seed}
        )
        assert done.returncode == 0
        return done.stdout.splitlines()[-1]

    assert last_line(1, "1") == last_line(1, "2") != last_line(2, "1")


def test_a_failure_prints_the_command_that_replays_it(monkeypatch):
    monkeypatch.setattr(driver, "simulate", lambda seed: simulate(seed, ShowsPartOfATask))
    first = CliRunner().invoke(app, ["simulate", "--seed", "7", "--runs", "2"])
    failure, replay = first.stdout.splitlines()[:2]
    again = CliRunner().invoke(app, replay.partition("foundry-saver ")[2])
    assert (first.exit_code, again.exit_code) == (1, 1)
    assert failure in again.stdout.splitlines()

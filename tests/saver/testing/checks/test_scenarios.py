import re
from contextlib import nullcontext

import pytest

from foundry_emulator.profile import PROFILES
from foundry_saver.testing.checks.runner import on_emulator
from foundry_saver.testing.checks.scenarios import SCENARIOS
from foundry_saver.threads import history, loading


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", SCENARIOS)
async def test_scenario_passes(name, profile):
    outcome = await on_emulator(name, profile)
    assert (outcome.status, outcome.detail) == ("passed", "")


@pytest.mark.parametrize("name", ["ties", "backfill"])
async def test_the_case_arises_at_other_seeds(name):
    outcomes = [await on_emulator(name, "hostile", seed=seed) for seed in range(1, 7)]
    assert {outcome.status for outcome in outcomes} == {"passed"}


@pytest.mark.parametrize(
    "name", ["ties", "backfill", "delayed-write", "limits-across-pages", "before-boundaries"]
)
async def test_a_saver_that_trusts_the_listing_fails(name, monkeypatch):
    monkeypatch.setattr(loading, "newest_first", list)
    monkeypatch.setattr(history, "newest_first", list)
    monkeypatch.setattr(history, "sorted", lambda candidates, **_: list(candidates), raising=False)
    outcome = await on_emulator(name, "hosted")
    assert outcome.status == "failed"
    assert "expected" in outcome.detail


@pytest.mark.parametrize(
    ("name", "target", "broken"),
    [
        ("weekly-chat", "threads.upkeep.renew.DUE_AT", 1000),
        ("slow-answers", "threads.upkeep.renew.DUE_AT", 1000),
        ("parallel-delta", "format.records.WriteRecord.order", property(lambda write: write.task_id)),
        ("outage-at-every-write", "format.tasks.visible", list),
        ("no-partial-task", "format.tasks.visible", list),
        ("interrupted-upkeep", "threads.upkeep.copy.marked", lambda *_: nullcontext()),
        ("retries", "client.retries.MAX_FAILURES", 1),
        ("vanished-cursor", "client.paging.MAX_SETBACKS", 0),
        ("users-apart", "client.caller.Caller.headers", {}),
        ("memories-apart", "client.caller.Caller.headers", {}),
        ("memory-search", "format.memories.tags_under", lambda prefix: {"kind": str(prefix)}),
        ("memory-names", "format.names.MAX_TAG_LENGTH", 5000),
        ("large-memory", "format.memories.MAX_TEXT_BYTES", 1 << 30),
        ("prune-delta", "format.channels.delta_channels", lambda *_: set()),
    ],
)
async def test_a_scenario_fails_without_the_mechanism_it_checks(name, target, broken, monkeypatch):
    monkeypatch.setattr(f"foundry_saver.{target}", broken)
    outcome = await on_emulator(name, "hosted")
    assert outcome.status == "failed"
    assert not re.search("TypeError|AttributeError|NameError", outcome.detail)  # the stub's own failure

"""The clock, the journal, snapshots and reset, from Python."""

import time

import pytest

from foundry_emulator import Clock, EmulatorError
from foundry_emulator.journal import CAPACITY, Journal
from tests.emulator.client import ok, refusal


def test_a_clock_runs_freezes_and_moves_both_ways(monkeypatch):
    real = [1000.0]
    monkeypatch.setattr(time, "time", lambda: real[0])
    clock = Clock()

    def ten_seconds_after(action, *arguments):
        action(*arguments)
        real[0] += 10
        return clock.now()

    assert ten_seconds_after(clock.advance, 100) == 1110
    assert ten_seconds_after(clock.freeze) == 1110
    assert ten_seconds_after(clock.advance, -600) == 510
    assert ten_seconds_after(clock.set, 5) == 5
    assert ten_seconds_after(clock.resume) == 15
    assert ten_seconds_after(clock.reset) == real[0]


@pytest.mark.parametrize("seconds", [-101, 1e18, float("nan")])
def test_a_clock_refuses_impossible_times(seconds):
    clock = Clock.manual(100)
    with pytest.raises(EmulatorError, match="1970 to 9999"):
        clock.advance(seconds)
    assert clock.now() == 100


async def test_the_journal_records_each_request_its_outcome_and_its_fault(backend_client, emulator):
    emulator.fault("status", status=503, nth=2)
    await backend_client.sending({"x-ms-user-id": "ann"}).put("k\x1b", tags={"a": "1"})
    await backend_client.list()
    await backend_client.create("")
    assert [str(entry) for entry in emulator.journal] == [
        r"1767225600.000 put_item 's' 'k\x1b' -> 201",
        "1767225600.000 list_keys 's' -> 503 [status]",
        "1767225600.000 invalid 'key: must have 1 to 128 characters' -> 400",
    ]
    first, *_ = emulator.journal
    assert (first.user, first.tags) == ("ann", {"a": "1"})


def test_the_journal_keeps_the_newest_entries():
    journal = Journal()
    for entry in range(CAPACITY + 5):
        journal.record(entry)
    assert list(journal) == list(range(5, CAPACITY + 5))


async def test_a_snapshot_brings_back_data_users_and_time_again_and_again(client, emulator):
    await client.create_store("own", user_isolation=True, item_ttl_seconds=10)
    emulator.map_user("ann", "call")
    ann = client.sending({"x-agent-foundry-call-id": "call"})
    await ann.put("k", {"n": 1}, store="own", tags={"a": "1"})
    item, now, snapshot = ok(await ann.get("k", "own")), emulator.clock.now(), emulator.snapshot()
    for _ in range(2):
        emulator.map_user("bob", "call")
        emulator.clock.advance(100)
        await client.put("later")
        emulator.restore(snapshot)
        assert (ok(await ann.get("k", "own")), emulator.clock.now()) == (item, now)
        assert (await ann.keys(store="own", tags={"a": "1"}), await client.keys()) == (["k"], [])


async def test_restoring_does_not_revive_an_item_that_had_expired(client, emulator):
    await client.put("k")
    emulator.clock.advance(2_592_000)
    snapshot = emulator.snapshot()
    assert await client.keys() == []
    emulator.restore(snapshot)
    assert await client.keys() == []


async def test_reset_leaves_the_emulator_as_new(client, emulator):
    caller = client.sending({"x-agent-foundry-call-id": "call"})
    first = ok(await caller.put("k"))
    emulator.map_user("ann", "call")
    emulator.clock.advance(5)
    emulator.fault("status", status=500)
    emulator.reset()
    assert (len(emulator.journal), emulator.rules) == (0, ())
    assert refusal(await client.list()) == (404, None)
    await client.create_store()
    assert ok(await caller.put("k")) == first


async def test_a_backfill_that_cannot_be_made_says_why(client, emulator):
    await client.put("taken")
    for changes, problem in [
        ({"store": "none"}, "No such store"),
        ({"key": "taken"}, "already exists"),
        ({"key": ""}, "key"),
        ({"created_at": -1}, "created_at"),
        ({"tags": {"a b": ""}}, "tags"),
    ]:
        with pytest.raises(EmulatorError, match=problem):
            emulator.backfill(**{"store": "s", "key": "k", "value": {}, "created_at": 1, **changes})

"""What each effect does, in process and over HTTPS where that matters."""

import asyncio
import time
from itertools import pairwise
from uuid import uuid4

import pytest
from azure.core.exceptions import IncompleteReadError, ServiceRequestError, ServiceResponseError

from foundry_emulator import Clock, Emulator
from tests.emulator.client import Client, ok, refusal

CONNECTION_LOST = (ServiceRequestError, ServiceResponseError)


async def held(rule, request):
    task = asyncio.create_task(request)
    await asyncio.to_thread(rule.wait)
    return task


async def test_a_status_is_sent_in_place_of_running_the_request(backend_client, emulator):
    for status in (401, 403, 408, 429, 500, 503, 599):
        with emulator.fault("status", status=status):
            response = await backend_client.put("k")
        assert refusal(response) == (status, None)
        assert response.headers.get("Retry-After") == ("1" if status == 429 else None)
    with emulator.fault("status", status=503, retry_after_seconds=7):
        assert (await backend_client.put("k")).headers["Retry-After"] == "7"
    assert await backend_client.keys() == []


async def test_a_status_can_follow_the_commit(backend_client, emulator):
    emulator.fault("status", status=500, after_commit=True, first=1)
    assert [(await backend_client.create("k")).status_code for _ in range(2)] == [500, 409]


@pytest.mark.parametrize(
    ("effect", "error", "stored", "status"),
    [
        ("reset", CONNECTION_LOST, [], None),
        ("lose_reply", CONNECTION_LOST, ["k"], 201),
        ("cut_body", IncompleteReadError, ["k"], 201),
    ],
)
async def test_broken_connections(backend_client, emulator, caplog, effect, error, stored, status):
    with emulator.fault(effect), pytest.raises(error):
        await backend_client.create("k")
    assert [(entry.status, entry.faults) for entry in emulator.journal] == [(status, (effect,))]
    assert await backend_client.keys() == stored
    assert caplog.records == []


async def test_latency_moves_a_frozen_clock(backend_client, emulator):
    start = emulator.clock.now()
    emulator.fault("latency", seconds=600)
    assert ok(await backend_client.put("k"))["created_at"] == start + 600


async def delays(seed):
    async with Emulator(seed=seed, clock=Clock.manual(0)) as emulator:
        emulator.fault("latency", seconds=(1, 2))
        for _ in range(50):
            await Client.of(emulator).get(str(uuid4()))
        return [later - earlier for earlier, later in pairwise(entry.time for entry in emulator.journal)]


async def test_a_range_of_latency_is_spread_out_and_follows_the_seed():
    drawn = await delays(seed=1)
    assert 1 <= min(drawn) < 1.2
    assert 1.8 < max(drawn) <= 2
    assert drawn == await delays(seed=1)
    assert drawn != await delays(seed=2)


async def test_latencies_that_begin_together_overlap(client, emulator):
    start = emulator.clock.now()
    emulator.fault("latency", seconds=10)
    await asyncio.gather(*(client.put(f"k{n}") for n in range(5)))
    assert emulator.clock.now() == start + 10


@pytest.mark.foundry(clock=Clock())
async def test_latency_really_waits_on_a_running_clock(client, emulator):
    emulator.fault("latency", seconds=0.05)
    start = time.monotonic()
    await client.get("k")
    assert time.monotonic() - start > 0.04


@pytest.mark.parametrize("after_commit", [False, True])
async def test_an_outage_starts_at_a_write_and_takes_everything_with_it(client, emulator, after_commit):
    await client.create_store("other")
    with emulator.fault("outage", store="s", nth=2, after_commit=after_commit):
        requests = [client.list(), client.put("a"), client.put("b"), client.put("c"), client.get("a")]
        assert [(await request).status_code for request in requests] == [200, 201, 503, 503, 503]
        ok(await client.put("a", store="other"))
    assert sorted(await client.keys()) == (["a", "b"] if after_commit else ["a"])


async def test_an_item_vanishes_between_listing_and_fetch(backend_client, emulator):
    await backend_client.put("chosen", tags={"kind": "x"})
    await backend_client.put("safe")
    with emulator.fault("vanish", tags={"kind": "x"}):
        assert sorted(await backend_client.keys()) == ["chosen", "safe"]
        assert [(await backend_client.get(key)).status_code for key in ("chosen", "safe")] == [404, 200]
    assert await backend_client.keys() == ["safe"]


async def test_a_cursor_vanishes_between_pages(client, emulator):
    for key in "ab":
        await client.put(key)
    emulator.fault("vanish", operation="list_keys", first=1)
    cursor = ok(await client.list(limit=1))["last_id"]
    assert refusal(await client.list(after=cursor)) == (400, "after")
    assert await client.keys() == list({"a", "b"} - {cursor})


async def test_a_rate_limit_starts_afresh_each_second(backend_client, emulator):
    emulator.fault("rate_limit", per_second=2)
    for _ in range(2):
        replies = [await backend_client.list() for _ in range(4)]
        assert [reply.status_code for reply in replies] == [200, 200, 429, 429]
        emulator.clock.advance(int(replies[-1].headers["Retry-After"]))


async def test_a_held_write_lands_after_later_ones(backend_client, emulator):
    with emulator.fault("hold", key="early") as rule:
        early = await held(rule, backend_client.put("early"))
        await backend_client.put("late")
        assert await backend_client.keys() == ["late"]
        emulator.clock.advance(1)
    ok(await early)
    assert await backend_client.keys() == ["late", "early"]


@pytest.mark.parametrize("rule", [{"effect": "hold"}, {"effect": "latency", "seconds": 0.01}], ids=str)
async def test_a_delayed_write_lands_and_is_journalled_though_its_sender_gave_up(client, emulator, rule):
    emulator.clock.resume()
    with emulator.fault(**rule) as armed:
        write = asyncio.create_task(client.put("k"))
        while not armed.fired:  # noqa: ASYNC110
            await asyncio.sleep(0)
        write.cancel()
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
    assert [(entry.status, entry.faults) for entry in emulator.journal] == [(201, (rule["effect"],))]
    assert await client.keys() == ["k"]


async def test_one_reader_giving_up_leaves_the_others_held(client, emulator):
    with emulator.fault("hold", operation="read") as rule:
        patient = await held(rule, client.list())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.get("k"), 0.001)
        assert not patient.done()
    ok(await patient)
    assert [(entry.operation, entry.status) for entry in emulator.journal] == [
        ("get_item", None),
        ("list_keys", 200),
    ]


@pytest.mark.parametrize("end", ["reset", "close"])
@pytest.mark.parametrize("over_https", [False, True])
async def test_a_held_write_is_dropped_when_the_emulator_ends(tmp_path, end, over_https):
    with Emulator(tmp_path / "a.db") as emulator, emulator.serve() as server:
        client = Client.of(server if over_https else emulator)
        async with client.transport:
            write = await held(emulator.fault("hold"), client.create_store("late"))
            getattr(emulator, end)()
            with pytest.raises(CONNECTION_LOST):
                await write
    # A write that ran too soon is removed by the reset, so only the journal can tell of it.
    assert [entry.status for entry in emulator.journal if entry.status] == []
    async with Emulator(tmp_path / "a.db") as reopened:
        assert refusal(await Client.of(reopened).store("GET", "late")) == (404, None)


def test_waiting_for_a_rule_that_never_fires_times_out(emulator):
    with pytest.raises(TimeoutError, match="hold"):
        emulator.fault("hold", required=False).wait(0)


async def test_a_backfill_lists_in_the_past_and_expires_from_now(client, emulator):
    await client.put("present")
    with emulator.fault("backfill", created_at=200):
        assert ok(await client.put("by rule"))["created_at"] == 200
    emulator.backfill("s", "by call", {"n": 1}, created_at=100, tags={"a": "1"})
    emulator.clock.advance(60)
    assert await client.keys() == ["by call", "by rule", "present"]
    assert await client.keys(tags={"a": "1"}) == ["by call"]
    assert ok(await client.get("by call"))["value"] == {"n": 1}


async def test_a_listing_lags_behind_a_write(backend_client, emulator):
    with emulator.fault("lag", seconds=2):
        await backend_client.put("k", tags={"a": "1"})
    emulator.clock.advance(1)
    ok(await backend_client.get("k"))
    assert await backend_client.keys() == await backend_client.keys(tags={"a": "1"}) == []
    emulator.clock.advance(1)
    assert await backend_client.keys() == await backend_client.keys(tags={"a": "1"}) == ["k"]


async def test_rules_apply_in_the_order_they_were_armed(client, emulator):
    emulator.fault("latency", seconds=1)
    emulator.fault("status", status=500, first=1)
    emulator.fault("status", status=503, first=1)
    assert [(await client.list()).status_code for _ in range(3)] == [500, 503, 200]
    assert [entry.faults for entry in emulator.journal] == [("latency", "status")] * 2 + [("latency",)]

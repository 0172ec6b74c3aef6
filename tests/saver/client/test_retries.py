"""Which requests are tried again, how often, and after what wait."""

import logging
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise

import pytest
from langgraph.store.base import GetOp

from foundry_saver import FoundryCheckpointSaver, FoundryStore, StoreUnavailableError, acting_as
from foundry_saver.client import retries
from foundry_saver.testing.checks.graphs import Plain, line, says
from foundry_saver.testing.checks.series import Series
from tests.saver.spy import Spy


def waits(emulator):
    return [later.time - earlier.time for earlier, later in pairwise(emulator.journal)]


def list_after(emulator, **first_reply):
    """List the threads, of which the first reply has these attributes."""

    def tamper(request, response):
        if len(spy.requests) == 1:
            vars(response).update(first_reply)

    with FoundryCheckpointSaver(transport=(spy := Spy(emulator, tamper))) as saver:
        return list(saver.list(None))


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
async def test_a_passing_failure_is_retried_and_logged_with_its_status(series, emulator, caplog, status):
    caplog.set_level(logging.INFO, "foundry_saver")
    emulator.fault("status", status=status, first=2)
    await series.put(0)
    assert [f"HTTP {status}" in message for message in caplog.messages] == [True, True]
    assert await series.latest() == 0


@pytest.mark.parametrize(
    "content", [b"<html>", b"", b"[]", b"[" * 100_000, b"\xff"], ids=lambda c: repr(c[:6])
)
def test_a_reply_that_is_not_json_is_retried(emulator, content):
    assert list_after(emulator, content=content) == []
    assert [entry.operation for entry in emulator.journal] == ["list_stores"] * 2


@pytest.mark.parametrize(
    ("header", "value", "seconds"),
    [
        ("Retry-After", "7", 7),
        ("Retry-After", "60", 60),
        ("Retry-After", "2.5", 2.5),
        ("retry-after-ms", "1500", 1.5),
        ("x-ms-retry-after-ms", "1500", 1.5),
        ("Retry-After", "soon", 0),
        ("Retry-After", "-5", 0),
        ("Retry-After", "inf", 0),
        ("retry-after-ms", "nan", 0),
    ],
)
def test_the_wait_is_as_long_as_the_store_asks(emulator, header, value, seconds):
    list_after(emulator, status_code=429, headers={header: value})
    (waited,) = waits(emulator)
    assert seconds < waited <= 1.1 * seconds + 0.051


def test_the_store_may_name_the_date_of_the_next_try(emulator):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)
    list_after(emulator, status_code=503, headers={"Retry-After": date})
    (waited,) = waits(emulator)
    assert 90 < waited < 111


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "30"}])
def test_replicas_do_not_retry_in_step(emulator, headers):
    for _ in range(12):
        list_after(emulator, status_code=429, headers=headers)
    waited = waits(emulator)[::2]
    assert max(waited) - min(waited) > (0.3 if headers else 0.005)


async def test_waits_double_up_to_a_limit(series, emulator):
    with emulator.fault("status", status=503), pytest.raises(StoreUnavailableError):
        await series.put(0)
    longest = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 2, 2, 2]
    assert all(
        most / 2.01 < waited < most * 1.01 for waited, most in zip(waits(emulator), longest, strict=True)
    )


async def test_throttling_does_not_use_up_the_tries(series, emulator):
    emulator.fault("status", status=429, retry_after_seconds=1, first=3 * retries.MAX_FAILURES)
    await series.put(0)
    assert await series.latest() == 0


async def test_a_wide_task_gets_through_a_rate_limit(series, emulator):
    await series.put(0)
    emulator.fault("rate_limit", per_second=1)
    await series.write(0, "task", [("log", index) for index in range(40)])
    throttled = [entry.key for entry in emulator.journal if entry.status == 429]
    assert max(map(throttled.count, throttled)) > retries.MAX_FAILURES
    assert await series.written(0) == list(range(40))


async def test_a_store_that_throttles_gets_fewer_requests_at_once(emulator):
    def throttle(request, response):
        tries[request.headers["x-ms-client-request-id"]] += 1
        response.status_code, response.headers = 429, {"Retry-After": "10"}

    tries = Counter()
    async with FoundryStore(transport=Spy(emulator, throttle)) as store:
        with pytest.raises(StoreUnavailableError):
            await store.abatch(GetOp(("notes",), str(key)) for key in range(200))
    assert 60 < len(tries) < 70
    assert sum(count > 2 for count in tries.values()) == 16


async def test_a_request_that_hangs_is_tried_again(series, emulator, monkeypatch):
    monkeypatch.setattr(retries, "ATTEMPT_TIMEOUT_SECONDS", 0.2)
    await series.put(0)
    emulator.fault("hold", operation="list_keys", first=1)
    assert await series.latest() == 0


async def test_a_store_that_never_answers_is_given_up_when_the_time_is_over(series, emulator, monkeypatch):
    monkeypatch.setattr(retries, "ATTEMPT_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(retries, "TIME_LIMIT_SECONDS", 0.1)
    with emulator.fault("hold") as hold, pytest.raises(StoreUnavailableError, match="no reply in time"):
        await series.put(0)
    assert hold.fired == 1


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("fault", [{"status": 503}, {"status": 429, "retry_after_seconds": 5}], ids=str)
def test_an_outage_costs_a_sync_run_one_retry_budget(harness, emulator, durability, fault):
    def seconds_to_fail(steps):
        graph = line(harness.saver(), Plain, {f"step-{number}": says("") for number in range(steps)})
        started = emulator.clock.now()
        with emulator.fault("status", operation="write", **fault), pytest.raises(StoreUnavailableError):
            graph.invoke({"log": []}, harness.thread(), durability=durability)
        return emulator.clock.now() - started

    assert seconds_to_fail(10) < 2 * seconds_to_fail(1)


async def tries_of_a_put(series, emulator):
    with (
        emulator.fault("status", status=503, operation="write") as rule,
        pytest.raises(StoreUnavailableError),
    ):
        await series.put(1)
    return rule.fired


async def test_an_outage_shortens_the_tries_of_its_own_thread_and_user_only(harness, series, emulator):
    assert await tries_of_a_put(series, emulator) == retries.MAX_FAILURES
    await series.latest()  # that reads work says nothing of writes
    assert await tries_of_a_put(series, emulator) < retries.MAX_FAILURES
    assert await tries_of_a_put(Series(series.saver, harness.thread()), emulator) == retries.MAX_FAILURES
    with acting_as(user_id="another"):
        assert await tries_of_a_put(series, emulator) == retries.MAX_FAILURES


async def test_a_write_that_succeeds_ends_an_outage(series, emulator):
    await tries_of_a_put(series, emulator)
    await series.put(0)
    assert await tries_of_a_put(series, emulator) == retries.MAX_FAILURES


async def test_an_outage_is_soon_forgotten(series, emulator, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_MEMORY_SECONDS", 1e-9)
    assert [await tries_of_a_put(series, emulator) for _ in range(2)] == [retries.MAX_FAILURES] * 2

"""On the embedded database, a moved clock hides items and deletes none. A reset lets nothing land late."""

import asyncio
import time

import pytest

from foundry_emulator import Clock, Emulator, embedded_database
from tests.emulator.client import Client, ok

DAY = 86_400


@pytest.fixture
async def served():
    """This emulator is the one that `serve --embedded` makes."""
    async with Emulator(embedded_database()) as emulator:
        yield emulator


@pytest.fixture
async def real():
    """This client goes by real time, as the no-argument saver does. Its store keeps items for 30 days."""
    async with Emulator(embedded_database()) as emulator:
        client = Client.of(emulator)
        ok(await client.create_store())
        yield client


async def seen(client, key="a"):
    listed = await client.keys()
    found = (await client.get(key)).status_code == 200
    assert found == (key in listed)
    return found


def let_time_pass(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


async def test_a_clock_that_runs_past_an_expiry_only_hides_the_item(served, real, monkeypatch):
    written = ok(await real.put("a"))
    served.clock.freeze()
    served.clock.set(written["updated_at"] + 30 * DAY - 600)
    served.clock.resume()
    assert await seen(Client.of(served))
    let_time_pass(monkeypatch, 600)
    assert (await seen(Client.of(served)), await seen(real)) == (False, True)
    served.clock.reset()
    assert await seen(Client.of(served))


async def test_what_is_written_after_the_clock_was_moved_is_kept_too(served, real):
    served.clock.advance(31 * DAY)
    ok(await real.put("a"))
    assert (await seen(Client.of(served)), await seen(real)) == (False, True)


async def test_a_clock_that_is_behind_shortens_no_life(real):
    ok(await real.put("a"))
    async with Emulator(embedded_database(), clock=Clock.manual(time.time() - 90 * DAY)) as behind:
        ok(await Client.of(behind).put("a"))
        assert await seen(Client.of(behind))
        behind.clock.advance(30 * DAY)
        assert not await seen(Client.of(behind))
    async with Emulator(embedded_database()) as fresh:
        assert await seen(Client.of(fresh))


async def test_real_time_still_deletes(served, real, monkeypatch):
    ok(await real.put("a"))
    with monkeypatch.context() as later:
        let_time_pass(later, 31 * DAY)
        assert not await seen(Client.of(served))
    assert not await seen(real)


async def test_a_hidden_item_is_absent_to_every_operation(served, real):
    etag = ok(await real.put("a"))["etag"]
    ok(await real.put("b"))
    ok(await real.put("c"))
    served.clock.advance(31 * DAY)
    client = Client.of(served)
    matching = client.sending({"If-Match": etag})
    for refused in (await matching.put("a"), await matching.delete("a")):
        assert (refused.status_code, refused.headers.get("ETag")) == (412, None)
    ok(await client.delete("a"))
    assert ok(await real.get("a"))["etag"] == etag
    assert [(await client.put("b")).status_code, (await client.create("c")).status_code] == [201, 201]


async def test_a_write_that_latency_delays_does_not_land_after_a_reset():
    class Gated(Clock):
        async def sleep(self, seconds):
            asleep.set()
            await awake.wait()

    asleep, awake = asyncio.Event(), asyncio.Event()
    async with Emulator(clock=Gated()) as emulator:
        client = Client.of(emulator)
        emulator.fault("latency", seconds=5)
        write = asyncio.create_task(client.create_store())
        await asleep.wait()
        emulator.reset()
        awake.set()
        with pytest.raises(Exception, match="reset"):
            await write
        assert (await client.store("GET")).status_code == 404

"""The embedded database holds a developer's real threads, and no clock may cost them one."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from freezegun import freeze_time
from langgraph.checkpoint.base import empty_checkpoint

from foundry_emulator import Clock, Emulator, EmulatorError, embedded_database
from foundry_saver import ConfigurationError, FoundryCheckpointSaver, FoundryStore, acting_as
from foundry_saver.testing.checks.graphs import Plain, line, says
from tests.emulator.client import Client, ok, served_client

DAY = 86_400
USE_A_COPY = "keeps real time.*copy .*foundry-statestore.db.*--database"


def days_from_now(days):
    return freeze_time(datetime.now(UTC) + timedelta(days=days), real_asyncio=True)


@pytest.fixture
async def embedded():
    async with Emulator(embedded_database()) as emulator:
        yield emulator


async def test_a_request_at_a_false_date_removes_no_other_stores_items(embedded):
    client = Client.of(embedded)
    for store in ("s", "other"):
        ok(await client.create_store(store))
        ok(await client.put("a", store=store))
    with days_from_now(31):
        ok(await client.send("GET"))
        assert await client.keys() == []
    assert await client.keys() == []
    assert await client.keys(store="other") == ["a"]


@pytest.mark.parametrize(
    "move", [lambda clock: clock.advance(1), lambda clock: clock.set(0), Clock.freeze], ids=range(3)
)
def test_its_clock_cannot_be_moved(embedded, move):
    with pytest.raises(EmulatorError, match=USE_A_COPY):
        move(embedded.clock)
    assert not embedded.clock.frozen
    assert embedded.clock.now() == pytest.approx(Clock().now(), abs=60)


def test_it_cannot_be_opened_with_a_manual_clock_under_any_name(state_root):
    state_root.mkdir()
    (state_root / "link.db").symlink_to(embedded_database())
    with pytest.raises(EmulatorError, match=USE_A_COPY):
        Emulator(state_root / "link.db", clock=Clock.manual())
    assert not embedded_database().exists()


def test_the_control_refuses_to_move_it(embedded):
    with embedded.serve() as server:
        reply = httpx.post(f"{server.control_url}/clock?ask=true", json={"advance": 31 * DAY})
    assert reply.status_code == 400
    assert "serve the copy" in reply.json()["error"]["message"]


async def test_a_snapshot_restores_its_data_and_leaves_its_time(embedded):
    snapshot = embedded.snapshot()
    ok(await Client.of(embedded).create_store())
    embedded.restore(snapshot)
    assert (await Client.of(embedded).store("GET")).status_code == 404


@pytest.mark.parametrize("upgraded_elsewhere", [False, True])
async def test_threads_of_an_earlier_release_stop_expiring_unless_given_a_ttl(state_root, upgraded_elsewhere):
    state_root.mkdir()
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "version_3.db", state_root / "old.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE stores SET item_ttl_seconds = ? WHERE name = 's'", [30 * DAY])
        connection.execute("UPDATE items SET expires_at = updated_at + ? WHERE store = 1", [30 * DAY])
    if upgraded_elsewhere:
        Emulator(path).close()
    path.rename(embedded_database())
    async with Emulator(embedded_database()) as emulator:
        ok(await Client.of(emulator).create_store("given 30 days since"))
    with days_from_now(400):
        async with Emulator(embedded_database()) as emulator:
            client = Client.of(emulator)
            assert len(await client.keys()) == 24
            assert await client.keys(store="客户/42") == []
            ttls = {
                store["name"]: store["item_ttl_seconds"] for store in ok(await client.send("GET"))["data"]
            }
    assert ttls == {"s": -1, "客户/42": 3600, "given 30 days since": 30 * DAY}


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


async def test_a_thread_that_is_begun_through_a_server_is_kept_unless_given_another_ttl(embedded):
    with embedded.serve() as server:
        client = served_client({"endpoint": server.endpoint, "ca_file": str(server.ca_file)})
        async with client.transport:
            default = ok(await client.create_store("default", item_ttl_seconds=30 * DAY))
            short = ok(await client.create_store("short", item_ttl_seconds=DAY))
    assert (default["item_ttl_seconds"], short["item_ttl_seconds"]) == (-1, DAY)


def test_30_days_that_a_user_chose_are_honoured_through_a_server(embedded):
    def options():
        return {"credential": server.credential, "endpoint": server.endpoint, "transport": server.transport()}

    with embedded.serve() as server:
        for thread_id, seconds in (("default", None), ("chosen", 30 * DAY)):
            with FoundryCheckpointSaver(
                **options(), store_name_prefix="p", item_ttl_seconds=seconds
            ) as saver:
                saver.put({"configurable": {"thread_id": thread_id}}, empty_checkpoint(), {}, {})
        with FoundryStore(**options(), store_name_prefix="p", ttl={"default_ttl": 30 * 24 * 60}) as store:
            store.put(("notes",), "k", {})
    with closing(sqlite3.connect(embedded_database())) as connection:
        ttls = dict(connection.execute("SELECT name, item_ttl_seconds FROM stores"))
    assert ttls == {"p/default": -1, "p/chosen": 30 * DAY, "memories:p": 30 * DAY}


THREAD = {"configurable": {"thread_id": "t"}}


def talk(saver, config=THREAD):
    line(saver, Plain, {"note": says("noted")}).invoke({"log": []}, config)


def lasts_two_days():
    with days_from_now(2), FoundryCheckpointSaver() as saver:
        return saver.get_tuple(THREAD) is not None


def copy_into_place(saver):
    talk(saver, {"configurable": {"thread_id": "source"}})
    saver.copy_thread("source", "t")


def update(saver):
    line(saver, Plain, {"note": says("noted")}).update_state(THREAD, {"log": ["seed"]}, as_node="note")


@pytest.mark.parametrize("begin", [talk, copy_into_place, update])
@pytest.mark.parametrize(("earlier_ttl", "ttl"), [(DAY, None), (None, DAY)])
def test_a_deleted_threads_ttl_does_not_pass_to_the_next_under_its_id(earlier_ttl, ttl, begin):
    with FoundryCheckpointSaver(item_ttl_seconds=earlier_ttl) as saver:
        talk(saver)
        saver.delete_thread("t")
    with FoundryCheckpointSaver(item_ttl_seconds=ttl) as saver:
        begin(saver)
    assert lasts_two_days() == (ttl is None)


def test_nor_does_an_expired_threads():
    with days_from_now(-2), FoundryCheckpointSaver(item_ttl_seconds=DAY) as saver:
        talk(saver)
    with FoundryCheckpointSaver() as saver:
        talk(saver)
    assert lasts_two_days()


def test_another_users_thread_keeps_its_store_and_the_ttl_is_named(caplog):
    with FoundryCheckpointSaver() as saver:
        talk(saver)
    with FoundryCheckpointSaver(item_ttl_seconds=DAY) as saver, acting_as(user_id="bob"):
        talk(saver)
    assert lasts_two_days()
    assert f"gets item_ttl_seconds=-1 and not {DAY}" in caplog.text


async def test_in_any_other_database_an_empty_store_keeps_its_name_as_when_hosted(client):
    ok(await client.create_store("empty", item_ttl_seconds=DAY))
    assert (
        await client.create_store("empty", item_ttl_seconds=-1, tags={"replaces": "empty"})
    ).status_code == 409


def test_a_saver_does_not_trust_the_ttl_that_it_saw_under_an_id_before():
    with FoundryCheckpointSaver() as keeping, FoundryCheckpointSaver(item_ttl_seconds=DAY) as expiring:
        for saver in (keeping, expiring):
            talk(saver)
            saver.delete_thread("t")
        talk(keeping)
    assert lasts_two_days()


def test_emptied_memories_keep_their_ttl():
    with FoundryStore() as keeping, FoundryStore(ttl={"default_ttl": 60}) as expiring:
        keeping.put(("notes",), "k", {})
        keeping.delete(("notes",), "k")
        with pytest.raises(ConfigurationError, match="cannot be changed"):
            expiring.put(("notes",), "k", {})

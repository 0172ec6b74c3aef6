"""The database file, and the one connection that every thread and loop shares."""

import asyncio
import os
import re
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from foundry_emulator import Clock, Emulator, EmulatorError
from tests.commands import run
from tests.emulator.client import Client, ok, refusal


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
async def path(tmp_path):
    """A closed database that holds the item "k"."""
    path = tmp_path / "new folder" / "a #1?%20é.db"
    async with Emulator(path) as emulator:
        client = Client.of(emulator)
        await client.create_store()
        await client.put("k", {"v": "x" * 50_000}, tags={"a": "1"})
    return path


async def test_data_outlives_the_emulator_in_one_private_file(path):
    assert list(path.parent.iterdir()) == [path]
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    async with Emulator(path) as emulator:
        assert await Client.of(emulator).keys(tags={"a": "1"}) == ["k"]


def foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE notes (text); INSERT INTO notes VALUES ('mine')")


def overwrite_a_page(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xa5" * 4096 + data[8192:])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (foreign, "not an emulator database"),
        (lambda path: path.write_text("my notes\n" * 100), "not an emulator database"),
        (lambda path: path.write_text("\n"), "not an emulator database"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (overwrite_a_page, "damaged"),
        (lambda path: execute(path, "DROP TABLE tagged"), "damaged.*lacks tagged"),
        (lambda path: execute(path, "PRAGMA user_version = 4"), "version 4, newer than 3"),
        (lambda path: execute(path, "DROP TABLE responses"), "damaged.*lacks .*responses"),
    ],
    ids=[
        "foreign",
        "text",
        "one byte",
        "truncated",
        "overwritten",
        "table dropped",
        "newer",
        "responses dropped",
    ],
)
def test_an_unusable_file_is_refused_by_name_and_left_untouched(path, spoil, reason):
    spoil(path)
    before = path.read_bytes(), path.stat().st_mtime_ns
    with pytest.raises(EmulatorError, match=f"{re.escape(str(path))} .*{reason}"):
        Emulator(path)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_a_path_that_cannot_hold_a_file_is_refused(path):
    for impossible in (path.parent, path / "below a file.db"):
        with pytest.raises(EmulatorError, match="cannot be opened"):
            Emulator(impossible)


def test_an_old_sqlite_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(EmulatorError, match=r"SQLite 3\.34\.1.*needs 3\.35"):
        Emulator()


def test_paths_mean_what_they_do_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Emulator(":memory:").close()
    Emulator("~/a.db").close()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "home", tmp_path / "home" / "a.db"]


async def test_damage_while_open_is_a_500_that_says_so(path):
    async with Emulator(path) as emulator:
        execute(path, "DROP TABLE tagged")
        response = await Client.of(emulator).put("other", tags={"a": "1"})
    assert refusal(response) == (500, None)
    assert "database failed" in response.text()


async def test_snapshot_restore_and_reset_reach_others_on_the_file(path):
    async with Emulator(path) as emulator, Emulator(path) as neighbour:
        client = Client.of(neighbour)
        snapshot = emulator.snapshot()
        emulator.reset()
        assert refusal(await client.list()) == (404, None)
        emulator.restore(snapshot)
        ok(await client.put("later"))
    async with Emulator(path) as emulator:
        assert sorted(await Client.of(emulator).keys()) == ["k", "later"]


async def test_threads_with_loops_of_their_own_share_an_emulator(client):
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda n: asyncio.run(client.put(f"k{n % 20}")), range(60)))
    assert sorted(reply.status_code for reply in replies) == [200] * 40 + [201] * 20


def test_a_loop_that_closes_on_a_running_statement_does_no_harm():
    emulator = Emulator()
    started, finish = threading.Event(), threading.Event()

    async def give_up():
        statement = asyncio.create_task(emulator._database.call(lambda _: (started.set(), finish.wait(10))))
        await asyncio.to_thread(started.wait, 10)
        statement.cancel()
        await asyncio.sleep(0)

    asyncio.run(give_up())
    finish.set()
    ok(asyncio.run(asyncio.wait_for(Client.of(emulator).create_store(), 5)))
    emulator.close()


async def test_a_closed_emulator_says_so(client, emulator):
    emulator.close()
    with pytest.raises(EmulatorError, match="closed"):
        await client.get("k")


def test_a_script_that_never_closes_the_emulator_exits():
    result = run(sys.executable, "-c", "from foundry_emulator import Emulator; emulator = Emulator()")
    assert (result.returncode, result.stderr) == (0, "")


async def work_and_plans(profile, item_count):
    """SQLite's count of instructions for each kind of request, and the plans of their statements."""
    async with Emulator(profile=profile, clock=Clock.manual()) as emulator:
        client = Client.of(emulator)
        await client.create_store()
        for n in range(item_count):
            await client.put(f"k{n}", tags={"all": "1", "half": str(n % 2), "few": str(n // 5)})
            if n % 4 == 0:
                await client.create_store(f"s{n}")
        pages = await client.pages(limit=item_count // 20)
        deep = pages[len(pages) // 2]["last_id"]
        deep_store = ok(await client.send("GET", query={"limit": item_count // 20}))["last_id"]
        requests = {
            "get": client.get("k7"),
            "replace": client.put("k7", tags={"all": "1"}),
            "create": client.create("new", tags={"all": "1"}),
            "delete": client.delete("new"),
            "page": client.list(limit=5),
            "deep page": client.list(limit=5, after=deep),
            "deep page, ascending": client.list(limit=5, after=deep, order="asc"),
            "deep filtered page": client.list(limit=5, after=deep, tags={"all": "1"}),
            "two common tags": client.list(limit=5, tags={"all": "1", "half": "0"}),
            "a rare tag": client.list(limit=5, tags={"all": "1", "few": "3"}),
            "deep page of stores": client.send("GET", query={"limit": 5, "after": deep_store}),
        }
        connection, statements, steps, work = emulator._database._connection, [], [], {}
        connection.set_trace_callback(statements.append)
        connection.set_progress_handler(lambda: steps.append(None), 1)
        for name, request in requests.items():
            emulator.clock.advance(1)
            steps.clear()
            ok(await request)
            work[name] = len(steps)
        connection.set_trace_callback(None)
        explained = (connection.execute(f"EXPLAIN QUERY PLAN {sql}") for sql in set(statements))
        return work, {row["detail"] for plan in explained for row in plan}


@pytest.mark.parametrize("profile", ["insertion", "sdk-files"])
async def test_requests_use_indexes_and_their_work_does_not_grow_with_the_store(profile):
    small, _ = await work_and_plans(profile, 400)
    large, plans = await work_and_plans(profile, 1600)
    assert {name: (small[name], large[name]) for name in small if large[name] > 1.3 * small[name]} == {}
    assert any(plan.startswith("SEARCH tagged") for plan in plans)
    assert [plan for plan in plans if re.search("SCAN (items|tagged|stores)|TEMP B-TREE", plan)] == []

"""The database file, and the one connection that every thread and loop shares."""

import asyncio
import os
import re
import shutil
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from foundry_emulator import Clock, Emulator, EmulatorError, run_blocking
from tests.commands import run
from tests.emulator.client import Client, Responses, conversations, ok, refusal

FULL = 2  # SQLite's number for `synchronous = FULL`.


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


def overwrite_the_items(path):
    with closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'items'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xa5" * 4096)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (foreign, "not an emulator database"),
        (lambda path: path.write_text("my notes\n" * 100), "not an emulator database"),
        (lambda path: path.write_text("\n"), "not an emulator database"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1000]), "damaged.*cut short"),
        (lambda path: execute(path, "DROP TABLE tagged"), "damaged.*lacks tagged"),
        (lambda path: execute(path, "PRAGMA user_version = 5"), "version 5, newer than 4"),
        (lambda path: execute(path, "DROP TABLE responses"), "damaged.*lacks .*responses"),
    ],
    ids=[
        "foreign",
        "text",
        "one byte",
        "truncated",
        "last page truncated",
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
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 5))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.35.5")
    with pytest.raises(EmulatorError, match=r"SQLite 3\.35\.5.*needs 3\.36"):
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


async def test_a_damaged_page_is_not_read_on_opening_and_is_named_when_met_or_checked(path):
    async with Emulator(path) as emulator:
        assert emulator.check_database() == []
    overwrite_the_items(path)
    async with Emulator(path) as emulator:
        ok(await Client.of(emulator).store("GET"))
        error = (await Client.of(emulator).get("k")).json()["error"]
        assert emulator.check_database() != []
    assert error["code"] == "damaged"
    assert f"{path}. The file is damaged. Restore a backup" in error["message"]


@pytest.mark.parametrize("garbage", [b"\0", b"\xa5"])
async def test_damage_inside_a_value_is_named_when_met(path, garbage):
    path.write_bytes(path.read_bytes().replace(b"x" * 1000, garbage * 1000, 1))
    async with Emulator(path) as emulator:
        assert (await Client.of(emulator).get("k")).json()["error"]["code"] == "damaged"
        assert emulator.check_database() == ["The value of the item 'k' in the store 's' is not JSON"]


async def test_a_file_whose_maker_was_killed_in_a_commit_is_made_again(tmp_path):
    unfinished = tmp_path / "unfinished.db"
    with closing(sqlite3.connect(unfinished)) as connection:
        connection.execute("PRAGMA cache_size = 1")  # So that it writes to the file before it commits.
        connection.executescript("BEGIN; CREATE TABLE filler AS SELECT zeroblob(100000)")
        for suffix in ("", "-journal"):
            shutil.copy(f"{unfinished}{suffix}", tmp_path / f"a.db{suffix}")
    # The first page is written last, as the commit begins.
    with (tmp_path / "a.db").open("r+b") as file:
        file.write(b"SQLite format 3\0")
    async with Emulator(tmp_path / "a.db") as emulator:
        ok(await Client.of(emulator).create_store())


def test_a_commit_waits_for_the_disk(path):
    with Emulator(path) as emulator, emulator._database.borrowed() as connection:
        assert connection.execute("PRAGMA synchronous").fetchone()[0] == FULL


async def together(requests):
    return await asyncio.gather(*requests)


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@pytest.mark.parametrize("item_by_item", [False, True])
@pytest.mark.parametrize("earlier_release", [False, True])
async def test_deleted_space_goes_back_to_the_disk_at_once(tmp_path, earlier_release, item_by_item):
    if earlier_release:
        shutil.copy(Path(__file__).parents[1] / "stored" / "version_3.db", tmp_path / "a.db")
    async with Emulator(tmp_path / "a.db") as emulator:
        client = Client.of(emulator)
        await client.create_store()
        ok(await client.put("kept"))
        ok(await client.create_store("large"))
        for number in range(12):
            ok(await client.put(f"k{number}", {"v": "x" * 1_000_000}, store="large"))
        assert bytes_in(tmp_path) > 12_000_000
        if item_by_item:  # A saver deletes one user's thread so.
            for number in range(12):
                ok(await client.delete(f"k{number}", "large"))
        else:
            ok(await client.store("DELETE", "large"))
        assert bytes_in(tmp_path) < 5_000_000
        ok(await client.get("kept"))
        assert emulator.check_database() == []


async def test_expired_space_goes_back_to_the_disk_at_once(tmp_path):
    async with Emulator(tmp_path / "a.db", clock=Clock.manual()) as emulator:
        client = Client.of(emulator)
        ok(await client.create_store(item_ttl_seconds=60))
        for number in range(12):
            ok(await client.put(f"k{number}", {"v": "x" * 1_000_000}))
        emulator.clock.advance(61)
        assert await client.keys() == []
        assert bytes_in(tmp_path) < 1_000_000


async def test_a_create_that_races_its_stores_creation_is_never_a_conflict(emulator):
    client = Client.of(emulator)
    created, _ = await asyncio.gather(client.create("k"), client.create_store())
    assert created.status_code in (201, 404)


async def test_a_failed_transaction_takes_no_other_request_with_it(client, emulator):
    with emulator._database.borrowed() as connection:
        connection.execute("DROP TABLE response_items")
    doomed = Responses(client).create("r", ["question"])
    failed, *written = await asyncio.gather(doomed, *(client.put(f"k{number}") for number in range(20)))
    assert failed.status_code == 500
    assert len(await client.keys()) == len(list(map(ok, written))) == 20
    assert (await Responses(client).get("r")).status_code == 404


async def test_waiting_writes_share_a_commit_and_each_has_its_own_outcome(path):
    async with Emulator(path, clock=Clock.manual()) as emulator:
        client, statements = Client.of(emulator), []
        ok(await client.create_store("new"))
        ok(await client.put("taken", store="new"))
        with emulator._database.borrowed() as connection:
            connection.set_trace_callback(statements.append)
        keys = ["a", "taken", "b", "b"]
        replies = run_blocking(together(client.create(key, store="new") for key in keys))
        assert [reply.status_code for reply in replies] == [201, 409, 201, 409]
        assert statements.count("COMMIT") == 1
        async with Emulator(path, clock=Clock.manual()) as neighbour:
            assert sorted(await Client.of(neighbour).keys(store="new")) == ["a", "b", "taken"]


async def test_a_full_disk_acknowledges_no_write_that_it_rolled_back(path):
    async with Emulator(path) as emulator:
        client = Client.of(emulator)
        ok(await client.get("k"))
        with emulator._database.borrowed() as connection:
            connection.execute("PRAGMA max_page_count = 1")
        sizes = {"before": 1, "large": 500_000, "after": 1}
        replies = run_blocking(together(client.put(key, {"v": "x" * size}) for key, size in sizes.items()))
        acknowledged = {key for key, reply in zip(sizes, replies, strict=True) if reply.status_code == 201}
        assert acknowledged <= set(await client.keys())
        assert replies[1].json()["error"]["code"] == "disk_full"
        ok(await client.put("later"))


async def test_users_are_listed_and_their_responses_erased(client, emulator):
    for store, user in [("p/1", "bob"), ("p/2", "ann"), ("P/1", "cy")]:
        await client.create_store(store, user_isolation=True)
        ok(await client.sending({"x-ms-user-id": user}).put("k", store=store))
    ok(await client.put("shared"))
    assert (emulator.users(), emulator.users("p/")) == (["ann", "bob", "cy"], ["ann", "bob"])

    ann, bob = (Responses(client.sending({"x-ms-user-id": user})) for user in ("ann", "bob"))
    for responses in (ann, bob):
        ok(await responses.create("r", ["question"]))
    ok(await conversations(client, "ann").send("POST"))
    assert emulator.erase_responses("ann", dry_run=True) == (1, 1)
    assert emulator.erase_responses("ann") == (1, 1)
    assert emulator.erase_responses("ann") == (0, 0)
    assert await ann.items("question") == [None]
    assert await bob.items("question") != [None]
    ok(await bob.get("r"))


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
    started, finish = threading.Event(), threading.Event()
    with Emulator() as emulator:
        with emulator._database.borrowed() as connection:
            connection.set_trace_callback(lambda _: (started.set(), finish.wait(10)))
        loop = asyncio.new_event_loop()
        request = loop.create_task(Client.of(emulator).get("k"))
        loop.run_until_complete(asyncio.to_thread(started.wait, 10))
        request.cancel()
        loop.run_until_complete(asyncio.wait([request]))
        loop.close()
        finish.set()
        ok(asyncio.run(asyncio.wait_for(Client.of(emulator).create_store(), 5)))


def test_the_shared_loop_outlives_a_task_that_exits():
    script = """if True:
        import asyncio, sys
        from foundry_emulator import run_blocking

        async def leave():
            sys.exit(3)

        try:
            run_blocking(leave())
        except SystemExit:
            print(run_blocking(asyncio.sleep(0, "alive")))
    """
    assert run(sys.executable, "-c", script).stdout == "alive\n"


def test_a_control_called_on_the_shared_loop_fails_instead_of_hanging(emulator):
    async def reset():
        emulator.reset()

    with pytest.raises(EmulatorError, match=r"asyncio\.to_thread"):
        run_blocking(reset())


async def test_a_closed_emulator_says_so(client, emulator):
    emulator.close()
    with pytest.raises(EmulatorError, match="closed"):
        await client.get("k")


def test_a_script_that_never_closes_the_emulator_exits():
    result = run(sys.executable, "-c", "from foundry_emulator import Emulator; emulator = Emulator()")
    assert (result.returncode, result.stderr) == (0, "")


def test_an_unclosed_file_is_whole_by_itself_after_exit(path):
    script = """if True:
        import sys, foundry_emulator
        emulator = foundry_emulator.Emulator(sys.argv[1])
        emulator.backfill("s", "late", {}, created_at=0)
    """
    result = run(sys.executable, "-W", "error::ResourceWarning", "-c", script, path)
    assert (result.returncode, result.stderr) == (0, "")
    with Emulator(shutil.copy(path, path.with_name("copy.db"))) as emulator:
        ok(asyncio.run(Client.of(emulator).get("late")))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("in_memory", [False, True])
def test_parent_and_child_go_on_after_forks_amid_requests(path, in_memory, pytestconfig):
    script = """if True:
        import asyncio, os, sys, threading
        from foundry_emulator import Emulator
        from tests.emulator.client import Client, Responses, ok

        client = Client.of(Emulator(sys.argv[1]))
        asyncio.run(client.create_store())

        async def write():
            for number in range(100):
                ok(await Responses(client).create(f"r{number}", ["question"]))

        writer = threading.Thread(target=asyncio.run, args=[write()])
        writer.start()
        for number in range(5):
            if os.fork() == 0:
                ok(asyncio.run(client.put(f"child {number}")))
                os._exit(0)
            assert os.wait()[1] == 0
        writer.join()
        print(sum(key.startswith("child") for key in asyncio.run(client.keys())))
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    result = run(*command, ":memory:" if in_memory else path, cwd=pytestconfig.rootpath)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "0\n" if in_memory else "5\n")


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
        connection, statements, steps, work = emulator._database.file.connect(), [], [], {}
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

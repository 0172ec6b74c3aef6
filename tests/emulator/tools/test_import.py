"""The files here are written by the installed SDK and the published saver."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from typing import TypedDict

import pytest
from azure.ai.agentserver.core.storage import FoundryStateStore, _local_state
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typer.testing import CliRunner

from foundry_emulator import Clock, Emulator, embedded_database
from foundry_emulator.tools.cli import app
from tests.commands import EMULATOR, run
from tests.emulator.client import Client, ok, segment

AN_HOUR_AGO = int(time.time()) - 3600
KEPT_FIELDS = ("id", "key", "value", "tags", "created_at", "updated_at")


@pytest.fixture
def clock(monkeypatch):
    """The time for both the SDK and the emulator."""
    clock = Clock.manual(AN_HOUR_AGO)
    monkeypatch.setattr(_local_state, "_now", lambda: int(clock.now()))
    return clock


@pytest.fixture
def folder(state_root):
    return state_root / "state_stores"


@pytest.fixture
async def sdk(clock):
    """The SDK's store "s", with the item "a"."""
    async with await FoundryStateStore.get_or_create("s") as store:
        await store.set_item("a", {"from": "sdk"})
        yield store


@pytest.fixture
def sdk_file(sdk, folder):
    return folder / f"{segment('s')}.json"


@pytest.fixture
async def embedded(clock, monkeypatch):
    async with Emulator(embedded_database()) as emulator:
        monkeypatch.setattr(emulator.clock, "now", clock.now)
        yield Client.of(emulator)


async def importing(*arguments, status=0):
    result = await asyncio.to_thread(
        CliRunner().invoke, app, ["import", *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


async def value_of(client, key):
    return ok(await client.get(key))["value"]


def state_of(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


async def test_a_thread_paused_under_the_published_saver_arrives_whole(folder, embedded):
    class State(TypedDict):
        answer: str

    builder = (
        StateGraph(State).add_node("ask", lambda _: {"answer": interrupt("Ship it?")}).add_edge(START, "ask")
    )
    async with FoundryCheckpointSaver(Emulator.credential) as saver:
        await builder.compile(saver).ainvoke({"answer": ""}, {"configurable": {"thread_id": "order-7"}})
    before = state_of(folder)
    [(text, _)] = before.values()
    store, items = (json.loads(text)[part] for part in ("store", "items"))
    assert {item["tags"]["kind"] for item in items.values()} == {"checkpoint", "write"}

    result = run(*EMULATOR, "import")

    assert (result.returncode, result.stderr) == (0, "")
    assert f"Items: {len(items)} imported, 0 imported before" in result.stdout
    assert state_of(folder) == before
    assert ok(await embedded.store("GET", store["name"])) == store | {"item_ttl_seconds": -1}
    for key, item in items.items():
        found = ok(await embedded.get(key, store["name"]))
        assert [found[field] for field in KEPT_FIELDS] == [item[field] for field in KEPT_FIELDS]
    assert await embedded.sending({"x-ms-user-id": "someone else"}).keys(store=store["name"]) == []


async def test_listings_keep_the_sdks_order_and_tags(sdk, clock, embedded):
    for number in range(30):
        clock.advance(number % 10 == 0)
        await sdk.set_item(f"ключ/{number}", {}, tags={"third": str(number % 3)})
    await sdk.set_item("a", {"replaced": True})
    await importing()
    for tags in (None, {"third": "1"}):
        expected = (await sdk.list_keys(tags=tags, order="asc", limit=100)).keys
        assert await embedded.keys(tags=tags) == [entry.key for entry in expected]


async def test_items_expire_when_they_would_have(clock, embedded):
    async with await FoundryStateStore.get_or_create("s", item_ttl_seconds=5000) as store:
        await store.set_item("alive", {})
        clock.advance(-2000)
        await store.set_item("expired", {})
    assert "1 imported, 0 imported before or newer here, 1 expired" in (await importing()).stdout
    assert await embedded.keys() == ["alive"]
    clock.set(AN_HOUR_AGO + 4999)
    assert await embedded.keys() == ["alive"]
    clock.advance(1)
    assert await embedded.keys() == []


async def test_items_without_a_ttl_never_expire(clock, embedded):
    clock.set(0)
    async with await FoundryStateStore.get_or_create("s", item_ttl_seconds=-1) as store:
        await store.set_item("old", {})
    await importing()
    clock.set(AN_HOUR_AGO)
    assert await embedded.keys() == ["old"]


async def test_repeating_changes_nothing(sdk, embedded):
    await importing()
    first = await embedded.pages()
    assert "0 imported, 1 imported before" in (await importing()).stdout
    assert await embedded.pages() == first


@pytest.mark.parametrize("imported_before", [False, True])
@pytest.mark.parametrize(("later_seconds", "winner"), [(-1, "here"), (0, "here"), (1, "sdk")])
async def test_the_later_write_wins(sdk, clock, embedded, imported_before, later_seconds, winner):
    await (importing() if imported_before else embedded.create_store())
    clock.advance(10)
    ok(await embedded.put("a", {"from": "here"}))
    clock.advance(later_seconds)
    await sdk.set_item("a", {"from": "sdk"})
    await importing()
    assert await value_of(embedded, "a") == {"from": winner}


async def test_a_file_rewritten_within_the_second_of_an_import_is_taken(sdk, embedded):
    await importing()
    await sdk.set_item("a", {"again": True})
    await sdk.set_item("b", {})
    assert "2 imported" in (await importing()).stdout
    assert await value_of(embedded, "a") == {"again": True}


async def test_a_deleted_item_stays_deleted(sdk, embedded):
    await importing()
    ok(await embedded.delete("a"))
    await sdk.set_item("b", {})
    await importing()
    assert await embedded.keys() == ["b"]


async def test_a_deleted_store_stays_deleted_until_the_sdk_writes_to_it(sdk, embedded):
    await importing()
    ok(await embedded.store("DELETE"))
    await importing()
    assert (await embedded.store("GET")).status_code == 404
    await sdk.set_item("b", {})
    await importing()
    assert sorted(await embedded.keys()) == ["a", "b"]


async def test_after_a_reset_everything_can_be_imported_again(sdk, embedded):
    await importing()
    async with Emulator(embedded_database()) as emulator:
        emulator.reset()
    await importing()
    assert await embedded.keys() == ["a"]


async def test_the_later_description_wins(sdk, clock, embedded):
    await importing()
    clock.advance(1)
    await sdk.update(description="from the sdk", tags={"team": "a"})
    await importing()
    assert ok(await embedded.store("GET"))["tags"] == {"team": "a"}
    clock.advance(1)
    assert ok(await embedded.store("PATCH", body={"tags": None}))["description"] == "from the sdk"
    await importing()
    assert ok(await embedded.store("GET"))["tags"] == {}


@pytest.mark.parametrize(("setting", "value"), [("user_isolation", True), ("item_ttl_seconds", 60)])
async def test_a_store_with_other_fixed_settings_is_not_mixed_in(sdk, embedded, setting, value):
    ok(await embedded.create_store(**{setting: value}))
    assert f"with another {setting}" in (await importing(status=1)).stderr
    assert await embedded.keys() == []


async def test_what_is_over_the_hosted_limits_is_kept_and_named(clock, embedded):
    name, items = "n" * 129, {"k" * 129: {}, "big": {"v": "v" * 2**20}, "tagged": {}, "fine": {}}
    async with await FoundryStateStore.get_or_create(name) as store:
        for key, value in items.items():
            await store.set_item(key, value, tags={"t": "t" * (257 if key == "tagged" else 1)})
    lines = (await importing()).stderr.splitlines()
    causes = ["name: must", "'big': value: must", "key: must", "'tagged': tags.t: must"]
    assert all(cause in line and "Kept" in line for cause, line in zip(causes, lines, strict=True))
    assert {key: ok(await embedded.get(key, name))["value"] for key in items} == items


@pytest.mark.parametrize(
    "content",
    [b"", b'{"store": {"na', b"\xff\x00\xfe", b"[]", b'{"store": {}, "items": {}}', b"[" * 100_000],
    ids=["empty", "cut off", "binary", "a list", "no fields", "deep"],
)
async def test_a_file_that_cannot_be_read_is_named_and_the_rest_imported(sdk, folder, embedded, content):
    (folder / "a\x1b[2J.json").write_bytes(content)
    result = await importing(status=1)
    [line] = result.stderr.splitlines()
    assert r"a\x1b[2J.json" in line
    assert "Read 1 of 2 files" in result.stdout
    assert await embedded.keys() == ["a"]


@pytest.mark.parametrize(
    "fields",
    [
        {"value": {"loss": float("nan")}},
        {"value": {"half": "\ud800"}},
        {"value": json.loads('{"a":' * 250 + "1" + "}" * 250)},
        {"tags": {"step": 1}},
        {"created_at": "yesterday"},
        {"updated_at": 10**30},
    ],
    ids=["nan", "surrogate", "deep", "number as tag", "text as time", "far future"],
)
async def test_an_item_that_cannot_be_stored_is_named_and_the_rest_imported(sdk_file, embedded, fields):
    edit(sdk_file, lambda document: document["items"].update(odd=document["items"]["a"] | fields))
    assert f"{sdk_file}: item 'odd'" in (await importing(status=1)).stderr
    assert await embedded.keys() == ["a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_again_on_windows(sdk, sdk_file, embedded, encoding):
    await sdk.set_item("é", {"city": "Zürich"})
    text = json.dumps(json.loads(sdk_file.read_text()), ensure_ascii=False, indent=4)
    sdk_file.unlink()
    sdk_file.with_name("Copy.JSON").write_text(text, encoding=encoding, newline="\r\n")
    await importing()
    assert await value_of(embedded, "é") == {"city": "Zürich"}


async def test_a_file_arrives_whole_or_not_at_all(sdk, embedded):
    await sdk.set_item("b", {})
    with closing(sqlite3.connect(embedded_database())) as connection:
        connection.execute(
            "CREATE TRIGGER full BEFORE INSERT ON items WHEN new.key = 'b'"
            " BEGIN SELECT raise(ABORT, 'no room'); END"
        )
        assert "no room" in (await importing(status=1)).stderr
        assert (await embedded.store("GET")).status_code == 404
        connection.execute("DROP TRIGGER full")
    assert "2 imported" in (await importing()).stdout


@pytest.mark.parametrize("subfolder", ["", "state_stores"])
async def test_another_folder_and_another_database(sdk, state_root, tmp_path, subfolder):
    copied = state_root.rename(tmp_path / "from a colleague")
    await importing(copied / subfolder, "--database", tmp_path / "other.db")
    async with Emulator(tmp_path / "other.db") as emulator:
        assert await Client.of(emulator).keys() == ["a"]
    assert not state_root.exists()


async def test_with_no_files_nothing_is_created(state_root):
    assert "Nothing to import" in (await importing()).stdout
    assert not state_root.exists()


async def test_mistaken_paths_exit_2(sdk_file, tmp_path):
    before = sdk_file.read_bytes()
    assert "No such file" in (await importing(tmp_path / "typo", status=2)).stderr
    assert "Not a directory" in (await importing(sdk_file, status=2)).stderr
    assert "not an emulator database" in (await importing("--database", sdk_file, status=2)).stderr
    assert sdk_file.read_bytes() == before

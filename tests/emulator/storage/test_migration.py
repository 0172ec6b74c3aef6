"""Databases of every schema version open whole."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from foundry_emulator import Clock, Emulator, EmulatorError
from foundry_emulator.storage.schema import VERSION
from tests.emulator.client import Client, Responses, conversations, ok
from tests.emulator.stored import make

STORED = Path(make.__file__).parent


def copy_of(version, folder):
    return shutil.copy(STORED / f"version_{version}.db", folder)


def schema(path):
    with closing(sqlite3.connect(path)) as connection:
        objects = connection.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()
        return connection.execute("PRAGMA user_version").fetchone()[0], objects


@pytest.mark.parametrize("version", range(1, VERSION + 1))
async def test_a_stored_database_answers_as_it_did_and_gains_the_current_schema(tmp_path, version):
    path = copy_of(version, tmp_path)
    assert schema(path)[0] == version
    answered = json.loads((STORED / f"version_{version}.json").read_text())
    async with Emulator(path, clock=Clock.manual()) as emulator:
        assert await make.everything(emulator, version) == answered
        client = Client.of(emulator)
        ok(await Responses(client).create("new", ["question"]))
        ok(await conversations(client, "ann").send("POST"))
        assert ok(await client.put("k24"))["etag"] not in {item["etag"] for item in answered["default s"]}
    Emulator(tmp_path / "new.db").close()
    assert schema(path) == schema(tmp_path / "new.db")


@pytest.mark.parametrize("version", range(1, VERSION))
def test_a_migration_that_fails_at_its_last_table_changes_nothing(tmp_path, version):
    path = copy_of(version, tmp_path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE old_stores (mine)")
    before = schema(path)
    with pytest.raises(EmulatorError, match="old_stores already exists"):
        Emulator(path)
    assert schema(path) == before


def test_several_emulators_may_migrate_one_file_at_once(tmp_path):
    path = copy_of(1, tmp_path)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: Emulator(path).close(), range(6)))
    assert schema(path)[0] == VERSION

"""`export` and `import`."""

import asyncio
import json
import os
import random
import sys
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import ormsgpack
import pytest
from langgraph.types import Command

from benchmarks import chat as long_chat
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver, acting_as
from foundry_saver.client import retries
from foundry_saver.format import export
from foundry_saver.format.records import Blob, CheckpointRecord
from foundry_saver.testing.checks.graphs import chat, transcript
from foundry_saver.tools.moving.exporting import ThreadFile
from tests.saver.stored import export_1
from tests.saver.stored_threads import (
    ENCRYPTED,
    approval,
    chat_log,
    command,
    config,
    entries,
    keep,
    listed,
    lose,
    overwrite,
    pause,
    publish,
    report,
    talk,
)

STORED = Path(export_1.__file__).with_suffix(".jsonl")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "thread.jsonl"


def there_and_back(file, *options):
    command("export", "t", str(file))
    return report("import", str(file), "new", *options)


def saved(thread_id, **options):
    with FoundryCheckpointSaver(**options) as saver:
        return [
            (each.checkpoint, each.metadata, each.pending_writes) for each in saver.list(config(thread_id))
        ]


def test_a_paused_thread_is_imported_for_another_user_and_resumed(file):
    pause(item_ttl_seconds=-1)
    done = there_and_back(file, "--user", "bob")
    assert (done["copied"]["checkpoints"], done["owner"]["user_id"]) == (6, "bob")
    assert file.stat().st_mode & 0o077 == 0
    original = saved("t")
    with acting_as(user_id="bob"), FoundryCheckpointSaver() as saver:
        assert saved("new") == original
        assert approval(saver).invoke(Command(resume="yes"), config("new"))["log"][-1] == "yes"
    command("export", "new", str(file), "--user", "bob", "--yes")
    assert json.loads(file.read_text().partition("\n")[0])["item_ttl_seconds"] == -1


@pytest.mark.parametrize("options", [ENCRYPTED, {"compress": True}], ids=["encrypted", "compressed"])
def test_packed_and_encrypted_records_travel_whole(file, options):
    keep(random.Random(0).randbytes(900_000), **options)
    there_and_back(file)
    assert saved("new", **options) == saved("t", **options)
    lines = list(map(json.loads, file.read_text().splitlines()))
    assert {line.get("kind") for line in lines} == {None, "write", "checkpoint", "end"}
    assert not any("packed" in line.get("record", ()) for line in lines)


def test_a_pruned_thread_travels_with_its_rollups_and_without_its_cursors(file):
    async def converse():
        async with FoundryCheckpointSaver() as saver:
            for number in range(1, 24):
                await long_chat.turn(long_chat.agent(saver, "deep"), config(), number)

    asyncio.run(converse())
    command("export", "t", str(file))
    assert entries(kind="cursors")
    assert "cursors" not in file.read_text()
    command("prune", "t", "--yes")
    command("export", "t", str(file), "--yes")
    command("import", str(file), "new")
    assert 0 < len(entries("new", kind="checkpoint")) < 20
    with FoundryCheckpointSaver() as saver:
        state = long_chat.agent(saver, "deep").get_state(config("new")).values
    assert state == long_chat.state_after(23, "deep")
    assert report("verify", "new")["findings"] == []


def test_the_published_savers_thread_travels(file):
    publish(chat, [0, 1])
    there_and_back(file)
    assert chat_log("new") == transcript(2)


def test_the_stored_file_opens():
    command("import", str(STORED))
    with FoundryCheckpointSaver() as saver:
        graph = export_1.graph(saver)
        finished = graph.invoke(Command(resume="last"), export_1.THREAD)
    assert finished["log"] == [*export_1.LOG, "last"]
    assert '"kind": "rollup"' in STORED.read_text()


def test_nothing_that_the_file_names_is_imported(file, tmp_path, monkeypatch):
    (tmp_path / "named_by_file.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    talk(1)
    blobs = {
        "msgpack": ormsgpack.packb(ormsgpack.Ext(2, ormsgpack.packb(["named_by_file", "Thing", {}]))),
        "pickle": b"cnamed_by_file\nThing\n.",
    }
    for entry, (kind, data) in zip(entries(kind="write"), blobs.items(), strict=False):
        overwrite(entry, value={"type": kind, "data": b64encode(data).decode()})
    there_and_back(file)
    assert all(b64encode(data).decode() in file.read_text() for data in blobs.values())
    assert "named_by_file" not in sys.modules


SAVED_AGAIN = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n \t\n"),
    "no last line end": str.rstrip,
    "jq": lambda text: "\n".join(
        json.dumps(json.loads(line), separators=(",", ":"), sort_keys=True, ensure_ascii=False)
        for line in text.splitlines()
    ),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_that_was_only_saved_again_is_read(file, how):
    command("import", str(STORED), "clean")
    file.write_bytes(SAVED_AGAIN[how](STORED.read_text()).encode())
    command("import", str(file))
    assert saved(export_1.THREAD_ID) == saved("clean") != []


EDITS = {
    "cut within a line": (lambda lines: [*lines[:4], lines[4][:40]], "Line 5 ", "was cut"),
    "cut between lines": (lambda lines: lines[:4], "Line 5 ", "cut short"),
    "a line removed": (lambda lines: ["\n", *lines[:2], *lines[3:]], "Line 4 ", "checksum"),
    "lines swapped": (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "Line 2 ", "checksum"),
    "a line repeated": (lambda lines: [*lines[:2], *lines[1:]], "Line 3 ", "checksum"),
    "a blob": (
        lambda lines: [lines[0], lines[1].replace('"data": "', '"data": "AAAA'), *lines[2:]],
        "Line 2 ",
        "edited",
    ),
    "the header": (lambda lines: [lines[0].replace("true", "false"), *lines[1:]], "Line 1 ", "edited"),
    "a newer version": (lambda lines: [lines[0].replace('"version": 1', '"version": 2')], "Line 1 ", "newer"),
    "two files": (lambda lines: lines * 2, "Line ", "after the end line"),
    "empty": (lambda lines: [], "Line 1 ", "not the header"),
    "deep": (lambda lines: [lines[0], "[" * 100_000], "Line 2 ", "not one whole JSON object"),
}


@pytest.mark.parametrize("how", EDITS)
def test_a_cut_or_edited_file_is_refused_before_anything_is_stored(file, state_root, how):
    edit, *mentions = EDITS[how]
    file.write_text("".join(edit(STORED.read_text().splitlines(keepends=True))))
    output = command("import", str(file), status=2)
    assert all(mention in output for mention in mentions), output
    assert not state_root.exists()


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(export, "MAX_LINE_LENGTH", 250)
    assert "Line 2 " in (output := command("import", str(STORED), status=2))
    assert "is longer than" in output


@pytest.mark.parametrize(
    ("fields", "tags"),
    [
        ({"checkpoint_id": "~unfinished"}, {}),
        ({"checkpoint_id": "1" * 300}, {}),
        ({"checkpoint_ns": "\ud800"}, {}),
        ({"parent_checkpoint_id": "\ud800"}, {}),
        ({"thread_id": "\ud800"}, {}),
        ({}, {"step": 1}),
        ({}, {"set": "malformed"}),
    ],
)
def test_right_checksums_do_not_excuse_a_record_that_cannot_be_stored(file, state_root, fields, tags):
    blob, writer = Blob("null", b""), export.Writer()
    record = CheckpointRecord(checkpoint_ns="", checkpoint_id="1", checkpoint=blob, metadata=blob)
    lines = (
        writer.header(export.Header("t", True, -1)),
        writer.record(replace(record, **fields), tags),
        writer.end(),
    )
    file.write_text("".join(lines))
    assert "does not hold a checkpoint that can be stored" in command("import", str(file), status=2)
    assert not state_root.exists()


def test_a_file_that_changes_after_its_check_is_refused(file, monkeypatch):
    talk(1)
    command("export", "t", str(file))
    store_in = ThreadFile.store_in

    def edit_first(*arguments):
        file.write_text(file.read_text().replace('"kind": "write"', '"kind": "wrote"', 1))
        return store_in(*arguments)

    monkeypatch.setattr(ThreadFile, "store_in", edit_first)
    assert "changed while it was imported" in command("import", str(file), "new", status=2)
    with pytest.raises(DamagedThreadError):
        saved("new")


def test_neither_replaces_anything_without_asking(file):
    talk(1)
    file.write_text("notes")
    command("export", "t", str(file), input="n\n", status=1)
    assert file.read_text() == "notes"
    command("export", "t", str(file), input="y\n")
    assert "merging with" in command("import", str(file), input="n\n", status=1)
    assert "Would copy" in command("import", str(file), "new", "--dry-run")
    assert list(listed()) == ["t"]


def test_an_export_that_fails_leaves_the_earlier_file(tmp_path):
    keep(random.Random(0).randbytes(900_000))
    lose(entries(kind="part")[0])
    (folder := tmp_path / "exports").mkdir()
    (file := folder / "thread.jsonl").write_text("earlier")
    assert "missing one of its parts" in command("export", "t", str(file), "--yes", status=2)
    assert [each.read_text() for each in folder.iterdir()] == ["earlier"]


def test_paths_that_cannot_be_used_are_explained(tmp_path):
    talk(1)
    os.mkfifo(tmp_path / "pipe")
    for name in (["export", "t"], ["import"]):
        assert "No such file" in command(*name, str(tmp_path / "no" / "file"), status=2)
        assert "not a regular file" in command(*name, str(tmp_path / "pipe"), status=2)
    assert "not a regular file" in command("export", "t", str(tmp_path), status=2)
    assert "has no backup.json" in command("import", str(tmp_path), status=2)


def test_an_import_that_an_outage_stops_is_finished_by_the_next(file, foundry_emulator, served, monkeypatch):
    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    talk(1, endpoint="embedded")
    command("export", "t", str(file))
    with foundry_emulator.fault("outage", tags={"kind": "checkpoint", "step": "1"}):
        command("import", str(file), "--endpoint", served, status=2)
    with pytest.raises(DamagedThreadError, match="in progress or was interrupted"):
        chat_log(transport=foundry_emulator.transport())
    command("import", str(file), "--endpoint", served, "--yes")
    assert chat_log(transport=foundry_emulator.transport()) == transcript(1)

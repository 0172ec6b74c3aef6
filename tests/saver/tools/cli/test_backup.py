"""`export --all` and `import FOLDER`."""

import json
import random
import shutil
import subprocess
import sys

import pytest
from langgraph.types import Command

from foundry_emulator import embedded_database
from foundry_saver import FoundryCheckpointSaver, FoundryStore, acting_as
from foundry_saver.format import export
from foundry_saver.format.backup import thread_file
from foundry_saver.testing.checks.graphs import transcript
from tests.commands import SAVER, run
from tests.saver.store.test_search import Model, index
from tests.saver.store.test_store import NOTES, noise
from tests.saver.stored import backup_1
from tests.saver.stored_threads import (
    approval,
    chat_log,
    command,
    config,
    entries,
    keep,
    listed,
    lose,
    pause,
    report,
    talk,
)
from tests.saver.tools.cli.dates import embedded_at
from tests.saver.tools.cli.test_erasure import named_for

ADA = ("--user", "ada")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups" / "ada"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(backup_1.FOLDER, tmp_path / "stored")


def ids(rows):
    return [each["thread_id"] for each in rows]


def remembered(**options):
    with FoundryStore(**options) as store:
        return store.search(())


def test_an_erased_user_comes_back_whole_and_the_backup_holds_nothing_of_another(folder):
    options = {"ttl": {"default_ttl": 60}, "index": index(model := Model())}
    for user in ("ada", "bob"):
        with acting_as(user_id=user), FoundryStore(**options) as store:
            pause(f"paused for {user}")
            talk(2)
            store.put(NOTES, "small", {"text": f"secret of {user}"})
            store.put(("files", "研 究"), "large", noise(0) | {"text": "large"})
    with acting_as(user_id="ada"), FoundryStore(**options) as store:
        before = store.search((), query="large")
    done = report("export", "--all", str(folder), *ADA)
    assert (ids(done["threads"]), done["memories"]) == (["paused for ada", "t"], 2)
    assert not any("of bob" in path.read_text() or "for bob" in path.read_text() for path in folder.iterdir())
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
    embedded_database().unlink()
    model.calls.clear()
    assert "Restored 2 threads and 2 memories" in command("import", str(folder), *ADA)
    with acting_as(user_id="ada"), FoundryStore(**options) as store, FoundryCheckpointSaver() as saver:
        assert [each.dict() for each in store.search((), query="large")] == [each.dict() for each in before]
        assert (chat_log(), model.calls) == (transcript(2), [])
        assert approval(saver).invoke(Command(resume="yes"), config("paused for ada"))["log"][-1] == "yes"
    assert (listed(), remembered(**options)) == ({}, [])


def test_the_stored_backup_opens_and_can_be_imported_twice():
    assert report("import", str(backup_1.FOLDER), *ADA)["memories"] == 3
    assert report("import", str(backup_1.FOLDER), *ADA, "--yes")["memories"] == 0
    backup_1.check()


@pytest.mark.parametrize("change", [lambda text: text.replace("\n", "\r\n"), "\ufeff{}\n\n".format])
def test_a_backup_that_was_only_saved_again_is_read(stored, change):
    for path in stored.iterdir():
        path.write_bytes(change(path.read_text()).encode())
    (stored / ".DS_Store").write_bytes(b"\0")
    command("import", str(stored), *ADA)
    backup_1.check()


def test_a_cut_manifest_is_named(stored):
    (path := stored / "backup.json").write_text(path.read_text()[:-9])
    assert "backup.json is not one whole JSON object" in command("import", str(stored), *ADA, status=2)


def test_no_thread_id_and_no_manifest_chooses_a_path(folder, tmp_path):
    odd = sorted(["../../out", str(tmp_path / "out"), "..", "backup.json", "A", "a", "x" * 300])
    for thread_id in odd:
        keep("something", thread_id)
    command("export", "--all", str(folder))
    written = {path for path in tmp_path.rglob("*") if path.is_file() and "agentserver" not in path.parts}
    assert written == {folder / name for name in ("backup.json", *map(thread_file, odd))}
    manifest = json.loads((folder / "backup.json").read_text())
    manifest["threads"] = dict.fromkeys(odd, "../elsewhere.jsonl")
    (folder / "backup.json").write_text(json.dumps(manifest))
    command("import", str(folder), *ADA)
    assert sorted(listed(*ADA)) == odd


def test_a_later_export_asks_and_then_drops_what_has_been_deleted(folder):
    for thread_id in "ab":
        keep("something", thread_id)
    command("export", "--all", str(folder))
    (folder / "notes.txt").write_text("mine")
    command("delete", "a", "--yes")
    assert "Replace the backup" in command("export", "--all", str(folder), input="n\n", status=1)
    assert (folder / thread_file("a")).exists()
    command("export", "--all", str(folder), "--yes")
    assert {path.name for path in folder.iterdir()} == {"backup.json", "notes.txt", thread_file("b")}
    assert "another user" in command("export", "--all", str(folder), *ADA, "--yes", status=2)
    assert "holds other files" in command("export", "--all", str(folder.parent), "--yes", status=2)


def test_a_damaged_thread_does_not_stop_the_rest_and_the_import_says_what_is_missing(folder):
    keep(random.Random(0).randbytes(900_000))
    keep("something", "whole")
    lose(entries(kind="part")[0])
    assert ids(report("export", "--all", str(folder), status=1)["failed"]) == ["t"]
    assert "This was not exported. 't'" in command("import", str(folder), *ADA, status=1)
    assert list(listed(*ADA)) == ["whole"]


@pytest.mark.parametrize(("cut", "threads", "memories"), [("thread-*", 0, 3), ("memories.jsonl", 1, 0)])
def test_nothing_is_stored_from_a_cut_file_and_the_others_are_restored(stored, cut, threads, memories):
    (path,) = stored.glob(cut)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert "cut short" in command("import", str(stored), *ADA, status=1)
    with acting_as(user_id="ada"):
        assert (len(listed(*ADA)), len(remembered())) == (threads, memories)


@pytest.mark.parametrize("place", [[], ["--user", "bob"], [*ADA, "--prefix", "another"]])
def test_an_import_for_another_user_or_prefix_asks_first(place, state_root):
    assert "Restore 1 thread" in command("import", str(backup_1.FOLDER), *place, input="n\n", status=1)
    assert "Would restore" in command("import", str(backup_1.FOLDER), *place, "--dry-run", "--yes")
    assert not state_root.exists()


def test_an_import_replaces_an_older_memory_and_keeps_a_newer_one():
    for key, time in {"tea": 1e9, "cocoa": 4e9}.items():
        with (
            embedded_at(time) as emulator,
            acting_as(user_id="ada"),
            FoundryStore(transport=emulator.transport()) as store,
        ):
            store.put(("notes",), key, {"text": "other"})
    assert "replacing 1 memory?" in command("import", str(backup_1.FOLDER), *ADA, input="n\n", status=1)
    assert "'cocoa' in" in command("import", str(backup_1.FOLDER), *ADA, "--yes", status=1)
    with acting_as(user_id="ada"):
        assert [each.value["text"] for each in remembered()] == ["other", "tea", "tea"]


def test_a_users_backup_is_not_restored_where_all_users_would_see_it():
    keep("something", backup_1.THREAD["configurable"]["thread_id"], user_isolation=False)
    with FoundryStore(user_isolation=False) as store:
        store.put(NOTES, "k", {})
    done = report("import", str(backup_1.FOLDER), *ADA, "--yes", status=1)
    assert (done["threads"], done["memories"], len(done["failed"]), len(done["failed_memories"])) == (
        [],
        0,
        1,
        1,
    )


def test_of_what_all_users_share_only_threads_named_for_the_user_are_exported(folder):
    for thread_id in (named_for("ada"), named_for("bob"), "lobby"):
        keep("something", thread_id, user_isolation=False)
    with FoundryStore(user_isolation=False) as store:
        store.put(NOTES, "k", {})
    done = report("export", "--all", str(folder), *ADA)
    assert (ids(done["threads"]), done["shared_threads_left"]) == ([named_for("ada")], 2)
    assert (done["memories"], done["shared_memories_left"]) == (0, True)


def test_a_thread_with_writes_and_no_checkpoint_is_named_as_left_out(folder):
    keep("something", "whole")
    with FoundryCheckpointSaver() as saver:
        saver.put_writes({"configurable": {"thread_id": "stray", "checkpoint_id": "1"}}, [("log", 1)], "task")
    assert "Left out: 'stray'" in command("export", "--all", str(folder))
    done = report("export", "--all", str(folder), "--yes")
    assert (ids(done["threads"]), done["without_checkpoints"]) == (["whole"], ["stray"])


def killed(emulator, *arguments, **request):
    """Kill a command while the store holds one of its requests."""
    with emulator.fault("hold", **request) as hold, subprocess.Popen([*SAVER, *arguments]) as process:
        try:
            hold.wait(120)
        finally:
            process.kill()


def test_a_killed_export_leaves_no_draft_and_both_commands_can_be_run_again(folder, foundry_emulator, served):
    direct, there = {"transport": foundry_emulator.transport()}, ("--endpoint", served)
    talk(8, **direct)
    last = {"operation": "get_item", "nth": 40}
    killed(foundry_emulator, "export", "--all", str(folder), *there, **last)
    assert [path.name for path in folder.iterdir()] == ["backup.json"]
    assert "did not finish" in command("import", str(folder), *there, *ADA, status=2)
    command("export", "--all", str(folder), *there)
    killed(foundry_emulator, "import", str(folder), *there, *ADA, tags={"kind": "checkpoint", "step": "5"})
    command("import", str(folder), *there, *ADA, "--yes")
    with acting_as(user_id="ada"):
        assert chat_log(**direct) == transcript(8)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space that is enforced")
@pytest.mark.parametrize(
    ("spare", "message"), [(1 << 30, "strings, commas and brackets"), (100 << 20, "more memory")]
)
def test_a_hostile_line_is_an_error_under_a_memory_cap(tmp_path, spare, message):
    (file := tmp_path / "hostile.jsonl").write_text(
        export.Writer().header(export.Header("t", True, -1)) + "[" + "[]," * 50_000_000 + "[]]\n"
    )
    script = f"""
import resource
import foundry_saver.tools.moving.restoring
from foundry_saver.tools.cli import app
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + {spare}
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
app()
"""
    done = run(sys.executable, "-c", script, "import", file)
    file.unlink()
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "Line 2 " in done.stderr
    assert message in done.stderr


@pytest.mark.parametrize(
    "fields",
    [
        {"key": "\ud800"},
        {"namespace": [1]},
        {"value": []},
        {"vectors": "AAAA"},
        {"dims": -1},
        {"updated_at": 1e30},
    ],
    ids=str,
)
def test_a_right_checksum_does_not_excuse_a_memory_that_cannot_be_stored(stored, fields):
    path, writer = stored / "memories.jsonl", export.Writer()
    lines = list(map(json.loads, path.read_text().splitlines()))
    lines[1] |= {"dims": 1, "vectors": "AAAAAA=="} | fields
    path.write_text(
        "".join(writer._line({k: v for k, v in line.items() if k != "checksum"}) for line in lines)
    )
    assert "does not hold a memory that can be stored" in command("import", str(stored), *ADA, status=1)

"""The flags that choose a database and some of its threads, and `verify --all`."""

import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import typer

from foundry_emulator import Emulator
from foundry_saver import acting_as
from foundry_saver.testing.checks.graphs import chat
from foundry_saver.tools.cli import app
from tests.commands import SAVER
from tests.saver.stored_threads import command, entries, keep, listed, lose, overwrite, pause, publish, report
from tests.saver.tools.cli.test_erasure import named_for

CHOICES = [
    (["--match", "chat-*"], ["chat-1", "chat-2"]),
    (["--match", "chat"], []),
    (["--match", "*[x]"], ["x" * 150]),
    (["--status", "paused"], ["chat-2", "refund"]),
    (["--next", "research"], ["chat-2", "refund"]),
    (["--next", "plan"], []),
    (["--status", "finished", "--match", "chat-?"], ["chat-1"]),
]


def ids(done):
    return sorted(each["thread_id"] for each in done["threads"])


@pytest.mark.parametrize(
    "name", ["threads", "verify --all", "prune --all --dry-run", "delete --all --dry-run"]
)
def test_each_bulk_command_chooses_the_same_threads(name):
    for thread_id in ("chat-1", "x" * 150):
        keep("something", thread_id)
    for thread_id in ("chat-2", "refund"):
        pause(thread_id)
    assert [(flags, ids(report(*name.split(), *flags))) for flags, _ in CHOICES] == CHOICES


def test_a_pattern_that_cannot_be_tried_on_a_hashed_id_is_no_success():
    publish(chat, [0], "x" * 150)
    assert "only a hash of the id" in command("delete", "--all", "--match", "x*", "--yes", status=1)
    assert "1 thread" in command("threads", "--match", "x*").partition("Could not tell")[2]


def test_a_wrong_status_lists_the_right_ones():
    assert "'finished'" in command("threads", "--status", "done", status=2)


def test_threads_shows_how_many_items_each_has():
    keep("something")
    assert listed()["t"]["items"] == len(entries())
    assert command("threads").splitlines()[1].split()[:3] == ["t", "3", str(len(entries()))]


def test_threads_lists_a_finished_thread_with_two_requests(foundry_emulator, served):
    keep("something", transport=foundry_emulator.transport())
    foundry_emulator.journal.clear()
    command("threads", "--endpoint", served)
    assert [entry.operation for entry in foundry_emulator.journal] == ["list_stores", "list_keys", "get_item"]


def test_verify_all_gives_the_worst_verdict():
    keep("something", "whole")
    assert "Healthy: 1 thread" in command("verify", "--all")
    keep("something", "newer")
    overwrite(entries("newer", kind="checkpoint")[0], tags={"fmt": "99"}, thread="newer")
    assert "'newer': " in command("verify", "--all", status=2)
    keep(random.Random(0).randbytes(900_000))
    lose(entries(kind="part")[0])
    assert "missing part" in command("verify", "--all", status=1)
    done = report("verify", "--all", status=1)
    assert {each["thread_id"]: each["status"] for each in done["threads"]} == {
        "t": "damaged",
        "whole": "healthy",
    }


def test_every_command_that_opens_data_takes_a_database():
    commands = typer.main.get_command(app).commands
    without = {name for name, own in commands.items() if "database" not in [each.name for each in own.params]}
    assert without == {"check"}


def test_a_database_is_opened_and_a_mistyped_one_is_an_error(tmp_path, monkeypatch, state_root):
    monkeypatch.chdir(tmp_path)
    with Emulator("agent.db") as emulator:
        keep("something", transport=emulator.transport())
    command("copy", "t", "--database", "agent.db", "--to-database", "other.db")
    command("delete", "t", "--database", "agent.db", "--yes")
    assert [list(listed("--database", name)) for name in ("agent.db", "other.db")] == [[], ["t"]]
    assert "no database at agnet.db" in command("delete", "--all", "--database", "agnet.db", "-y", status=2)
    assert "onto itself" in command(
        "copy", "t", "--database", "other.db", "--to-database", "./other.db", status=2
    )
    assert "either" in command(
        "threads", "--database", "agent.db", "--endpoint", "https://localhost", status=2
    )
    (tmp_path / "notes.txt").write_text("These are notes. " * 20)
    assert "notes.txt" in command("threads", "--database", "notes.txt", status=2)
    assert not state_root.exists()


def test_a_thread_is_found_by_the_end_of_its_id():
    with acting_as(user_id="ada"):
        for conversation in ("conv_17", "conv_27"):
            keep("something", named_for("ada", conversation))
    whole, ada = named_for("ada", "conv_17"), ("--user", "ada")
    for end in ("conv_17", "17"):
        assert f"Thread {whole}" in command("history", end, *ada)
    assert "Several threads' ids end with '7'" in command("show", "7", *ada, status=2)
    assert "With --yes, give the whole id" in command("delete", "17", *ada, "--yes", status=2)
    assert f"Delete {whole!r}" in command("delete", "17", *ada, input="y\n")
    assert list(listed(*ada)) == [named_for("ada", "conv_27")]


def test_a_database_names_the_users_who_have_threads(tmp_path):
    with Emulator(tmp_path / "agent.db") as emulator:
        for user, prefix in (("ada", "app"), ("bob", "app"), ("eve", "other")):
            with acting_as(user_id=user):
                keep("something", transport=emulator.transport(), store_name_prefix=prefix)
    place = ("--database", str(tmp_path / "agent.db"), "--prefix", "app")
    for output in (command("threads", *place), command("history", "t", *place, status=2)):
        assert "These users have threads: 'ada', 'bob'." in output


def test_verify_all_checks_the_file_itself(tmp_path):
    path = tmp_path / "agent.db"
    with Emulator(path) as emulator:
        keep("something", transport=emulator.transport())
    with closing(sqlite3.connect(path)) as database:
        [[page]] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'response_items'")
        [[size]] = database.execute("PRAGMA page_size")
    with path.open("r+b") as file:  # No thread needs this table.
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    command("verify", "t", "--database", str(path))
    found = report("verify", "--all", "--database", str(path), status=1)
    assert {finding["kind"] for finding in found["findings"]} == {"database_file"}
    assert "does not stop" not in command("verify", "--all", "--database", str(path), status=1)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_line_and_does_not_pass_for_damage():
    keep("something")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*SAVER, "verify", "t"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: [Errno 28] No space left on device\n")

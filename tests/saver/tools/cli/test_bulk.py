"""`prune --all` and `delete --all`."""

import asyncio
import time

import pytest
import typer

from foundry_saver import acting_as, threads
from foundry_saver.client import retries
from foundry_saver.format import markers
from foundry_saver.format.items import Item
from foundry_saver.testing.checks.graphs import chat, transcript
from foundry_saver.tools.inspection import selection
from tests.saver.stored_threads import (
    chat_log,
    command,
    directly,
    entries,
    keep,
    listed,
    overwrite,
    publish,
    report,
    talk,
)
from tests.saver.tools.cli.dates import embedded_at

DAY = 86_400


def names(threads):
    return [each["thread_id"] for each in threads]


def talked_days_ago(days, thread_id):
    with embedded_at(time.time() - days * DAY) as emulator:
        talk(1, thread_id, transport=emulator.transport(), item_ttl_seconds=-1)


@pytest.mark.parametrize("name", ["prune", "delete"])
def test_it_says_what_will_go_and_asks_first(name):
    for thread_id in "ab":
        keep("something", thread_id)
    before = entries("a") + entries("b")
    for output in (command(name, "--all", "--dry-run", "-y"), command(name, "--all", input="n\n", status=1)):
        assert "'a': " in output
        assert "2 threads" in output
    planned = report(name, "--all", "--dry-run")
    assert entries("a") + entries("b") == before
    assert "Deleted" in command(name, "--all", input="y\n")
    assert len(before) - len(entries("a") + entries("b")) == sum(planned["deleted"].values()) > 0
    assert names(planned["threads"]) == ["a", "b"]


@pytest.mark.parametrize("name", ["prune", "delete"])
def test_nothing_matched_is_a_success(name, state_root):
    assert report(name, "--all")["threads"] == []
    assert not state_root.exists()
    keep("something")
    assert "Nothing to delete (user nobody)" in command(name, "--all", "--user", "nobody")
    assert "Other users' cannot be listed" in command(name, "--all", "--idle", "1d")


def test_erasing_a_user_leaves_none_of_their_items_and_all_of_everyone_elses():
    long_id = "x" * 150
    keep("something", "shared", user_isolation=False)
    keep("something")
    with acting_as(user_id="bob"):
        talk(1)
        bobs = entries()
    with acting_as(user_id="alice"):
        for thread_id in ("t", long_id, "half-copied"):
            keep("hers", thread_id)
        overwrite(entries(kind="checkpoint")[0], tags={"fmt": "99"})
        directly(lambda thread: thread.put(Item("new", {}, {"kind": "of a later release"})))
        directly(lambda thread: thread.put(markers.unfinished("sub", "copy")), "half-copied")
    assert "Left alone: 1 thread without" in command("delete", "--all", "--user", "alice", "--dry-run")
    erased = report("delete", "--all", "--user", "alice", "--yes")
    assert (names(erased["threads"]), erased["shared_threads_left"]) == (["half-copied", "t", long_id], 1)
    with acting_as(user_id="alice"):
        assert [entries(each) for each in ("t", long_id, "half-copied")] == [[], [], []]
    with acting_as(user_id="bob"):
        assert entries() == bobs
    assert set(listed()) == {"t", "shared"}
    assert "of which all users share 1" in command("delete", "--all", "--yes")
    assert (listed(), list(listed("--user", "bob"))) == ({}, ["t"])


def test_idle_goes_by_the_last_write_of_a_run():
    for days in (31, 29):
        talked_days_ago(days, f"{days} days")
    talked_days_ago(40, "back in use")
    talk(1, "back in use")
    for idle, expected in {"5w": [], "30d": ["31 days"], "48 H": ["29 days", "31 days"]}.items():
        assert names(report("delete", "--all", "--idle", idle, "--dry-run")["threads"]) == expected
    command("delete", "--all", "--idle", "30d", "--yes")
    assert set(listed()) == {"29 days", "back in use"}


def test_what_was_written_while_the_question_waited_is_kept(monkeypatch):
    for thread_id in ("idle", "woken"):
        talked_days_ago(40, thread_id)

    def answer_slowly(*_, **__):
        talk(1, "woken")
        talked_days_ago(40, "never asked about")
        return True

    monkeypatch.setattr(typer, "confirm", answer_slowly)
    assert "Deleted 1 thread " in command("delete", "--all", "--idle", "30d")
    assert set(listed()) == {"woken", "never asked about"}


@pytest.mark.parametrize("consent", [["--yes"], []])
def test_a_damaged_thread_does_not_stop_the_rest(consent):
    for thread_id in "atz":
        keep("something", thread_id)
    directly(lambda thread: thread.put(markers.unfinished("", "copy")))
    assert names(report("prune", "--all", "--dry-run", status=1)["failed"]) == ["t"]
    output = command("prune", "--all", *consent, input="y\n", status=1)
    assert "'t': A copy of this thread is in progress" in output
    assert {name: each["checkpoints"] for name, each in listed().items()} == {"a": 1, "t": 3, "z": 1}


def test_another_prefixs_threads_are_left_alone():
    ours, other, long_id = "p" * 70, "p" * 71, "x" * 150
    for prefix in (ours, other, f"{ours}/nested"):
        talk(1, long_id, store_name_prefix=prefix)
    publish(chat, [0], "y" * 150, store_name_prefix=other)  # whose name does not tell the two apart
    done = report("delete", "--all", "--prefix", ours, "--yes", status=1)
    assert (names(done["threads"]), len(done["failed"])) == ([long_id], 1)
    assert [len(listed("--prefix", prefix)) for prefix in (other, f"{ours}/nested")] == [2, 2]


def test_pruned_threads_go_on():
    for thread_id in "ab":
        talk(3, thread_id, snapshot_frequency=4)
    assert report("prune", "--all", "--yes")["deleted"]["checkpoints"] >= 10
    assert [chat_log(thread_id) for thread_id in "ab"] == [transcript(3)] * 2


@pytest.mark.parametrize("which", ["t", "--all"])
def test_keep_last(which):
    for _ in range(3):
        keep("something")
    newest = entries(kind="checkpoint")[-4:]
    planned = report("prune", which, "--keep-last", "4", "--dry-run")["deleted"]
    assert report("prune", which, "--keep-last", "4", "--yes")["deleted"] == planned
    assert (planned["checkpoints"], entries(kind="checkpoint")) == (5, newest)
    command("prune", which, "--keep-last", "0", "--yes", status=2)


def test_threads_are_worked_on_side_by_side(monkeypatch):
    for thread_id in "abc":
        keep("something", thread_id)
    all_begun, delete_thread = asyncio.Barrier(3), threads.delete_thread

    async def delete_together(*arguments):
        await asyncio.wait_for(all_begun.wait(), 60)
        await delete_thread(*arguments)

    monkeypatch.setattr("foundry_saver.threads.delete_thread", delete_together)
    command("delete", "--all", "--yes")
    assert listed() == {}


def test_throttling_is_waited_out(foundry_emulator, served):
    for thread_id in "abc":
        keep("something", thread_id, transport=foundry_emulator.transport())
    with foundry_emulator.fault("status", status=429, retry_after_seconds=0, probability=0.3) as rule:
        assert names(report("delete", "--all", "--yes", "--endpoint", served)["threads"]) == list("abc")
    assert rule.fired
    assert listed("--endpoint", served) == {}


def test_an_outage_stops_the_command_and_one_failing_thread_does_not(foundry_emulator, served, monkeypatch):
    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    monkeypatch.setattr(selection, "FAILURES_IN_AN_OUTAGE", 2)
    for thread_id in "abc":
        keep("something", thread_id, transport=foundry_emulator.transport())
    arguments = ("delete", "--all", "--yes", "--endpoint", served)
    with foundry_emulator.fault("outage", operation="write"):
        assert "Run the command again" in command(*arguments, status=2)
    with foundry_emulator.fault("outage", store="*/b"):
        done = report(*arguments, status=1)
    assert (names(done["threads"]), names(done["failed"])) == (["a", "c"], ["b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a THREAD or --all"),
        (["t", "--all"], "either a THREAD or --all"),
        (["t", "--idle", "1d"], "--idle narrows --all"),
        (["--all", "--user", ""], "must not be empty"),
        *(
            (["--all", f"--idle={each}"], "whole number")
            for each in ("30", "6m", "-1d", "", "9" * 5000 + "d")
        ),
    ],
    ids=lambda each: str(each)[:30],
)
def test_an_unclear_choice_deletes_nothing(arguments, message):
    keep("something")
    assert message in command("delete", *arguments, "--yes", status=2)
    assert list(listed()) == ["t"]

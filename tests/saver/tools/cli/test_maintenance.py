"""`prune`, `delete` and `copy`, on the embedded database and on a served emulator."""

import os

import pytest
from langgraph.types import Command

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.client import retries
from foundry_saver.client.caller import Caller, calling_as
from foundry_saver.testing.checks.graphs import chat, transcript
from tests.commands import SAVER, run
from tests.saver.stored_threads import (
    ENCRYPTED,
    approval,
    chat_log,
    command,
    config,
    entries,
    keep,
    listed,
    overwrite,
    pause,
    publish,
    report,
    talk,
)


@pytest.mark.parametrize("name", ["prune", "delete"])
def test_nothing_is_deleted_without_consent(name):
    keep("something")
    before = entries()
    assert "Would delete" in command(name, "t", "--dry-run", "--yes")
    assert "Nothing was changed" in command(name, "t", input="n\n", status=1)
    command(name, "t", input="", status=1)
    assert entries() == before
    planned = report(name, "t", "--dry-run")["deleted"]
    assert "Deleted" in command(name, "t", input="y\n")
    assert len(before) - len(entries()) == sum(planned.values()) > 0


@pytest.mark.parametrize("options", [{}, ENCRYPTED], ids=["plain", "encrypted"])
def test_prune_keeps_what_a_delta_channel_needs(options):
    ids = talk(3, snapshot_frequency=4, **options)
    command("prune", "t", "--yes")
    assert [each.checkpoint_id for each in entries(kind="checkpoint")] == ids[-1:]
    assert chat_log(**options) == transcript(3)
    assert "Nothing to prune" in command("prune", "t")
    assert "Healthy" in command("verify", "t")


def test_the_published_savers_thread_is_pruned_unless_it_is_encrypted():
    publish(lambda saver: chat(saver, 4), [0, 1, 2], "plain")
    assert report("prune", "plain", "--yes")["deleted"]["checkpoints"] == 5
    assert chat_log("plain") == transcript(3)

    publish(chat, [0, 1], **ENCRYPTED)
    before = entries()
    assert "Nothing was deleted. A checkpoint is encrypted" in command("prune", "t", "--yes", status=2)
    assert entries() == before
    assert report("verify", "t", status=2)["status"] == "unchecked"
    command("copy", "t", "new")
    assert chat_log("new", **ENCRYPTED) == transcript(2)


def test_delete_takes_one_users_thread_or_a_whole_shared_store():
    for user in ("alice", "bob"):
        with calling_as(Caller(user_id=user)):
            keep("something")
    keep("something", "shared", user_isolation=False)
    assert "(user alice)" in command("delete", "t", "--user", "alice", "--yes")
    assert "shared by all users" in command("delete", "shared", "--yes")
    assert (list(listed("--user", "alice")), list(listed("--user", "bob"))) == ([], ["t"])


def test_a_thread_in_a_newer_format_can_be_deleted():
    keep("something")
    overwrite(entries(kind="checkpoint")[0], tags={"fmt": "99"})
    assert "newer than version" in command("prune", "t", "--yes", status=2)
    assert report("delete", "t", "--yes")["deleted"]["checkpoints"] == 3
    assert entries() == []


def test_a_copy_stays_with_its_user_and_says_so():
    with calling_as(Caller(user_id="alice")):
        keep("hers")
    assert "to 'new' (user alice)" in command("copy", "t", "new", "--user", "alice", "--to-call-id", "c")
    assert (listed(), set(listed("--user", "alice"))) == ({}, {"t", "new"})
    owner = report("copy", "t", "--user", "alice", "--to-user", "bob")["owner"]
    assert (owner, list(listed("--user", "bob"))) == ({"user_id": "bob", "call_id": None}, ["t"])
    with FoundryCheckpointSaver(user_isolation=False) as saver:  # This makes a store with no checkpoint.
        saver.put_writes({"configurable": {"thread_id": "shared", "checkpoint_id": "1"}}, [("a", 1)], "task")
    assert "(shared by all users)" in command("copy", "t", "shared", "--user", "alice", "--dry-run")


def test_a_call_id_stands_for_a_user_only_where_it_was_issued(foundry_emulator, served):
    foundry_emulator.map_user("alice", "call-1")
    with calling_as(Caller("call-1")):
        keep("hers", transport=foundry_emulator.transport())
        keep("local")
    remote = ("t", "--endpoint", served, "--call-id", "call-1")
    assert "to 'new' (the user behind call id call-1)" in command("copy", *remote, "new")
    assert "onto itself" in command("copy", *remote, "--to-user", "alice", status=2)
    assert "(the default user)" in command("copy", *remote, "--to", "embedded", "--dry-run")
    assert "Say whose" in command("copy", "t", "--call-id", "call-1", "--to", served, status=2)


@pytest.mark.parametrize(("kind", "field"), [("checkpoint", "checkpoint"), ("write", "value")])
def test_what_verify_calls_unreadable_is_not_copied(kind, field):
    talk(1)
    overwrite(entries(kind=kind)[0], **{field: {"type": "msgpack", "data": "wQ=="}})
    assert "unreadable item" in command("verify", "t", status=1)
    assert "Nothing was copied" in command("copy", "t", "new", status=2)
    assert list(listed()) == ["t"]


def test_copy_asks_only_before_it_merges():
    talk(1, user_isolation=False, item_ttl_seconds=-1)
    assert "onto itself" in command("copy", "t", status=2)
    assert "onto itself" in command("copy", "t", "--to-user", "bob", status=2)
    command("copy", "t", "new", "--dry-run")
    assert list(listed()) == ["t"]
    command("copy", "t", "new")
    talk(1, user_isolation=False)
    assert "merging with the 3 checkpoints" in command("copy", "t", "new", input="n\n", status=1)
    assert chat_log("new", user_isolation=False) == [0, "ok"]
    command("copy", "t", "new", "--yes")
    assert chat_log("new", user_isolation=False) == [0, "ok", 0, "ok"]


def test_copy_to_another_prefix_and_user_keeps_a_hidden_id():
    long_id = "x" * 150
    talk(1, long_id)
    command("copy", listed()[long_id]["store"][-64:], "--to-prefix", "debug", "--to-user", "bob")
    with calling_as(Caller(user_id="bob")):
        assert chat_log(long_id, store_name_prefix="debug") == transcript(1)


def test_a_served_thread_is_pulled_down_resumed_and_pushed_back(foundry_emulator, served, state_root):
    foundry_emulator.map_user("alice", "call-1")
    with calling_as(Caller("call-1")):
        pause(transport=foundry_emulator.transport())
    assert listed("--endpoint", served, "--call-id", "call-1")["t"]["status"] == "paused"
    remote = ("--endpoint", served, "--user", "alice")
    command("copy", "t", *remote, "--to", "embedded", "--dry-run")
    assert not state_root.exists()

    command("copy", "t", *remote, "--to", "embedded")
    with FoundryCheckpointSaver(endpoint="embedded") as saver:
        finished = approval(saver).invoke(Command(resume="yes"), config())
    assert finished["log"][-1] == "yes"
    command("copy", "t", "--to", served, "--to-user", "alice", "--yes")
    assert report("show", "t", *remote)["values"] == finished


def test_a_copy_that_an_outage_stops_is_finished_by_the_next(foundry_emulator, served, monkeypatch):
    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    talk(1, endpoint="embedded")
    with foundry_emulator.fault("outage", tags={"kind": "write"}):
        assert "(HTTP 503)" in command("copy", "t", "--to", served, status=2)
    assert "interrupted copy" in command("verify", "t", "--endpoint", served, status=1)
    command("copy", "t", "--to", served)
    assert chat_log(transport=foundry_emulator.transport()) == transcript(1)


def test_an_endpoint_that_does_not_answer_is_named(foundry_emulator, served, monkeypatch):
    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    with foundry_emulator.serve() as stopped:
        pass
    for arguments in (["threads"], ["show", "t"]):
        assert f"Cannot reach {stopped.endpoint}." in command(
            *arguments, "--endpoint", stopped.endpoint, status=2
        )


def test_the_embedded_database_can_be_named_in_a_hosted_environment(foundry_emulator, foundry_server):
    talk(1, endpoint="embedded")
    arguments = ("copy", "t", "--endpoint", "embedded", "--to", foundry_server.endpoint)
    result = run(*SAVER, *arguments, env=os.environ | foundry_server.environment())
    assert (result.returncode, result.stderr) == (0, "")
    assert chat_log(transport=foundry_emulator.transport()) == transcript(1)

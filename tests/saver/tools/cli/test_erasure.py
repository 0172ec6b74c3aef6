"""Erasing a user erases their memories, and does not succeed while data that is named for them stays."""

import asyncio
import re
import shlex
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from langchain_azure_ai.agents.hosting._invoke_host import _internal_session_id
from langchain_azure_ai.agents.hosting._responses_host import _scope_thread_id

from foundry_emulator import Emulator, embedded_database
from foundry_saver import FoundryStore, acting_as
from foundry_saver.format.names import DEFAULT_PREFIX
from foundry_saver.testing.checks.graphs import chat
from tests.emulator.client import Client, Responses, ok
from tests.saver.store.test_store import NOTES, noise
from tests.saver.stored_threads import command, keep, listed, publish, report

ERASE = ("delete", "--all", "--user", "alice")


def remember(user, **options):
    with acting_as(user_id=user), FoundryStore(**options) as store:
        store.put(NOTES, "small", {"user": user})
        store.put(NOTES, "large", noise(0))


def recalled(user, **options):
    with acting_as(user_id=user), FoundryStore(**options) as store:
        return [item.key for item in store.search(())]


def item_count():
    with closing(sqlite3.connect(embedded_database())) as database:
        return database.execute("SELECT count(*) FROM items").fetchone()[0]


@pytest.mark.parametrize("consent", [["--yes"], []])
def test_erasing_a_user_leaves_no_item_of_their_memories_and_all_of_other_users(consent):
    remember("bob")
    bobs = item_count()
    remember("alice")
    assert "Deleted 0 threads and 2 memories (user alice)" in command(*ERASE, *consent, input="y\n")
    assert (recalled("alice"), recalled("bob"), item_count()) == ([], ["large", "small"], bobs)
    assert "Nothing to delete" in command(*ERASE)


def test_memories_go_only_when_a_named_user_is_erased_whole_and_with_consent():
    remember("alice")
    remember("default")
    keep("something")
    assert list(listed()) == ["t"]
    assert report(*ERASE, "--dry-run", "--yes")["memories"] == 2
    assert "Delete 0 threads and 2 memories" in command(*ERASE, input="n\n", status=1)
    command(*ERASE, "--idle", "1s", "--yes")
    command(*ERASE, "--prefix", "another", "--yes")
    command("prune", *ERASE[1:], "--yes")
    command("delete", "--all", "--yes")
    assert recalled("alice") == recalled("default") == ["large", "small"]


def test_memories_that_all_users_share_are_left_and_mentioned():
    remember("alice", user_isolation=False)
    assert "Left alone: the memories" in command(*ERASE, "--yes")
    assert report(*ERASE, "--yes")["shared_memories_left"] is True
    assert recalled("bob", user_isolation=False) == ["large", "small"]


def named_for(user, conversation="conv_1"):
    """The id that LangGraph's Responses host gives a thread."""
    return _scope_thread_id(conversation, SimpleNamespace(platform_context=SimpleNamespace(user_id_key=user)))


def follow(output):
    """Run the commands that an erasure printed."""
    printed = re.findall(r"^  foundry-saver (.*)", output, re.MULTILINE)
    assert printed
    for line in printed:
        command(*shlex.split(line))


@pytest.mark.parametrize("prefix", [DEFAULT_PREFIX, "it's short"])
@pytest.mark.parametrize("user_isolation", [False, True], ids=["shared", "stored for nobody"])
def test_erasure_fails_until_its_printed_command_has_deleted_the_threads_named_for_the_user(
    prefix, user_isolation
):
    for thread_id in (named_for("alice", "a"), named_for("alice", "b"), named_for("bob"), "lobby"):
        keep("something", thread_id, user_isolation=user_isolation, store_name_prefix=prefix)
    output = command(*ERASE, "--prefix", prefix, "--yes", status=1)
    assert ("Not erased: 2 threads" in output, "Nothing to delete" in output) == (True, False)
    follow(output)
    command(*ERASE, "--prefix", prefix, "--yes")
    assert set(listed("--prefix", prefix)) == {named_for("bob"), "lobby"}


@pytest.mark.parametrize("user_isolation", [False, True], ids=["shared", "stored for nobody"])
def test_erasure_fails_until_its_printed_command_has_deleted_the_memories_named_for_the_user(user_isolation):
    with FoundryStore(user_isolation=user_isolation) as store:
        for namespace in (("-notes", "alice"), ("-notes", "alice", "work"), ("-notes", "alice2")):
            store.put(namespace, "k", {})
        follow(command(*ERASE, "--yes", status=1))
        command(*ERASE, "--yes")
        assert store.list_namespaces() == [("-notes", "alice2")]


def test_erasure_fails_while_a_shared_thread_may_be_the_users():
    publish(chat, [0], named_for("alice"), user_isolation=False)
    keep("something", session := _internal_session_id("s", "alice"), user_isolation=False)
    output = command(*ERASE, "--yes", status=1)
    assert ("only a hash of the id" in output, "Invocations host" in output) == (True, True)
    command("delete", "--all", "--user", "alice", "--idle", "1d", "--yes")
    for thread_id in (named_for("alice"), session):
        command("delete", thread_id, "--yes")
    command(*ERASE, "--yes")


def test_erasure_by_call_id_cannot_tell_whose_a_shared_thread_is():
    keep("something", named_for("alice"), user_isolation=False)
    assert "Add --user" in command("delete", "--all", "--call-id", "call-1", "--yes", status=1)


def test_erasure_by_call_id_cannot_tell_whose_a_shared_memory_is():
    remember("alice", user_isolation=False)
    output = command("delete", "--all", "--call-id", "call-1", "--yes", status=1)
    assert ("Add --user" in output, "Nothing to delete" in output) == (True, False)


@pytest.mark.parametrize(
    "arguments",
    [
        "delete --all --user alice -y",
        "prune t -y",
        "renew --all",
        "memories notes --delete -y",
        "export --all backup",
        "copy t new",
        "import thread.jsonl",
    ],
)
def test_only_a_look_goes_ahead_while_it_is_unclear_which_storage_is_meant(arguments, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    keep("something")
    command("export", "t", "thread.jsonl")
    before = item_count()
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", "https://emulator.invalid/api/projects/local")
    assert "--endpoint embedded" in command(*arguments.split(), status=2)
    assert "This is the embedded database" in command("threads")
    assert (item_count(), (tmp_path / "backup").exists()) == (before, False)
    command(*arguments.split(), "--endpoint", "embedded", input="y\n")


def test_an_erasure_with_no_database_to_erase_from_is_no_success():
    assert "no embedded database yet" in command(*ERASE, "--yes", status=2)


def test_responses_and_conversations_are_erased_from_a_database():
    def of(user):
        return Responses(Client.of(emulator).sending({"x-ms-user-id": user}))

    with Emulator(embedded_database()) as emulator:
        for user in ("alice", "bob"):
            ok(asyncio.run(of(user).create("r", [f"secret of {user}"], conversation="c")))
        assert report(*ERASE, "--dry-run")["responses"] == 1
        output = command(*ERASE, input="y\n")
        assert ("Deleted 0 threads and 1 response" in output, "Not erased" in output) == (True, False)
    with closing(sqlite3.connect(embedded_database())) as database:
        left = "\n".join(database.iterdump())
    assert ("alice" in left, "secret of bob" in left) == (False, True)


def test_an_erasure_at_an_endpoint_says_that_responses_stay(served):
    output = command(*ERASE, "--endpoint", served, "--yes")
    assert "Not erased: this user's responses and conversations" in output
    assert "Stores belong to an agent" in output

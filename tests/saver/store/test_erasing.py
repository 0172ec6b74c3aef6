"""Erasing a user erases their memories."""

import sqlite3
from contextlib import closing

import pytest

from foundry_emulator import embedded_database
from foundry_saver import FoundryStore, acting_as
from tests.saver.store.test_store import NOTES, noise
from tests.saver.stored_threads import command, keep, listed, report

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
    assert "and 2 memories." in command(*ERASE, *consent, input="y\n")
    assert (recalled("alice"), recalled("bob"), item_count()) == ([], ["large", "small"], bobs)
    assert "Nothing to delete" in command(*ERASE)


def test_memories_go_only_when_a_named_user_is_erased_whole_and_with_consent():
    remember("alice")
    remember("default")
    keep("something")
    assert list(listed()) == ["t"]
    assert report(*ERASE, "--dry-run", "--yes")["memories"] == 2
    assert "2 memories?" in command(*ERASE, input="n\n", status=1)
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

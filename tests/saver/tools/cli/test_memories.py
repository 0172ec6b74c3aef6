"""`foundry-saver memories`."""

import sqlite3
from contextlib import closing

import pytest

from foundry_emulator import embedded_database
from foundry_saver import FoundryStore, acting_as
from tests.saver.store.test_store import noise
from tests.saver.stored_threads import command, keep, report
from tests.saver.tools.cli.test_erasure import item_count

ADA = ("memories", "--user", "ada")
LONG = "k" * 300  # No tag can hold it.


@pytest.fixture(autouse=True)
def memories():
    for user in ("ada", "bob"):
        with acting_as(user_id=user), FoundryStore(ttl={"default_ttl": 60}) as store:
            store.put(("notes",), "drink", {"text": f"{user} likes 茶"})
            store.put(("notes", "at work"), LONG, {"text": "[red]\x1b[2J\x9b"})
            store.put(("notes2",), "k", {})


def names(*arguments, **options):
    return [(*each["namespace"], each["key"]) for each in report(*arguments, **options)["memories"]]


def test_it_lists_one_users_memories_under_whole_labels():
    assert names(*ADA) == [("notes", "drink"), ("notes", "at work", LONG), ("notes2", "k")]
    assert names(*ADA, "notes") == names(*ADA)[:2]
    output = command(*ADA)
    assert ("ada likes 茶" in output, "bob" in output, "notes 'at work'" in output) == (True, False, True)
    assert "No memories in any namespace (the default user)" in command("memories")


def test_it_shows_one_memory_and_stored_text_stays_text():
    (shown,) = report(*ADA, "notes", "--key", "drink")["memories"]
    assert (shown["value"], shown["dims"]) == ({"text": "ada likes 茶"}, None)
    for output in (command(*ADA), command(*ADA, "notes", "at work", "--key", LONG)):
        assert ("[red]" in output, "\x1b" in output, "\x9b" in output) == (True, False, False)
    assert "There is no memory named 'k' in ('notes',)" in command(*ADA, "notes", "--key", "k", status=2)


def test_it_deletes_a_namespace_with_its_parts_and_only_with_consent():
    before = item_count()
    with acting_as(user_id="ada"), FoundryStore(ttl={"default_ttl": 60}) as store:
        store.put(("notes",), "large", noise(0))
    assert "Delete 3 memories under ('notes',)" in command(*ADA, "notes", "--delete", input="n\n", status=1)
    assert "Would delete 3" in command(*ADA, "notes", "--delete", "--dry-run", "--yes")
    assert "need a namespace" in command(*ADA, "--delete", "--yes", status=2)
    deleted = report(*ADA, "notes", "--key", "drink", "--delete", "--yes")["deleted"]
    assert deleted == [{"namespace": ["notes"], "key": "drink"}]
    assert "Deleted 2 memories" in command(*ADA, "notes", "--delete", "--yes")
    assert (names(*ADA), item_count()) == ([("notes2", "k")], before - 2)


def test_a_damaged_memory_is_reported_and_can_be_deleted():
    with closing(sqlite3.connect(embedded_database())) as database, database:
        database.execute("""UPDATE items SET value = '{"json": "cut"}' WHERE value LIKE '%ada likes%'""")
    assert len(names(*ADA, status=1)) == 2
    assert "The memory 'drink' in ('notes',) is not" in command(*ADA, status=1)
    command(*ADA, "notes", "--delete", "--yes")
    assert names(*ADA) == [("notes2", "k")]


def test_looking_under_another_prefix_creates_no_store():
    keep("something", store_name_prefix="other")
    assert names(*ADA, "--prefix", "other") == []
    with FoundryStore(store_name_prefix="other", user_isolation=False) as store:
        store.put(("notes",), "k", {})


def test_a_number_that_json_lacks_is_labelled():
    with FoundryStore(ttl={"default_ttl": 60}) as store:
        store.put(("notes",), "k", {"score": float("nan")})
    assert report("memories")["memories"][0]["value"] == {"score": {"$type": "float", "value": "nan"}}

"""What people who know LangGraph's other stores expect of this one."""

import asyncio
import enum
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from uuid import UUID

import pytest
from langgraph.store.sqlite import SqliteStore

from foundry_emulator import Clock, Emulator, Profile
from foundry_saver import ConfigurationError, FoundryCheckpointSaver, FoundryStore, acting_as
from foundry_saver.client import users
from tests.saver.store.test_search import keys
from tests.saver.store.test_store import NOTES, noise


@pytest.fixture
def sqlite():
    with SqliteStore.from_conn_string(":memory:") as peer:
        peer.setup()
        yield peer


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"owner.name": "ann"}, ["ann"]),
        ({"owner.name": "Ann"}, []),
        ({"owner.age": {"$gt": 30}}, ["bob"]),
        ({"owner.pet.kind": "cat", "owner.name": "bob"}, ["bob"]),
        ({"owner.name.first": "ann"}, []),
    ],
)
def test_a_dotted_path_selects_as_in_sqlite_store(store, sqlite, where, expected):
    for each in (store, sqlite):
        each.put(NOTES, "ann", {"owner": {"name": "ann", "age": 30}})
        each.put(NOTES, "bob", {"owner": {"name": "bob", "age": 31, "pet": {"kind": "cat"}}})
        each.put(NOTES, "none", {"owner": "ann"})
        assert keys(each.search(NOTES, filter=where)) == expected


def test_a_key_that_has_a_dot_still_matches(store):
    store.put(NOTES, "k", {"a.md": 1, "files": {"b.md": {"size": 2}}})
    assert keys(store.search(NOTES, filter={"a.md": 1, "files.b.md.size": 2})) == ["k"]


def test_large_numbers_compare_exactly(store):
    store.put(NOTES, "k", {"id": 2**60 + 1})
    found = [keys(store.search(NOTES, filter={"id": test})) for test in ({"$gt": 2**60}, 2**60)]
    assert found == [["k"], []]


class Mood(enum.Enum):
    GLAD = "glad"


@dataclass
class Visit:
    day: date
    _private: int = 0


def test_a_value_is_stored_as_sqlite_store_would_and_found_by_the_same_objects(store, sqlite):
    value = {
        "aware": datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
        "naive": datetime(2026, 1, 2),
        "time": time(3, 4),
        "id": UUID(int=7),
        "mood": Mood.GLAD,
        "visits": [Visit(date(2026, 1, 2))],
    }
    for each in (store, sqlite):
        each.put(NOTES, "k", value)
    assert store.get(NOTES, "k").value == sqlite.get(NOTES, "k").value
    assert keys(store.search(NOTES, filter=value | {"naive": {"$gt": datetime(2026, 1, 1)}})) == ["k"]


@pytest.mark.parametrize("profile", [Profile(), Profile(listed_tags="null")], ids=["", "null tags"])
def test_newest_first_goes_by_the_last_put_even_within_a_second_and_not_by_renewals(profile):
    with Emulator(profile=profile, clock=Clock.manual()) as emulator:
        options = {"transport": emulator.transport(), "ttl": {"default_ttl": 10, "refresh_on_read": False}}
        with FoundryStore(**options, newest_first=True) as store:
            for key in "cadbea":
                store.put(NOTES, key, {})
            emulator.clock.advance(60)
            store.get(NOTES, "c", refresh_ttl=True)
            store.close()
            assert keys(store.search(NOTES)) == list("aebdc")
            assert keys(store.search(NOTES, offset=1, limit=2)) == list("eb")


def test_many_reads_renew_a_memory_once(new_store, emulator):
    (store := new_store(ttl={"default_ttl": 10})).put(NOTES, "k", {})
    emulator.clock.advance(60)
    emulator.journal.clear()
    for _ in range(10):
        store.get(NOTES, "k")
        store.close()
    assert sum(entry.operation == "put_item" for entry in emulator.journal) == 1


def test_a_slow_renewal_does_not_hold_up_another_users_memory_with_the_same_key(new_store, emulator):
    store, users = new_store(ttl={"default_ttl": 10}, user_isolation=True), ("ann", "bob")
    for user in users:
        with acting_as(user_id=user):
            store.put(NOTES, "k", {})
    emulator.clock.advance(60)
    with ExitStack() as holds:
        for user in users:
            renewal = holds.enter_context(emulator.fault("hold", operation="put_item", first=1))
            with acting_as(user_id=user):
                store.get(NOTES, "k")
            renewal.wait()
        assert [entry.user for entry in emulator.journal.waiting] == list(users)


async def test_renewals_do_not_starve_a_large_put(new_store, emulator):
    """Whenever the put sends its parts, another process reads the old memory, and so renews it."""
    reader, writer = (new_store(ttl={"default_ttl": 10}) for _ in range(2))
    await writer.aput(NOTES, "k", {"n": 0})
    holds = [emulator.fault("hold", key="part/*/0", operation="put_item", nth=n + 1) for n in range(2)]
    putting = asyncio.create_task(writer.aput(NOTES, "k", value := noise(0, 1_600_000)))
    for hold in holds:
        with hold:
            await asyncio.to_thread(hold.wait)
            emulator.clock.advance(10)
            await reader.aget(NOTES, "k")
            await reader.aclose()
    await putting
    sent = [entry for entry in emulator.journal if entry.operation == "put_item" and entry.key.endswith("/0")]
    assert len(sent) == 2
    assert (await reader.aget(NOTES, "k")).value == value


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (FoundryStore, lambda store: store.put(NOTES, "k", {})),
        (FoundryStore, lambda store: asyncio.run(store.asearch(NOTES))),
        (FoundryCheckpointSaver, lambda saver: saver.get({"configurable": {"thread_id": "t"}})),
        (FoundryCheckpointSaver, lambda saver: list(saver.list(None))),
        (FoundryCheckpointSaver, lambda saver: asyncio.run(saver.adelete_thread("t"))),
    ],
)
def test_require_user_refuses_work_that_lost_its_caller(emulator, kind, call):
    own = kind(transport=emulator.transport(), require_user=True)
    with own, ThreadPoolExecutor(1) as pool, acting_as(user_id="ada"):
        with pytest.raises(ConfigurationError, match="names no user"):
            pool.submit(call, own).result()
        assert len(emulator.journal) == 0
        pool.submit(copy_context().run, call, own).result()
    assert {entry.user for entry in emulator.journal if entry.store != users.STORE} == {"ada"}

"""`transfer` between the real stores of LangGraph and this one."""

import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from foundry_saver import ConfigurationError, TransferError, acting_as, atransfer, transfer
from tests.saver import postgres
from tests.saver.store.test_search import Model, index, notes
from tests.saver.store.test_store import NOTES

MEMORIES = {
    (("users", "ada"), "drink"): {"text": "茶", "cups": [1, 2.5, None], "nested": {"a.b": True}},
    (("users", "ada", "work"), "a/b"): {},
    (("users", "adam"), "drink"): {"text": "coffee"},
    (("users", "a_a"), "drink"): {"text": "SQL takes an underscore for any character"},
    **{(("many",), str(number)): {"number": number} for number in range(130)},
}
COUNTS = {"many": 130, "users.a_a": 1, "users.ada": 1, "users.ada.work": 1, "users.adam": 1}


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def other(request):
    with ExitStack() as stack:
        if request.param == "memory":
            yield InMemoryStore()
            return
        is_sqlite = request.param == "sqlite"
        address = ":memory:" if is_sqlite else stack.enter_context(postgres.server())
        store = stack.enter_context((SqliteStore if is_sqlite else PostgresStore).from_conn_string(address))
        store.setup()
        yield store


def fill(store):
    store.batch([PutOp(*name, value) for name, value in MEMORIES.items()])
    return store


def contents(store):
    return {(tuple(item.namespace), item.key): item.value for item in store.search((), limit=1000)}


def test_memories_go_there_and_back(other, new_store):
    source, target, steps = fill(new_store()), new_store(store_name_prefix="back"), []
    assert transfer(source, other) == COUNTS
    assert transfer(other, target, namespace_prefix=("users", "ada")) == {"users.ada": 1, "users.ada.work": 1}
    assert sum(transfer(other, target, progress=lambda *step: steps.append(step)).values()) == 132
    assert steps == [(done, 4) for done in range(1, 5)]
    assert contents(other) == contents(target) == MEMORIES
    assert transfer(other, target) == dict.fromkeys(COUNTS, 0)


async def test_async_stores_move_memories_for_the_current_user(new_store):
    store = new_store(require_user=False)
    async with AsyncSqliteStore.from_conn_string(":memory:") as source:
        await source.aput(NOTES, "k", {"text": "tea"})
        with acting_as(user_id="ada"):
            assert await atransfer(source, store) == {".".join(NOTES): 1}
            assert (await store.aget(NOTES, "k")).value == {"text": "tea"}
    with acting_as(user_id="bob"):
        assert await store.asearch(()) == []


EXPIRING = [
    PutOp(NOTES, key, {}, ttl=minutes) for key, minutes in {"expired": -1, "due": 5, "kept": None}.items()
]


@pytest.mark.parametrize("other", ["sqlite", "postgres"], indirect=True)
def test_a_memory_that_has_expired_but_was_not_swept_stays_behind(other, store):
    other.batch(EXPIRING)
    transfer(other, store)
    assert [item.key for item in store.search(())] == ["due", "kept"]
    assert other.sweep_ttl() == 1


@pytest.mark.parametrize("move", [atransfer, partial(asyncio.to_thread, transfer)], ids=["async", "sync"])
async def test_an_expired_memory_stays_behind_in_an_async_store_too(store, move):
    async with AsyncSqliteStore.from_conn_string(":memory:") as source:
        await source.abatch(EXPIRING)
        assert await move(source, store) == {"notes": 2}


def test_the_target_embeds_in_batches_and_applies_its_ttl(new_store):
    (source := InMemoryStore()).batch(notes(150))
    transfer(source, target := new_store(index=index(model := Model()), ttl={"default_ttl": 5}))
    assert [len(texts) for texts in model.calls] == [100, 50]
    assert target.search(NOTES, query="note 7")[0].key == "007"


def test_the_later_value_wins_and_a_conflict_is_named():
    source, target = InMemoryStore(), InMemoryStore()
    for key, days in {"older": -1, "newer": 1}.items():
        source.put(NOTES, key, {"from": "source"})
        target.put(NOTES, key, {"from": "target"})
        target.get(NOTES, key).updated_at = datetime.now(UTC) + timedelta(days)
    with pytest.raises(TransferError, match="stored: 1") as raised:
        transfer(source, target)
    assert list(raised.value.refused) == [f"'newer' in {NOTES}"]
    assert [target.get(NOTES, key).value["from"] for key in ("older", "newer")] == ["source", "target"]


def test_a_memory_that_the_target_refuses_does_not_stop_the_rest(store):
    (source := InMemoryStore()).batch([*notes(2), PutOp(NOTES, "set", {"tags": {1}})])
    with pytest.raises(TransferError, match=r"'set' in .*holds a value of type set"):
        transfer(source, store)
    assert len(contents(store)) == 2


def test_a_memory_that_arrives_changed_is_refused(store):
    store.put(NOTES, "k", {"score": float("inf")})
    with SqliteStore.from_conn_string(":memory:") as target, pytest.raises(TransferError, match="give back"):
        transfer(store, target)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((InMemoryStore(), InMemorySaver()), {}, "two savers"),
        ((InMemoryStore(), InMemoryStore(), []), {}, "only for savers"),
        ((InMemorySaver(), InMemorySaver()), {"namespace_prefix": NOTES}, "only for stores"),
        ((InMemoryStore(), InMemoryStore()), {"namespace_prefix": "notes"}, "tuple of strings"),
        ((SqliteStore.from_conn_string(":memory:"), InMemoryStore()), {}, "`with` block"),
    ],
)
def test_wrong_arguments_are_explained(arguments, options, message):
    with pytest.raises(ConfigurationError, match=message):
        transfer(*arguments, **options)

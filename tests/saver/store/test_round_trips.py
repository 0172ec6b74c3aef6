"""Round trips are most of a user's wait, so their number is pinned."""

import asyncio

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp

from foundry_emulator import Profile
from foundry_saver import FoundryStore, atransfer
from tests.saver.store.test_search import index, keys, notes
from tests.saver.store.test_store import NOTES
from tests.saver.waves import Waves


@pytest.fixture
def waves(emulator):
    return Waves(emulator)


@pytest.fixture
def new_store(waves):
    def make(**options):
        store = FoundryStore(transport=waves, **options)
        store._session.uses_callers_loop = True
        return store

    return make


@pytest.mark.parametrize(
    ("ops", "round_trips", "requests"),
    [
        ([GetOp(NOTES, "000")], 1, 1),
        ([PutOp(NOTES, "new", {})], 2, 3),
        ([PutOp(NOTES, "000", {})], 2, 4),
        ([PutOp(NOTES, "000", None)], 2, 3),
        ([PutOp(NOTES, "absent", None)], 1, 2),
        ([ListNamespacesOp()], 1, 2),
        ([SearchOp(NOTES)], 2, 6),
        ([GetOp(NOTES, "000"), PutOp(NOTES, "002", {}), PutOp(NOTES, "003", None)], 2, 8),
    ],
    ids=["get", "put", "replace", "delete", "delete nothing", "list_namespaces", "search", "batch"],
)
async def test_a_call_among_a_few_memories(store, waves, ops, round_trips, requests):
    await store.abatch(notes(4))
    assert (await waves.count(store.abatch(ops)), waves.requests) == (round_trips, requests)


async def test_a_new_process_gets_a_memory_in_one_round_trip(store, new_store, waves):
    await store.abatch(notes(1))
    assert await waves.count(new_store().aget(NOTES, "000")) == 1


async def test_searches_among_a_thousand_memories(new_store, waves):
    await new_store(index=index()).abatch(notes(1000))
    async with new_store(index=index()) as store:
        assert await waves.count(store.asearch(NOTES, query="note 7")) <= 20
        await store.alist_namespaces()
        await store.aput(NOTES, "new", {"text": "tea"})
        assert await waves.count(store.asearch(NOTES, query="tea")) == 2
        assert await waves.count(store.alist_namespaces()) == 1
    assert await waves.count(new_store().asearch(NOTES)) == 3  # from the cursors that were stored


@pytest.mark.foundry(profile=Profile(max_page_size=10))
async def test_a_search_of_a_hundred_pages_after_a_put(store, waves):
    await store.abatch(notes(940))
    await store.asearch(NOTES)
    await store.aput(NOTES, "!", {})
    assert await waves.count(store.asearch(NOTES)) <= 4
    assert keys(await store.asearch(NOTES, limit=2)) == ["!", "000"]
    await store.aclose()


async def test_a_transfer_moves_many_namespaces_side_by_side(new_store, waves):
    source, target = new_store(), new_store(store_name_prefix="target")
    await source.abatch(PutOp((str(user),), "k", {}) for user in range(60))
    assert await waves.count(atransfer(source, target)) <= 25


async def test_many_puts_of_one_key_finish_in_a_few_round_trips(store, waves):
    await store.aput(NOTES, "k", {})
    puts = (store.aput(NOTES, "k", {"n": number}) for number in range(200))
    assert await waves.count(asyncio.gather(*puts)) < 40
    assert (await store.aget(NOTES, "k")).value

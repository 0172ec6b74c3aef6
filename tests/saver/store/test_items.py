"""Memories as items: writes that fail or overlap, parts, damage, and the stored format."""

import asyncio
import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from foundry_emulator import Clock, Emulator, Profile
from foundry_saver import ConfigurationError, DamagedThreadError, FoundryStore, StoreUnavailableError
from foundry_saver.client.api import Client
from foundry_saver.client.caller import Caller
from foundry_saver.client.connection import Connection
from foundry_saver.client.endpoint import Endpoint
from foundry_saver.format import memories, packing
from foundry_saver.saver import DEFAULT_PREFIX
from tests.saver.store.test_store import NOTES, noise
from tests.saver.stored import memories_1

STORE, KEY = memories.store_name(DEFAULT_PREFIX), memories.MemoryName(NOTES, "k").item_key
OLD = {"absent": None, "small": {"n": 0}, "large": noise(0, 500)}
NEW = {"absent": None, "small": {"n": 1}, "large": noise(1, 500)}

every_change = pytest.mark.parametrize(("old", "new"), list(itertools.product(OLD, NEW))[1:])


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(memories, "MAX_TEXT_BYTES", 100)
    monkeypatch.setattr(packing, "PART_BYTES", 200)


@pytest.fixture
async def client(emulator):
    async with Connection(Endpoint.choose(transport=emulator.transport())) as connection:
        yield Client(connection, Caller())


async def value_in(store):
    item = await store.aget(NOTES, "k")
    assert [each.value for each in await store.asearch(())] == ([item.value] if item else [])
    assert await store.alist_namespaces() == ([NOTES] if item else [])
    return item and item.value


async def kinds(client):
    keys = {entry["key"] async for page in client.list_keys(STORE, {}) for entry in page}
    return sorted(key.partition("/")[0] for key in keys)


def kinds_for(value):
    return [] if value is None else ["memory"] + ["part"] * 2 * ("text" in value)


@every_change
@pytest.mark.parametrize("after_commit", [False, True])
async def test_a_write_that_fails_at_any_request_leaves_the_old_value_or_the_new(
    new_store, emulator, client, old, new, after_commit
):
    for nth in itertools.count(1):
        await (store := new_store()).aput(NOTES, "k", OLD[old])
        assert await kinds(client) == kinds_for(OLD[old])  # with nothing left of the failure before
        outage = emulator.fault("outage", nth=nth, after_commit=after_commit, required=False)
        with outage, suppress(StoreUnavailableError):
            await store.aput(NOTES, "k", NEW[new])
        if not outage.fired:
            break
        assert await value_in(new_store()) in (OLD[old], NEW[new])
    assert nth > 1
    assert (await value_in(store), await kinds(client)) == (NEW[new], kinds_for(NEW[new]))


@every_change
@pytest.mark.parametrize(
    "profile", [Profile(), Profile(listed_tags="null", tag_filter="loose")], ids=["", "bare"]
)
async def test_two_writes_that_overlap_at_any_request_leave_one_of_their_values(profile, old, new):
    """A large write waits at each of its requests in turn, while another runs whole."""
    with Emulator(profile=profile, clock=Clock.manual()) as emulator:
        async with FoundryStore(transport=emulator.transport()) as store:
            await store.aput(NOTES, "other", other := noise(3, 500))
            for nth in range(1, 6):
                await store.aput(NOTES, "k", OLD[old])
                with emulator.fault("hold", operation=["read", "write"], nth=nth) as hold:
                    slow = asyncio.create_task(store.aput(NOTES, "k", own := noise(2, 500)))
                    await asyncio.to_thread(hold.wait)
                    await store.aput(NOTES, "k", NEW[new])
                await slow
                assert getattr(await store.aget(NOTES, "k"), "value", None) in (own, NEW[new])
            assert (await store.aget(NOTES, "other")).value == other


@pytest.mark.foundry(profile=Profile(tag_filter="loose"))
async def test_a_write_spares_the_parts_of_other_memories_that_a_listing_shows(store):
    for key in "abcdefgh":
        await store.aput(NOTES, key, OLD["large"])
    assert [item.value for item in await store.asearch(NOTES)] == [OLD["large"]] * 8


async def test_a_write_that_tidies_up_late_spares_the_parts_of_the_next(store, emulator):
    await store.aput(NOTES, "k", OLD["large"])
    with emulator.fault("hold", operation="list_keys", first=1) as listing:
        first = asyncio.create_task(store.aput(NOTES, "k", NEW["large"]))
        await asyncio.to_thread(listing.wait)
        with emulator.fault("hold", operation="put_item", key=KEY, first=1) as last_request:
            second = asyncio.create_task(store.aput(NOTES, "k", own := noise(2, 500)))
            await asyncio.to_thread(last_request.wait)
            listing.disarm()
            await first
    await second
    assert await value_in(store) == own


@pytest.mark.parametrize("old", OLD)
@pytest.mark.parametrize("new", NEW)
async def test_a_retry_after_a_lost_reply_brings_back_no_value_whose_parts_are_gone(
    store, emulator, old, new
):
    await store.aput(NOTES, "k", OLD[old])
    last_request = {"operation": "write", "key": KEY, "tags": {"kind": "memory"}}
    with emulator.fault("hold", nth=2, **last_request) as retry:
        emulator.fault("lose_reply", first=1, **last_request)
        slow = asyncio.create_task(store.aput(NOTES, "k", own := noise(2, 500)))
        await asyncio.to_thread(retry.wait)
        await store.aput(NOTES, "k", NEW[new])
    await slow
    assert await value_in(store) in (own, NEW[new])


async def test_a_write_that_conflicts_with_itself_is_not_sent_again(store, emulator):
    emulator.fault("lose_reply", operation="put_item", key=KEY, first=1)
    await store.aput(NOTES, "k", NEW["large"])
    assert sum(entry.key.startswith("part/") for entry in emulator.journal) == 2
    assert await value_in(store) == NEW["large"]


async def test_many_writers_of_one_large_memory_all_finish(store, client):
    values = [noise(seed, 500) for seed in range(12)]
    await asyncio.gather(*(store.aput(NOTES, "k", value) for value in values))
    assert await value_in(store) in values
    assert await kinds(client) == kinds_for(values[0])


@pytest.mark.parametrize("new", NEW)
async def test_a_reader_whose_parts_are_replaced_gets_the_new_value(store, emulator, new):
    await store.aput(NOTES, "k", OLD["large"])
    with emulator.fault("hold", operation="get_item", key="part/*", first=1) as hold:
        reading = asyncio.create_task(store.aget(NOTES, "k"))
        await asyncio.to_thread(hold.wait)
        await store.aput(NOTES, "k", NEW[new])
    assert getattr(await reading, "value", None) == NEW[new]


async def test_a_missing_part_is_damage_that_a_put_mends(store, emulator):
    await store.aput(NOTES, "k", OLD["large"])
    emulator.fault("vanish", key="part/*/1", first=1)
    with pytest.raises(DamagedThreadError, match=r"memory 'k' in \('notes',\) is missing"):
        await store.aget(NOTES, "k")
    await store.aput(NOTES, "k", NEW["large"])
    assert await value_in(store) == NEW["large"]


async def test_a_memory_whose_parts_have_just_expired_is_gone_and_not_damaged(new_store, emulator):
    store = new_store(ttl={"default_ttl": 1})
    with emulator.fault("latency", seconds=10, operation="put_item", key=KEY):
        await store.aput(NOTES, "k", OLD["large"])
    emulator.clock.advance(55)
    assert await store.aget(NOTES, "k") is None


@pytest.mark.parametrize(
    "value",
    [
        {},
        {"json": 1},
        {"json": "["},
        {"json": '[["notes"],"another key",{}]'},
        {"json": '[["notes"],"k",[]]'},
        {"packed": {"digest": "0", "data": "AAAA"}},
        {"packed": None},
    ],
    ids=str,
)
async def test_an_unreadable_memory_is_named_and_can_be_deleted(store, client, value):
    await store.aput(NOTES, "k", {})
    await client.put_item(STORE, KEY, value, memories.tags_of(memories.MemoryName(NOTES, "k"), {}))
    with pytest.raises(DamagedThreadError, match=r"memory 'k' .* delete it"):
        await store.asearch(NOTES)
    await store.adelete(NOTES, "k")
    assert await value_in(store) is None


async def test_a_newer_format_is_refused(store, client):
    await store.aput(NOTES, "k", {})
    await client.put_item(STORE, KEY, {}, {"kind": "memory", "fmt": "3"})
    with pytest.raises(ConfigurationError, match="Upgrade"):
        await store.aget(NOTES, "k")


def test_a_database_of_format_1_opens_whole(tmp_path):
    emulator = Emulator(shutil.copy(Path(memories_1.__file__).with_suffix(".db"), tmp_path))
    with emulator, FoundryStore(transport=emulator.transport()) as store:
        assert [(each.namespace, each.key, each.value) for each in store.search(())] == memories_1.MEMORIES
        for namespace, key, value in memories_1.MEMORIES:
            assert store.get(namespace, key).value == value
            assert value in [each.value for each in store.search(namespace)]

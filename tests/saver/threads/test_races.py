"""Races that the simulation found, each reduced to the requests that matter."""

import asyncio
import json
import random

import pytest
from langgraph.checkpoint.serde.types import ERROR

from foundry_emulator import Profile
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver, StoreRefusedError, StoreUnavailableError
from foundry_saver.format import tags
from foundry_saver.format.items import lay_out
from foundry_saver.format.records import NONE, WriteRecord
from foundry_saver.format.tasks import NULL_TASK_ID, set_of
from foundry_saver.testing.checks.harness import thread_id
from foundry_saver.testing.checks.series import Series
from tests.saver.spy import Spy
from tests.saver.waves import in_run

DELTA = {"counters_since_delta_snapshot": {"log": (1, 1)}}


def saver_that_misses(emulator, key, **settings):
    """As when an item is stored while a listing is under way, on a page that has been read."""

    def tamper(request, response):
        if "items:keys" in request.url and response.status_code == 200:
            page = response.json()
            page["data"] = [entry for entry in page["data"] if entry["key"] != key]
            response.content = json.dumps(page).encode()

    return FoundryCheckpointSaver(transport=Spy(emulator, tamper), **settings)


@pytest.fixture
def series(series, emulator):
    return series.through(FoundryCheckpointSaver(transport=emulator.transport()))


async def test_a_store_that_is_created_just_after_its_listing_got_a_400_is_listed_again(series, emulator):
    await series.put(0)
    with emulator.fault("status", status=400, operation="list_keys", tags={"kind": "checkpoint"}, first=1):
        assert await series.latest() == 0
    with emulator.fault("status", status=400, operation="list_keys"), pytest.raises(StoreRefusedError):
        await series.latest()


async def test_the_end_of_the_null_tasks_list_does_not_show_without_its_start(series, emulator):
    await series.put(0)
    await series.write(0, NULL_TASK_ID, [("a", 1), ("a", 2)])
    reader = saver_that_misses(emulator, f"/writes/{series.id(0)}/{NULL_TASK_ID}/0")
    assert await series.through(reader).written(0) == []


@pytest.mark.parametrize("looks_again", [False, True])
async def test_a_checkpoint_deleted_just_after_it_was_read_has_no_empty_history(series, looks_again):
    await series.put(0, {"log": [0]})
    await series.put(1, {}, **DELTA)
    found = await series.get()
    await series.saver.adelete_thread(thread_id(series.thread))
    if looks_again:
        assert await series.saver.aget_tuple(found.config) is None
    with pytest.raises(DamagedThreadError, match="expired or been deleted"):
        await series.saver.aget_delta_channel_history(config=found.config, channels=["log"])


async def test_keep_last_spares_the_writes_of_a_recent_checkpoint_that_it_has_not_seen(series, emulator):
    await series.put_each(range(3))
    await series.write(2, "task", [(ERROR, "failed")])
    async with saver_that_misses(emulator, f"/{series.id(2)}", keep_last=2) as pruner:
        await series.through(pruner).put(3)
    assert (await series.history(), await series.written(2)) == ([3, 2, 1], ["failed"])


async def test_half_a_copy_of_a_thread_with_no_root_checkpoint_yet_refuses_a_run(series, emulator):
    await series.within("child").put(0)
    with emulator.fault("outage", tags={"ckpt": series.id(0)}), pytest.raises(StoreUnavailableError):
        await series.saver.acopy_thread(thread_id(series.thread), "copy")
    with pytest.raises(DamagedThreadError, match="copy again"):
        await series.saver.aget_tuple({"configurable": {"thread_id": "copy"}})


@pytest.mark.parametrize("channel", ["a", ERROR])
async def test_prune_spares_the_parts_of_a_write_that_is_about_to_replace_another(series, emulator, channel):
    await series.put(0)
    with emulator.fault("status", status=503, tags={"index": "1"}), pytest.raises(StoreUnavailableError):
        await series.write(0, "task", [("a", 1), ("b", 2)])
    if channel == ERROR:
        await series.write(0, "task", [(ERROR, "in the same second")])
    noise = random.Random(0).randbytes(900_000)
    with emulator.fault("hold", operation="put_item", tags={"kind": "part"}, nth=2) as last_part:
        writing = asyncio.create_task(series.write(0, "task", [(channel, noise)]))
        await asyncio.to_thread(last_part.wait)
        await series.saver.aprune([thread_id(series.thread)])
        assert any(entry.tags.get("kind") == "part" for entry in emulator.journal)
    await writing
    assert await series.through(FoundryCheckpointSaver(transport=emulator.transport())).written(0) == [noise]


async def test_half_of_one_addition_to_the_null_task_is_not_completed_by_half_of_another(series, emulator):
    await series.put(0)
    await series.write(0, NULL_TASK_ID, [("log", 0)])
    place = {"checkpoint_ns": "", "checkpoint_id": series.id(0), "task_id": NULL_TASK_ID}
    rival = [WriteRecord(**place, index=index, channel="log", value=NONE) for index in range(4)]
    with emulator.fault("status", status=400, tags={"index": "2"}), pytest.raises(StoreRefusedError):
        await series.write(0, NULL_TASK_ID, [("log", 0), ("log", 1), ("log", 2)])
    (item,) = lay_out(rival[2], tags.write_set(set_of(rival)))
    await series.saver._arun(lambda threads: threads.named(thread_id(series.thread)).put(item))
    assert await series.written(0) == [0]
    await series.write(0, NULL_TASK_ID, [("log", 0), ("log", 1), ("log", 2)])
    assert await series.written(0) == [0, 1, 2]


@pytest.mark.foundry(profile=Profile(max_page_size=2))
async def test_a_listing_that_a_delete_cuts_short_does_not_vouch_for_a_cached_checkpoint(emulator):
    def delete_after_a_page(request, response):
        if "tags.ckpt" in request.url:
            emulator.restore(empty)

    empty = emulator.snapshot()
    async with FoundryCheckpointSaver(transport=Spy(emulator, delete_after_a_page)) as saver:
        series = Series(saver, {"configurable": {"thread_id": "t"}})
        await series.write(0, "early", [("a", 1)])
        emulator.clock.advance(1)
        await series.write(0, "late", [("a", 2)])
        await series.put(0)
        found = await saver.aget_tuple(in_run(series.config(0)))
    assert found is None

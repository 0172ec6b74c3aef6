"""A turn costs the same number of round trips, however long its thread is."""

import asyncio
import gc
import tracemalloc

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks import chat
from foundry_emulator import Profile
from foundry_saver import acting_as
from foundry_saver.testing.checks.graphs import Plain, asks, line
from foundry_saver.testing.checks.series import Series
from foundry_saver.threads import memory
from tests.releases import IS_OLDEST_LANGGRAPH
from tests.saver.threads.graphs import CONFIG
from tests.saver.waves import Conversation, Waves

DAY = 86_400
KINDS = pytest.mark.parametrize("kind", ["plain", "delta", "deep"])
# These are the manual's figures: a turn, one in a new process, a history of ten, and a turn that renews.
DELTA_LIMITS = (11, 14, 6, 16) if IS_OLDEST_LANGGRAPH else (10, 13, 6, 15)
LIMITS = {"plain": (6, 8, 4, 12), "delta": DELTA_LIMITS, "deep": DELTA_LIMITS}


@KINDS
async def test_70_turns_and_what_follows(emulator, kind):
    turn, cold, history, renewing = LIMITS[kind]
    conversation = Conversation(emulator, kind)
    waves = conversation.waves
    await conversation.talk(1)
    assert max(await conversation.round_trips(69)) <= turn

    for _ in range(3):  # wherever the last segment was sealed
        await conversation.restart()
        assert await waves.count(conversation.turn()) <= cold
        assert await waves.count(conversation.history(limit=10)) <= history

    for limit in (60, None):  # History rebuilds delta channels from what it has listed.
        began = waves.requests
        assert [each async for each in conversation.new_saver().alist(conversation.config, limit=limit)]
        listing = waves.requests - began
        await conversation.history(limit=limit)
        assert waves.requests - began - listing <= 1.25 * listing + 100

    for restarts in (False, True):
        emulator.clock.advance(5 * DAY)
        if restarts:
            await conversation.restart()
        assert await waves.count(conversation.turn()) <= renewing + 3 * restarts
        assert waves.requests <= 100
    assert await waves.count(conversation.turn()) <= turn

    emulator.clock.advance(26 * DAY)  # all that was not renewed has expired
    assert await conversation.state() == conversation.expected


@pytest.mark.parametrize("kind", ["plain", "deep"])
@pytest.mark.parametrize("writer", ["released", "published"])
async def test_a_thread_of_an_older_saver_is_fast_after_one_turn(emulator, released, published, writer, kind):
    conversation = Conversation(emulator, kind, item_ttl_seconds=900)
    if writer == "released":
        await conversation.talk(22, released)
    else:  # its delta channels take too long to write so many with
        await conversation.talk(22 if kind == "plain" else 9, published)
    first, *later = await conversation.round_trips(4)
    assert max(later) <= LIMITS[kind][0]
    assert first > min(later)
    await conversation.restart()
    assert await conversation.round_trips() <= [LIMITS[kind][1]]


@pytest.mark.parametrize("kind", ["plain", "deep"])
async def test_keep_last_bounds_the_items_and_costs_no_round_trip(emulator, kind):
    conversation = Conversation(emulator, kind, keep_last=50)
    await conversation.talk(1)
    assert max(await conversation.round_trips(39)) <= LIMITS[kind][0]
    listing = await conversation.listing()
    assert 50 <= len(listing.checkpoints) < len(listing.entries) <= 400
    history = await conversation.history(limit=50)
    assert [len(each.values["log"]) for each in history[::5]] == list(range(160, 120, -4))


async def test_compress_bounds_what_turn_110_sends(emulator):
    conversation = Conversation(emulator, "plain", keep_last=1)
    await conversation.talk(109)
    await conversation.restart(compress=True)
    await conversation.round_trips()
    assert conversation.waves.sent_bytes <= 850_000
    await conversation.restart(compress=False)
    await conversation.round_trips()
    assert conversation.waves.sent_bytes > 1_400_000


async def test_checkpoints_that_all_tie_and_so_land_in_any_page_cost_no_more(emulator):
    conversation = Conversation(emulator, "delta")
    conversation.seconds_between_turns = 0
    counts = await conversation.round_trips(70)
    assert max(counts) <= max(counts[1:5]) + 1  # those fit one page
    await conversation.restart()
    assert await conversation.round_trips() <= [LIMITS["delta"][1] + 1]


async def test_two_replicas_that_take_turns_stay_flat(emulator):
    conversation = Conversation(emulator, "deep")
    replicas = [conversation.saver, conversation.new_saver()]
    counts = [await conversation.waves.count(conversation.turn(replicas[turn % 2])) for turn in range(45)]
    assert max(counts) <= LIMITS["deep"][1]


@pytest.mark.foundry(profile=Profile(max_page_size=10))
async def test_cursors_follow_the_stores_own_page_size(emulator):
    waves = Waves(emulator)
    series = Series(waves.saver(), {"configurable": {"thread_id": "t"}})
    await series.put_each(range(100))
    assert await waves.count(series.latest()) > 10
    for step in range(100, 130):
        emulator.clock.advance(1)
        await waves.count(series.put(step))
        await series.saver._arun(lambda threads: threads.named("t").wait_for_jobs())
        assert await waves.count(series.latest()) == 2


async def test_a_listing_leaves_next_to_nothing_behind_for_its_call_id(emulator):
    conversation = Conversation(emulator, "deep")
    await conversation.talk(12)
    graph = chat.agent(conversation.saver, "deep")

    async def held_after(call_ids):
        for call_id in call_ids:
            with acting_as(call_id=call_id):
                assert len([each async for each in graph.aget_state_history(conversation.config)]) == 60
        return held_by_saver(emulator)

    tracemalloc.start()
    try:
        first = await held_after("a")
        assert await held_after("bcd") - first < 3 * 3000
    finally:
        tracemalloc.stop()


def held_by_saver(emulator):
    emulator.journal.clear()
    gc.collect()
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/foundry_saver/*")])
    return sum(each.size for each in ours.statistics("filename"))


async def test_memory_stops_growing_with_the_threads_in_use(emulator, monkeypatch):
    monkeypatch.setattr(memory, "MAX_BYTES", 256 << 10)
    monkeypatch.setattr("foundry_saver.client.connection.CURSORS_BYTES", 16 << 10)
    saver = Waves(emulator).saver(keep_last=2)

    async def held_after(threads):
        for number in threads:
            series = Series(saver, {"configurable": {"thread_id": number}})
            await series.latest()
            await series.put(0)
            await series.write(0, "task", [("a", "x" * 1000)])
        await series.latest()
        return held_by_saver(emulator)

    tracemalloc.start()
    try:
        before, after = await held_after(range(60)), await held_after(range(60, 240))
    finally:
        tracemalloc.stop()
    assert after < 1.3 * before


def fan_out(saver, count, node):
    builder = StateGraph(Plain).add_node("work", node)
    return builder.add_conditional_edges(START, lambda _: [Send("work", {"log": []})] * count).compile(saver)


async def test_the_state_of_150_paused_subgraphs_takes_a_round_trip_for_each(emulator):
    waves, form = Waves(emulator), line(None, Plain, {"ask": asks("Approve?")})
    await fan_out(waves.saver(), 150, form).ainvoke({"log": []}, CONFIG)
    reading = asyncio.ensure_future(fan_out(waves.saver(), 150, form).aget_state(CONFIG, subgraphs=True))
    assert await waves.count(reading) <= 160
    assert [task.state.next for task in reading.result().tasks] == [("ask",)] * 150


async def test_a_fan_out_of_300_reopens_in_ten_round_trips(emulator):
    waves = Waves(emulator)
    await fan_out(waves.saver(), 300, asks("Approve?")).ainvoke({"log": []}, CONFIG)
    reading = asyncio.ensure_future(fan_out(waves.saver(), 300, asks("Approve?")).aget_state(CONFIG))
    assert await waves.count(reading) <= 10
    assert len(reading.result().interrupts) == 300


async def test_a_new_process_deletes_a_short_thread_in_six_round_trips(emulator):
    conversation = Conversation(emulator, "delta")
    await conversation.talk(1)
    saver = conversation.new_saver()
    thread_id = conversation.config["configurable"]["thread_id"]
    assert await conversation.waves.count(saver.adelete_thread(thread_id)) <= 6
    assert await saver.aget_tuple(conversation.config) is None


async def test_the_newest_of_all_threads_take_a_request_for_each_thread(emulator):
    waves = Waves(emulator)
    saver = waves.saver()
    for number in range(200):
        await Series(saver, {"configurable": {"thread_id": number}}).put(number)

    async def newest():
        assert [found.metadata["step"] async for found in waves.saver().alist(None, limit=3)] == [
            199,
            198,
            197,
        ]

    assert await waves.count(newest()) <= 10
    assert waves.requests <= 200 + 10

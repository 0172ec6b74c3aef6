"""Failures in the middle of a run or of a task's writes, beyond the scenarios."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from foundry_saver import DamagedThreadError, FoundryCheckpointSaver, SaverError, StoreUnavailableError
from foundry_saver.client import api
from foundry_saver.format.tasks import NULL_TASK_ID
from foundry_saver.testing.checks.graphs import (
    Plain,
    asks,
    chat,
    delta_state,
    fan,
    line,
    log_of,
    says,
    transcript,
)
from foundry_saver.testing.checks.scenarios.outages import cut_short
from foundry_saver.testing.checks.series import Series
from tests.differential.savers import Forwarding

STEPS = {name: says(name) for name in "abc"}


@pytest.mark.parametrize("durability", ["sync", "async"])
async def test_a_delta_thread_finishes_right_after_an_outage_at_any_write(harness, durability):
    async for config, when in cut_short(harness, lambda saver: line(saver, delta_state(), STEPS), durability):
        graph = line(saver := harness.saver(), delta_state(), STEPS)
        await graph.ainvoke(None if await saver.aget_tuple(config) else {"log": ["in"]}, config)
        assert await log_of(graph, config) == ["in", "a", "b", "c"], when


@pytest.mark.parametrize("state", [Plain, delta_state()], ids=["plain", "delta"])
async def test_under_exit_durability_no_task_is_partly_visible(harness, state):
    sent, shown = {}, defaultdict(list)

    class Recording(FoundryCheckpointSaver):
        async def aput_writes(self, config, writes, task_id, task_path=""):
            sent[config["configurable"]["checkpoint_id"], task_id] = [channel for channel, _ in writes]
            await super().aput_writes(config, writes, task_id, task_path)

    def build(saver):
        builder = (
            StateGraph(state).add_sequence([("a", says("a")), ("b", says("b"))]).add_node("ask", asks("go?"))
        )
        return builder.add_edge(START, "a").add_edge(START, "ask").compile(saver)

    harness.saver_type = Recording
    async for config, _ in cut_short(harness, build, "exit"):
        async for found in harness.saver().alist(config):
            for task_id, channel, _ in found.pending_writes:
                shown[found.checkpoint["id"], task_id].append(channel)
    assert shown.items() < sent.items()


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("lost", [{"kind": "write", "channel": "log"}, {"kind": "checkpoint", "step": "1"}])
async def test_one_lost_write_leaves_no_gap_in_a_delta_channel(harness, emulator, lost, durability):
    config, graph = harness.thread(), line(harness.saver(), delta_state(), STEPS)
    fault = emulator.fault("status", status=400, operation="write", tags=lost, first=1)
    with fault, pytest.raises(Exception, match=r"refused|not stored"):
        await graph.ainvoke({"log": ["in"]}, config, durability=durability)
    await graph.ainvoke(None if await graph.checkpointer.aget_tuple(config) else {"log": ["in"]}, config)
    assert await log_of(line(harness.saver(), delta_state(), STEPS), config) == ["in", "a", "b", "c"]


async def test_a_second_resume_with_an_update_keeps_the_first(harness):
    config, nodes = harness.thread(), {"ask": asks("1?", "2?")}
    await line(harness.saver(), Plain, nodes).ainvoke({"log": []}, config)
    for answer in "ab":
        command = Command(resume=answer, update={"log": [answer.upper()]})
        result = await line(harness.saver(), Plain, nodes).ainvoke(command, config)
    assert result["log"] == ["A", "B", "a", "b"]


async def test_an_addition_to_the_null_task_is_all_or_nothing(series, emulator):
    await series.put(0)
    await series.write(0, NULL_TASK_ID, [("a", 1)])
    with emulator.fault("outage", nth=3), pytest.raises(StoreUnavailableError):
        await series.write(0, NULL_TASK_ID, [("a", 1), ("b", 2), ("c", 3), ("d", 4)])
    assert await series.written(0) == [1]
    await series.write(0, NULL_TASK_ID, [("a", 1), ("b", 5)])
    assert await series.written(0) == [1, 5]
    await series.write(0, NULL_TASK_ID, [("a", 1), ("b", 5), ("c", 6), ("d", 7)])
    assert await series.written(0) == [1, 5, 6, 7]


async def test_a_failed_task_never_looks_successful(series, emulator):
    await series.put(0)
    with emulator.fault("status", status=400, key="*/-1"), pytest.raises(Exception, match="refused"):
        await series.write(0, "task", [("a", 1), ("__error__", "boom")])
    assert await series.written(0) == []


@pytest.mark.parametrize("order", [1, -1])
async def test_the_first_set_wins_even_when_the_two_share_no_index(series, order):
    await series.put(0)
    attempts = [[("a", "plain")], [("__resume__", "answer"), ("a", "resumed")]][::order]
    for writes in attempts:
        await series.write(0, "task", writes)
    assert await series.written(0) == ["answer", attempts[0][-1][1]]


@pytest.mark.parametrize("rival_size", [1, 2, 3])
@pytest.mark.parametrize("rival_stops_at", range(1, 8))
async def test_a_rival_that_crashes_cannot_undo_an_acknowledged_task(
    harness, series, emulator, rival_size, rival_stops_at
):
    await series.put(0)
    with emulator.fault("hold", key="*/task/1", first=1) as slow:
        first = asyncio.create_task(series.write(0, "task", [("a", "first"), ("b", "first")]))
        await asyncio.to_thread(slow.wait)
        with emulator.fault("outage", nth=rival_stops_at, required=False), suppress(StoreUnavailableError):
            await series.through(harness.saver()).write(0, "task", [("a", "rival")] * rival_size)
    await first
    assert await series.through(harness.saver()).written(0) in (["first"] * 2, ["rival"] * rival_size)


async def test_a_wide_rerun_gets_through_although_every_reply_is_lost_once(harness, series, emulator):
    await series.put(0)
    with emulator.fault("outage", nth=20), pytest.raises(StoreUnavailableError):
        await series.write(0, "task", [("log", "old")] * 40)
    emulator.fault("lose_reply", probability=0.4)
    series = series.through(harness.saver())  # the first would take these failures for the same outage
    await series.write(0, "task", [("log", index) for index in range(30)])
    assert await series.written(0) == list(range(30))
    assert len(await harness.listed(series.thread)) == 31


async def test_a_delta_channel_that_lost_a_write_is_whole(harness):
    config = harness.thread()
    await chat(harness.saver()).ainvoke({"log": [0]}, config)
    await harness.delete_item(
        config, next(e.key for e in await harness.listed(config) if e.tags.get("channel") == "log")
    )
    assert await log_of(chat(harness.saver()), config) == transcript(1)
    assert await log_of(chat(Forwarding(harness.saver())), config) == transcript(1)


async def test_a_delta_channel_is_whole_although_its_writes_are_not_listed_yet(harness, emulator):
    config = harness.thread()
    with emulator.fault("lag", seconds=1, tags={"kind": "write"}):
        await chat(harness.saver()).ainvoke({"log": [0]}, config)
    assert await log_of(chat(harness.saver()), config) == transcript(1)


async def test_a_checkpoint_that_vanishes_before_its_history_is_read_is_whole_or_raises(harness):
    config, saver = harness.thread(), harness.saver()
    await chat(saver).ainvoke({"log": [0]}, config)
    head = await saver.aget_tuple(config)
    await harness.delete_store(config)
    history = await saver.aget_delta_channel_history(config=head.config, channels=["log"])
    assert [value for _, _, value in history["log"]["writes"]] == [[0], ["ok"]]
    with pytest.raises(DamagedThreadError):
        await saver.aget_delta_channel_history(config=head.config, channels=["log"])


async def test_a_write_that_vanishes_takes_its_whole_task_with_it(harness, series, emulator):
    await series.put(0)
    await series.write(0, "one", [("a", 1), ("b", 2)])
    await series.write(0, "two", [("a", 3)])
    emulator.fault("vanish", key="*/one/1")
    assert await series.through(harness.saver()).written(0) == [3]


async def test_a_resumed_step_carries_a_write_from_before_the_pause(harness):
    config, nodes = harness.thread(), {"a": says("a"), "b": asks("go?")}
    for given in ({"log": []}, Command(resume="b")):
        await fan(harness.saver(), delta_state(), nodes).ainvoke(given, config)
    writes = [entry for entry in await harness.listed(config) if entry.tags.get("channel") == "log"]
    await harness.delete_item(config, max(writes, key=lambda entry: entry.checkpoint_id).key)
    assert await log_of(fan(harness.saver(), delta_state(), nodes), config) == ["a", "b"]


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_polling_a_run_that_has_lost_a_write_lets_no_gap_through(harness, emulator, durability):
    config, faults, has_failed = harness.thread(), [], threading.Event()

    class Watched(FoundryCheckpointSaver):
        def put_writes(self, *arguments):
            try:
                super().put_writes(*arguments)
            except StoreUnavailableError:
                has_failed.set()
                raise

    def a(state):
        while not any(entry.tags.get("step") == "0" for entry in emulator.journal):
            graph.get_state(config)  # until this step's checkpoint, and the input's writes, are stored
        faults.append(emulator.fault("status", status=503, operation="write", tags={"channel": "log"}))
        return {"log": ["a"]}

    def b(state):
        assert has_failed.wait(30)
        faults[0].disarm()
        graph.get_state(config)
        return {"log": ["b"]}

    harness.saver_type = Watched
    graph = fan(harness.saver(), delta_state(), {"a": a, "b": b})
    with pytest.raises(SaverError):
        graph.invoke({"log": ["in"]}, config, durability=durability)
    resumed = fan(harness.saver(), delta_state(), {"a": says("a"), "b": says("b")})
    assert resumed.invoke(None, config) == {"log": ["in", "a", "b"]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_a_failed_run_does_not_hinder_the_next_in_the_same_process(harness, emulator, durability):
    config, graph = harness.thread(), chat(harness.saver())
    await graph.ainvoke({"log": [0]}, config, durability=durability)
    with emulator.fault("outage", tags={"channel": "log"}), pytest.raises(SaverError):
        await graph.ainvoke({"log": ["lost"]}, config, durability=durability)
    await graph.ainvoke({"log": [1]}, config, durability=durability)
    assert await log_of(graph, config) == transcript(2)


async def test_a_listing_that_fails_leaves_no_pages_for_the_collector(new_saver, emulator, monkeypatch):
    # The collector would close them on the saver's loop, and warn if that loop was just closing.
    series, begun, pages = Series(new_saver(), {"configurable": {"thread_id": "t"}}), [], api.pages
    await series.put(0)
    with emulator.fault("status", status=403, operation="delete_item"), pytest.raises(SaverError):
        await series.saver.adelete_thread("t")
    monkeypatch.setattr(api, "pages", lambda *given: begun.append(pages(*given)) or begun[-1])
    with pytest.raises(DamagedThreadError, match="delete again"):
        await series.latest()
    assert begun
    assert [each.ag_frame for each in begun] == [None] * len(begun)

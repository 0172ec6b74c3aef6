"""Renewal, pruning and copying, beyond the scenarios."""

import asyncio
import random

import pytest
from langgraph.types import Command

from foundry_saver import ConfigurationError, DamagedThreadError, StoreUnavailableError
from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, line, log_of, says, transcript
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS as TTL
from foundry_saver.testing.checks.harness import thread_id
from foundry_saver.testing.checks.series import Series
from tests.saver.waves import in_run

NOISE = random.Random(0).randbytes(900_000)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("warm", [True, False])
async def test_any_rhythm_within_90_percent_of_the_ttl_keeps_a_thread_whole(
    harness, emulator, durability, warm
):
    config, saver, gaps = (
        harness.thread(),
        harness.saver(),
        [0.07, 0.9, 0.03, 0.04, 0.9, 0.9, 0.09, 0.5, 0.5, 0.9],
    )
    for turn, gap in enumerate(gaps):
        await chat(saver if warm else harness.saver()).ainvoke({"log": [turn]}, config, durability=durability)
        emulator.clock.advance(gap * TTL)
    assert await log_of(chat(harness.saver()), config) == transcript(len(gaps))


async def test_parts_and_a_subgraphs_lasting_state_are_renewed(harness, emulator):
    config = harness.thread()
    memory = line(True, Plain, {"note": says("noted")})

    async def consult(state):
        return {"log": [len((await memory.ainvoke({"log": [NOISE]}))["log"])]}

    def build():
        return line(harness.saver(), Plain, {"memory": consult, "ask": asks("1?", "2?")})

    for given in ({"log": []}, Command(resume="a"), Command(resume="b"), {"log": []}):
        result = await build().ainvoke(given, config)
        emulator.clock.advance(0.9 * TTL)
    assert result["log"] == [2, "a", "b", 4]


async def test_what_the_head_does_not_need_still_expires(harness, emulator):
    config = harness.thread()
    for turn in range(4):
        await line(harness.saver(), Plain, {"sub": line(None, Plain, {"a": says("a")})}).ainvoke(
            {"log": [turn]}, config
        )
        emulator.clock.advance(0.6 * TTL)
    assert len({entry.ns for entry in await harness.listed(config)}) == 2


@pytest.mark.parametrize("warm", [True, False])
async def test_a_fork_from_an_old_checkpoint_renews_its_own_ancestors(harness, emulator, warm):
    config, graph = harness.thread(), chat(harness.saver(), snapshot_frequency=4)
    await graph.ainvoke({"log": [0]}, config)
    early = (await graph.aget_state(config)).config
    await graph.ainvoke({"log": [1]}, config)  # a snapshot, so the next turn renews nothing of the first
    emulator.clock.advance(0.5 * TTL)
    await graph.ainvoke({"log": [2]}, config)
    await chat(graph.checkpointer if warm else harness.saver()).ainvoke({"log": ["fork"]}, early)
    emulator.clock.advance(0.9 * TTL)
    assert await log_of(chat(harness.saver()), config) == [0, "ok", "fork", "ok"]


async def test_renewal_brings_back_nothing_that_was_deleted_meanwhile(harness, series, emulator):
    await series.put(0)
    await series.write(0, "old", [("a", 1)])
    emulator.clock.advance(0.5 * TTL)
    with emulator.fault("hold", operation="put_item", key="*/old/0") as hold:
        renewing = asyncio.create_task(series.write(0, "new", [("a", 2)]))
        await asyncio.to_thread(hold.wait)
        await harness.saver().adelete_thread(thread_id(series.thread))
    await renewing
    assert await harness.listed(series.thread) == []


async def test_renewal_follows_the_stores_ttl_and_not_the_savers(harness, emulator):
    config = harness.thread()
    for turn, ttl in enumerate([TTL, -1, 100 * TTL]):
        await chat(harness.saver(item_ttl_seconds=ttl)).ainvoke({"log": [turn]}, config)
        emulator.clock.advance(0.9 * TTL)
    assert await log_of(chat(harness.saver()), config) == transcript(3)


async def test_a_delta_channel_first_written_after_a_prune_is_whole(harness):
    config, quiet = (
        harness.thread(),
        line(saver := harness.saver(), delta_state(), {"reply": lambda state: None}),
    )
    await quiet.ainvoke({}, config)
    await saver.aprune([thread_id(config)])
    assert len(await harness.listed(config, "checkpoint")) == 1
    await chat(saver).ainvoke({"log": [0]}, config)
    assert await log_of(chat(harness.saver()), config) == transcript(1)


async def test_prune_removes_the_parts_of_a_replaced_checkpoint(harness, series):
    await series.put(0, {"noise": NOISE})
    await series.put(0, {"noise": NOISE[::-1]})
    await series.saver.aprune([thread_id(series.thread)])
    assert len(await harness.listed(series.thread, "part")) == 2
    assert (await series.get()).checkpoint["channel_values"] == {"noise": NOISE[::-1]}


async def test_prune_spares_a_step_in_progress(harness, series, emulator):
    await series.put_each(range(2))
    await series.write(2, "task", [("a", 1)])
    with emulator.fault("hold", tags={"kind": "checkpoint", "step": "2"}) as hold:
        storing = asyncio.create_task(series.put(2, {"noise": NOISE}))
        await asyncio.to_thread(hold.wait)
        await harness.saver().aprune([thread_id(series.thread)])
    await storing
    assert (await series.history(), await series.written(2)) == ([2, 1], [1])


async def test_a_reader_whose_head_is_pruned_gets_the_newer_one(harness, series, emulator):
    await series.put_each(range(2))
    with emulator.fault("hold", operation="get_item", first=1) as hold:
        reading = asyncio.create_task(series.through(harness.saver()).latest())
        await asyncio.to_thread(hold.wait)
        await series.put(2)
        await series.saver.aprune([thread_id(series.thread)])
    assert await reading == 2


async def test_a_shared_thread_is_deleted_in_one_request(harness, emulator):
    await (series := Series(harness.saver(user_isolation=False), harness.thread())).put_each(range(3))
    emulator.journal.clear()
    await series.saver.adelete_thread(thread_id(series.thread))
    assert [entry.operation for entry in emulator.journal] == ["get_store", "delete_store"]


async def test_a_store_made_again_with_isolation_is_not_deleted_whole(harness):
    await (shared := Series(harness.saver(user_isolation=False), harness.thread())).put(0)
    await harness.delete_store(shared.thread)
    await (isolated := shared.through(harness.saver())).put(1)
    with pytest.raises(ValueError, match="user_isolation"):
        await shared.saver.adelete_thread(thread_id(shared.thread))
    assert await isolated.latest() == 1


async def test_a_copy_does_not_revive_a_half_deleted_target(harness, series, emulator):
    await series.put(0)
    await (target := Series(series.saver, harness.thread())).put_each(range(3))
    with emulator.fault("outage", nth=3), pytest.raises(StoreUnavailableError):
        await series.saver.adelete_thread(thread_id(target.thread))
    with pytest.raises(DamagedThreadError, match="delete again"):
        await series.saver.acopy_thread(thread_id(series.thread), thread_id(target.thread))


async def test_a_copy_to_a_hashed_name_keeps_large_values_and_tells_its_own_id(harness, series):
    await series.put(0, {"noise": NOISE})
    long, short = harness.thread("x" * 200), harness.thread()
    for source, target in ((series.thread, long), (long, short)):
        await series.saver.acopy_thread(thread_id(source), thread_id(target))
        found = await series.saver.aget_tuple(target)
        assert (thread_id(found.config), found.checkpoint["channel_values"]) == (
            thread_id(target),
            {"noise": NOISE},
        )


@pytest.mark.parametrize("prefix", ["app", "p" * 100])
async def test_listing_all_threads_keeps_to_its_own_prefix(harness, prefix):
    own, nested = (harness.saver(store_name_prefix=each) for each in (prefix, f"{prefix}/test"))
    await Series(own, long := harness.thread("x" * 200)).put(0)
    await Series(nested, harness.thread()).put(0)
    assert [thread_id(each.config) async for each in own.alist(None)] == [thread_id(long)]


async def test_a_subgraph_paused_on_a_pinned_branch_is_renewed(harness, emulator):
    config, charges = harness.thread(), []
    inner = line(None, Plain, {"charge": lambda state: charges.append(1), "ask": asks("1?", "2?")})
    graph = line(harness.saver(), Plain, {"sub": inner})
    await graph.ainvoke({"log": []}, config)
    pinned = (await graph.aget_state(config)).config
    emulator.clock.advance(5)
    await graph.aupdate_state(pinned, {"log": ["another branch"]}, as_node="sub")
    for answer in "ab":
        emulator.clock.advance(0.7 * TTL)
        result = await line(harness.saver(), Plain, {"sub": inner}).ainvoke(Command(resume=answer), pinned)
    assert (result["log"], charges) == (["a", "b"], [1])


async def test_the_checkpoint_a_run_began_at_is_renewed_when_a_subgraph_writes_first(
    harness, series, emulator
):
    await series.put_each(range(2))
    emulator.clock.advance(0.7 * TTL)
    series = series.through(harness.saver())
    await series.saver.aget_tuple(in_run(series.config(0)))
    await series.within("child").put(5)
    emulator.clock.advance(0.7 * TTL)
    assert await series.history() == [1, 0]


@pytest.mark.parametrize("nth", range(1, 7))
async def test_an_interrupted_deletion_of_runs_can_be_finished(harness, series, emulator, nth):
    await series.put(0, run_id="kept")
    await series.put(1, {"noise": NOISE}, run_id="unwanted")
    await series.write(1, "task", [("a", 1)])
    with emulator.fault("outage", nth=nth), pytest.raises(StoreUnavailableError):
        await series.saver.adelete_for_runs(["unwanted"])
    await series.saver.adelete_for_runs(["unwanted"])
    assert [entry.checkpoint_id for entry in await harness.listed(series.thread)] == [series.id(0)]


async def test_a_half_deleted_thread_does_not_stop_a_listing_of_all(harness, series, emulator, caplog):
    await series.put(0)
    await (other := Series(series.saver, harness.thread("-other"))).put_each(range(2))
    with emulator.fault("outage", nth=3), pytest.raises(StoreUnavailableError):
        await series.saver.adelete_thread(thread_id(other.thread))
    assert [each.config async for each in series.saver.alist(None)] == [series.config(0)]
    assert thread_id(other.thread) in caplog.text


async def test_a_renewal_that_misses_one_head_is_done_again(harness, series, emulator):
    """Found by the simulation's seed 4299."""
    child = series.within("child")
    await child.put(0)
    await series.put(1)
    emulator.clock.advance(0.85 * TTL)
    with (
        emulator.fault("status", status=503, operation="put_item", key="child/*"),
        pytest.raises(StoreUnavailableError),
    ):
        await series.put(2)
    series = series.through(harness.saver())
    await series.get()
    await series.put(3)
    emulator.clock.advance(0.85 * TTL)
    assert await child.latest() == 0


async def test_a_damaged_checkpoint_does_not_stop_the_renewal_of_the_others(harness, emulator):
    config = harness.thread()
    await chat(harness.saver()).ainvoke({"log": [0]}, config)
    await (memory := Series(harness.saver(), config, "memory")).put(0)
    await memory.put(1, {"noise": NOISE})
    await harness.delete_item(config, (await harness.listed(config, "part"))[0].key)
    emulator.clock.advance(0.5 * TTL)
    await chat(harness.saver()).ainvoke({"log": [1]}, config)
    emulator.clock.advance(0.9 * TTL)
    assert await log_of(chat(harness.saver()), config) == transcript(2)
    assert [entry.ns for entry in await harness.listed(config, "checkpoint")].count("memory") == 1


@pytest.mark.parametrize("form", ["config", "fields", "id"])
async def test_before_is_honoured_in_each_form_that_the_sdk_allows(series, form):
    await series.put_each(range(3))
    before = {"config": series.config(2), "fields": series.config(2)["configurable"], "id": series.id(2)}[
        form
    ]
    assert [found.metadata["step"] async for found in series.saver.alist(series.config(), before=before)] == [
        1,
        0,
    ]
    with pytest.raises(ConfigurationError, match="before must name"):
        series.saver.alist(series.config(), before=series.config())

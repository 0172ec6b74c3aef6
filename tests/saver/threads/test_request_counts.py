"""Round trips are most of a user's wait, so their number is pinned."""

import pytest
from langgraph.types import Command

from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, line, log_of, says
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS


@pytest.fixture
def requests(emulator):
    async def count(work):
        emulator.journal.clear()
        await work
        return len(emulator.journal)

    return count


def steps(saver, count, state=Plain):
    return line(saver, state, {f"node-{number}": says("x") for number in range(count)})


async def drain(iterator):
    return [each async for each in iterator]


async def test_a_run_of_ten_nodes(harness, requests):
    assert (
        await requests(steps(harness.saver(), 10).ainvoke({"log": []}, harness.thread(), durability="sync"))
        == 38
    )


async def test_history_of_50_checkpoints_is_lazy(harness, requests):
    await steps(harness.saver(), 48).ainvoke({"log": []}, config := harness.thread())
    assert await requests(drain(harness.saver().alist(config))) == 2 + (4 + 2) + 50 + 49
    assert await requests(anext(harness.saver().alist(config))) == 2 + 4 * 2 + 3


async def test_reopening_a_delta_channel_50_steps_deep(harness, requests):
    async with harness.saver() as saver:
        await steps(saver, 49, delta_state()).ainvoke({"log": []}, config := harness.thread())
    assert await requests(log_of(steps(harness.saver(), 49, delta_state()), config)) <= 6


async def test_a_checkpoint_with_30_writes(harness, series, requests):
    await series.put(0)
    await series.write(0, "task", [("log", index) for index in range(30)])
    assert await requests(series.through(harness.saver()).get()) == 5 + 30


@pytest.mark.parametrize(("value", "fetched"), [(None, 1), ("not None", 3)])
async def test_a_branch_is_fetched_only_if_it_differs_from_the_guess(
    harness, series, requests, value, fetched
):
    writes = [("branch:to:a", value), ("log", 1), ("branch:to:b", value)]
    await series.put(0)
    await series.write(0, "task", writes, "path")
    assert await requests(series.through(harness.saver()).get()) == 5 + fetched
    found = await series.through(harness.saver()).get()
    assert found.pending_writes == [("task", *write) for write in writes]


async def test_latest_costs_a_request_for_each_hundred_checkpoints(harness, series, requests):
    await series.put_each(range(300))
    assert await requests(series.latest()) == 3 + 3


async def test_a_warm_chat_costs_the_same_each_turn(harness, requests):
    graph, config = chat(harness.saver()), harness.thread()
    counts = [await requests(graph.ainvoke({"log": [turn]}, config, durability="sync")) for turn in range(12)]
    assert min(counts[1:]) == 9
    assert max(counts[1:]) <= 13 <= 1.5 * counts[0]


async def test_a_new_process_does_not_renew_what_the_last_one_just_did(harness, emulator, requests):
    config, counts = harness.thread(), []
    for gap in (0, 0, 0.5, 0):
        emulator.clock.advance(gap * SHORT_TTL_SECONDS)
        counts.append(
            await requests(steps(harness.saver(), 1).ainvoke({"log": []}, config, durability="sync"))
        )
    assert counts[1] == counts[3] < counts[2]


async def test_a_renewal_that_no_checkpoint_follows_is_not_repeated(harness, emulator, requests):
    def resume(given):
        graph = line(harness.saver(), Plain, {"ask": asks("1?", "2?", "3?", "4?", "5?")})
        return requests(graph.ainvoke(given, config, durability="sync"))

    config = harness.thread()
    for given in ({"log": []}, Command(resume="a")):
        await resume(given)
    usual = await resume(Command(resume="b"))
    emulator.clock.advance(0.5 * SHORT_TTL_SECONDS)
    assert await resume(Command(resume="c")) > await resume(Command(resume="d")) == usual

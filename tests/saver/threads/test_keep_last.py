"""`keep_last` prunes beside the turn, and keeps all that the thread still needs."""

import pytest
from langgraph.types import Command

from foundry_saver import ConfigurationError, FoundryCheckpointSaver, acting_as
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line, says, transcript
from foundry_saver.testing.checks.series import Series
from tests.saver.threads.test_pins import agent, failed_turn, fails, turn
from tests.saver.waves import Conversation

STATES = pytest.mark.parametrize("state", [Plain, delta_state()], ids=["plain", "delta"])


def kept(emulator, count):
    return Conversation(emulator, "plain", keep_last=count)


@pytest.mark.parametrize(
    "setting",
    [*({"keep_last": value} for value in (0, -1, 2.0, "3", True)), {"compress": "yes"}, {"compress": None}],
)
def test_a_wrong_setting_is_refused(setting):
    with pytest.raises(ConfigurationError, match=next(iter(setting))):
        FoundryCheckpointSaver(**setting)


async def test_each_namespace_keeps_its_newest_by_id(emulator):
    thread = kept(emulator, 3)
    series = Series(thread.saver, thread.config)
    await series.within("child").put_each(range(10, 16))
    for step in (5, 6, 7, 0, 1, 2, 3):
        emulator.clock.advance(1)
        await series.put(step)
    await thread.settle()
    assert await series.history() == [7, 6, 5]
    assert await series.within("child").history() == [15, 14, 13, 10]  # 10 shows that it had no state at 7.


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@STATES
async def test_keeping_one_loses_nothing(emulator, state, durability):
    thread = kept(emulator, 1)
    for number in range(14):
        result = await agent(thread.saver, state).ainvoke(
            {"log": [number]}, thread.config, durability=durability
        )
        assert result["log"] == transcript(number + 1)
        if number % 4 == 3:
            await thread.restart()
    assert len((await thread.listing()).checkpoints) <= (1 if state is Plain else 17)


@STATES
async def test_a_hosts_pin_outlasts_failed_turns(emulator, state):
    thread = kept(emulator, 1)
    pin = await turn(agent(thread.saver, state), {"log": [0]}, thread.config)
    long_and_failing = line(
        thread.saver, state, {**{str(step): says("lost") for step in range(20)}, "x": fails}
    )
    for _ in range(2):
        await failed_turn(long_and_failing, {"log": [1]}, pin)
    assert len((await thread.listing()).checkpoints) < (15 if state is Plain else 30)
    assert (await agent(thread.new_saver(), state).ainvoke({"log": [1]}, pin))["log"] == transcript(2)


@STATES
async def test_a_paused_subgraph_is_kept_and_those_that_returned_are_not(emulator, state):
    thread = kept(emulator, 2)
    form = line(None, Plain, {"greet": says("hi"), "ask": asks("1?", "2?")})

    async def fill_in(state):
        return {"log": (await form.ainvoke({"log": []}))["log"]}

    for number in range(1, 7):
        for given in ({"log": []}, Command(resume="a"), Command(resume="b")):
            await thread.restart()
            result = await line(thread.saver, state, {"form": fill_in}).ainvoke(given, thread.config)
        assert result["log"] == ["hi", "a", "b"] * number
    # A pause that stays as the ancestor of a delta channel can be answered again, so its call stays too.
    listing = await thread.listing()
    pauses = {write.checkpoint_id for write in listing.writes if not write.ns and write.slot[1] < 0}
    assert len({entry.ns for entry in listing.entries}) == 1 + len(pauses) <= (2 if state is Plain else 3)


async def test_a_thread_that_only_ever_pauses_is_pruned(emulator):
    thread = kept(emulator, 1)
    graph = line(thread.saver, Plain, {str(number): asks("?") for number in range(8)})
    for given in [{"log": []}, *[Command(resume="a")] * 6]:
        await graph.ainvoke(given, thread.config, durability="sync")
    assert len((await thread.listing()).checkpoints) <= 2


async def test_a_failure_to_prune_fails_no_turn_and_is_made_good(emulator, caplog):
    thread = kept(emulator, 3)
    with emulator.fault("status", status=403, operation="delete_item"):
        await thread.talk(3)
    assert "background prune failed" in caplog.text
    await thread.talk(1)
    assert len((await thread.listing()).checkpoints) == 3


async def test_each_user_is_pruned_as_themselves(emulator):
    thread = kept(emulator, 1)
    series = Series(thread.saver, thread.config)
    for step in range(4):
        for user in ("alice", "bob"):
            with acting_as(user_id=user):
                await series.put(step)
    await thread.settle()
    for user in ("alice", "bob"):
        with acting_as(user_id=user):
            assert await series.history() == [3]


def test_closing_waits_for_the_prune(emulator):
    config = {"configurable": {"thread_id": "t"}}
    with FoundryCheckpointSaver(transport=emulator.transport(), keep_last=2) as saver:
        agent(saver, Plain).invoke({"log": [0]}, config)
    assert len(list(saver.list(config))) == 2

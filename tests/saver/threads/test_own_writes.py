"""A saver sees what it has itself been given, although the caller did not wait, or the listing lags."""

import asyncio
from contextlib import nullcontext, suppress

import pytest
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from foundry_saver import StoreUnavailableError, acting_as
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, fan, line, log_of, says, transcript
from foundry_saver.threads import traffic

from .graphs import CONFIG, STATES

DURABILITIES = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


@pytest.fixture
def slow_saver(new_saver, emulator):
    """Each request takes 20 ms of real time, so that a run gets ahead of its writes."""
    transport = emulator.transport()
    send = transport.send

    async def slowly(request, **options):
        await asyncio.sleep(0.02)
        return await send(request, **options)

    transport.send = slowly
    return new_saver(transport)


@STATES
@DURABILITIES
async def test_an_answer_is_taken_straight_after_a_stream_was_left_at_its_question(
    slow_saver, state, durability
):
    graph = line(slow_saver, state, {"plan": says("plan"), "ask": asks("Approve?")})
    async for event in graph.astream({"log": []}, CONFIG, durability=durability):
        if "__interrupt__" in event:
            break
    assert await graph.ainvoke(Command(resume="yes"), CONFIG, durability=durability) == {
        "log": ["plan", "yes"]
    }


@STATES
@DURABILITIES
async def test_a_message_after_a_stop_button_keeps_what_came_before(slow_saver, new_saver, state, durability):
    thinking = asyncio.Event()

    async def think(state):
        if "second" not in state["log"]:
            thinking.set()
            await asyncio.Event().wait()

    graph = line(slow_saver, state, {"reply": says("ok"), "think": think})
    stream = asyncio.create_task(graph.ainvoke({"log": ["first"]}, CONFIG, durability=durability))
    await thinking.wait()
    for _ in range(2):  # A server cancels at every await, so the run's own wait for its writes is cut too.
        stream.cancel()
        await asyncio.sleep(0.005)
    await graph.ainvoke({"log": ["second"]}, CONFIG, durability=durability)
    with suppress(asyncio.CancelledError):
        await stream
    assert await log_of(line(new_saver(), state, {"reply": says("ok")}), CONFIG) == [
        "first",
        "ok",
        "second",
        "ok",
    ]


@STATES
def test_a_turn_goes_on_from_one_that_is_not_listed_yet(new_saver, emulator, state):
    graph = line(new_saver(), state, {"reply": says("ok")})
    for turn in range(3):
        emulator.map_user("ada", f"call-{turn}")
        with (
            acting_as(call_id=f"call-{turn}"),
            emulator.fault("lag", seconds=1) if turn == 1 else nullcontext(),
        ):
            graph.invoke({"log": [turn]}, CONFIG)
    emulator.clock.advance(2)
    with acting_as(user_id="ada"):
        assert graph.get_state(CONFIG).values["log"] == transcript(3)


def test_a_pause_that_is_not_listed_yet_is_answered_and_its_sibling_runs_once(new_saver, emulator):
    runs = []
    form = line(None, Plain, {"ask": asks("1?", "2?")})
    nodes = {"form": form, "work": lambda state: runs.append("work") or {"log": ["work"]}}
    graph = fan(new_saver(), Plain, nodes)
    with emulator.fault("lag", seconds=60):
        graph.invoke({"log": []}, CONFIG)
        assert [question.value for question in graph.get_state(CONFIG).interrupts] == ["1?"]
        graph.invoke(Command(resume="a"), CONFIG)
        assert graph.invoke(Command(resume="b"), CONFIG)["log"] == ["a", "b", "work"]
    assert runs == ["work"]


async def test_a_read_does_not_wait_for_a_run_that_goes_on(slow_saver, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_WAIT_SECONDS", 3600)
    polled = asyncio.Event()

    async def work(state):
        await asyncio.sleep(0.01)
        return {"log": ["step"]}

    builder = StateGraph(Plain).add_node(work).add_edge(START, "work")
    graph = builder.add_conditional_edges("work", lambda _: END if polled.is_set() else "work").compile(
        slow_saver
    )
    run = asyncio.create_task(graph.ainvoke({"log": []}, CONFIG | {"recursion_limit": 500}))
    while not (await graph.aget_state(CONFIG)).values.get("log"):
        pass
    assert not run.done()
    polled.set()
    await run


@pytest.mark.parametrize("seconds", [1, 5, 3600])
@pytest.mark.parametrize("operation", ["delete", "copy", "history"])
def test_what_takes_a_whole_thread_waits_until_its_last_turn_is_listed(
    new_saver, emulator, operation, seconds
):
    saver = new_saver()
    graph = line(saver, Plain, {"reply": says("ok")})
    graph.invoke({"log": [0]}, CONFIG)
    with emulator.fault("lag", seconds=seconds):
        graph.invoke({"log": [1]}, CONFIG)

    def log_after():
        if operation == "history":
            return next(graph.get_state_history(CONFIG)).values["log"]
        saver.copy_thread("t", "u") if operation == "copy" else saver.delete_thread("t")
        emulator.clock.advance(seconds)
        return graph.get_state(
            {"configurable": {"thread_id": "u" if operation == "copy" else "t"}}
        ).values.get("log")

    if seconds <= 5:
        assert log_after() == (None if operation == "delete" else transcript(2))
    else:
        with pytest.raises(StoreUnavailableError, match="does not list"):
            log_after()
        assert graph.get_state(CONFIG).values["log"] == transcript(2)


async def test_an_answer_waits_for_the_rest_of_a_first_run_that_is_stored_on_exit(new_saver, monkeypatch):
    saver = new_saver()
    aput_writes = type(saver).aput_writes

    async def late_writes(*arguments):
        await asyncio.sleep(0.05)  # As on a busy machine.
        return await aput_writes(*arguments)

    monkeypatch.setattr(type(saver), "aput_writes", late_writes)
    graph = line(saver, delta_state(), {"plan": says("plan"), "ask": asks("Go?")})
    async for event in graph.astream({"log": ["hi"]}, CONFIG, durability="exit"):
        if "__interrupt__" in event:
            break
    answered = await graph.ainvoke(Command(resume="yes"), CONFIG, durability="exit")
    assert answered["log"] == ["hi", "plan", "yes"]


async def test_a_subgraphs_exit_is_not_taken_for_that_of_its_run(new_saver, monkeypatch):
    monkeypatch.setattr(traffic, "CLOSING_SECONDS", 60)
    saver = new_saver()
    aput, aput_writes = type(saver).aput, type(saver).aput_writes

    def late_at_the_root(method):
        async def call(self, config, *arguments):
            await asyncio.sleep(0 if config["configurable"]["checkpoint_ns"] else 0.1)
            return await method(self, config, *arguments)

        return call

    monkeypatch.setattr(type(saver), "aput", late_at_the_root(aput))
    monkeypatch.setattr(type(saver), "aput_writes", late_at_the_root(aput_writes))
    graph = line(saver, Plain, {"form": line(None, Plain, {"ask": asks("Go?")})})
    async for event in graph.astream({"log": []}, CONFIG, durability="exit"):
        if "__interrupt__" in event:
            break
    assert (await graph.ainvoke(Command(resume="yes"), CONFIG))["log"] == ["yes"]

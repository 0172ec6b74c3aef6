"""A host pins each turn to a checkpoint. The turn has that checkpoint's whole state, or stores nothing."""

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from foundry_saver import DamagedThreadError, StoreUnavailableError
from foundry_saver.format import channels, tags
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line, log_of, says, transcript
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS as TTL
from foundry_saver.testing.checks.harness import thread_id
from foundry_saver.tools.inspection.inert import InertSerializer

STATES = pytest.mark.parametrize("state", [Plain, delta_state(3)], ids=["plain", "delta"])


def fails(state):
    raise TimeoutError


def agent(saver, state, reply=None):
    return line(saver, state, {"think": lambda state: None, "reply": reply or says("ok")})


async def turn(graph, given, config, **options):
    """Gives the next pin."""
    await graph.ainvoke(given, config, **options)
    return (await graph.aget_state({"configurable": {"thread_id": thread_id(config)}})).config


async def failed_turn(graph, given, config):
    with pytest.raises(TimeoutError):
        await graph.ainvoke(given, config, durability="sync")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("given", [{"log": [2]}, Command(update={"log": [2]}), None])
async def test_a_run_pinned_to_a_pruned_checkpoint_runs_and_stores_nothing(harness, durability, given):
    config, graph = harness.thread(), agent(saver := harness.saver(), Plain)
    first = await turn(graph, {"log": [0]}, config)
    await turn(graph, {"log": [1]}, first)
    await saver.aprune([thread_id(config)])
    before = await harness.listed(config)
    with pytest.raises(DamagedThreadError, match="without a checkpoint_id"):
        await agent(saver, Plain, fails).ainvoke(given, first, durability=durability)
    assert await harness.listed(config) == before
    assert await saver.aget_tuple(first) is None
    assert (await graph.aget_state(first)).values == {}


async def test_an_update_of_a_pruned_checkpoint_is_refused(harness):
    config, graph = harness.thread(), agent(saver := harness.saver(), Plain)
    first = await turn(graph, {"log": [0]}, config)
    await turn(graph, {"log": [1]}, first)
    await saver.aprune([thread_id(config)])
    with pytest.raises(DamagedThreadError, match="is not in this thread"):
        await graph.aupdate_state(first, {"log": ["edit"]}, as_node="reply")
    assert await log_of(graph, config) == transcript(2)


@STATES
@pytest.mark.parametrize("keep_last", [1, 10])
async def test_keep_last_keeps_a_pin_that_the_host_failed_to_move(harness, state, keep_last):
    config, saver = harness.thread(), harness.saver(keep_last=keep_last)
    graph = line(
        saver, state, {f"think {number}": lambda state: None for number in range(9)} | {"reply": says("ok")}
    )
    pin = await turn(graph, {"log": [0]}, config)
    for _ in range(2):
        await turn(graph, {"log": ["lost"]}, pin)
        await saver.aclose()
    assert (await graph.ainvoke({"log": [1]}, pin))["log"] == transcript(2)


@STATES
async def test_a_hosts_conversation_goes_on_from_a_backup_that_lacks_its_pin(harness, state, caplog):
    config, backup, graph = harness.thread(), harness.thread(), agent(saver := harness.saver(), state)
    pin = await turn(graph, {"log": [0]}, config)
    await saver.acopy_thread(thread_id(config), thread_id(backup))
    pin = await turn(graph, {"log": ["lost"]}, pin)
    await saver.adelete_thread(thread_id(config))
    await saver.acopy_thread(thread_id(backup), thread_id(config))
    pin["configurable"]["response_context"] = object()  # So does the stock Responses host.
    assert (await graph.ainvoke({"log": [1]}, pin))["log"] == transcript(2)
    assert "goes on from the latest" in caplog.text


async def test_a_lost_pin_is_refused_although_no_turn_that_is_left_has_finished(harness):
    config, saver = harness.thread(), harness.saver()
    pin = await turn(agent(saver, Plain), {"log": [0]}, config)
    await failed_turn(agent(saver, Plain, fails), {"log": [1]}, pin)
    await harness.delete_item(config, f"/{pin['configurable']['checkpoint_id']}")
    with pytest.raises(DamagedThreadError, match="is not in this thread"):
        await agent(harness.saver(), Plain).ainvoke({"log": [2]}, pin)


@STATES
async def test_a_thread_that_has_expired_starts_anew_from_its_pin_even_after_a_failure(
    harness, emulator, state
):
    config, saver = harness.thread(), harness.saver()
    pin = await turn(agent(saver, state), {"log": ["old"]}, config)
    emulator.clock.advance(TTL + 1)
    await failed_turn(agent(saver, state, fails), {"log": ["lost"]}, pin)
    await turn(agent(saver, state), {"log": [0]}, pin)
    assert await log_of(agent(harness.saver(), state), config) == transcript(1)
    with pytest.raises(DamagedThreadError):
        await agent(saver, state).ainvoke({"log": [1]}, pin)


@STATES
@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("failures_are_pinned", [True, False])
async def test_prune_keeps_the_pin_after_failed_turns(
    harness, monkeypatch, state, tagged, failures_are_pinned
):
    if not tagged:
        monkeypatch.setattr(tags, "pin", lambda *_, **__: {})
    config, saver = harness.thread(), harness.saver()
    first = pin = await turn(agent(saver, state), {"log": [0]}, config)
    for number in (1, 2, 3):
        pin = await turn(agent(saver, state), {"log": [number]}, pin)
    for _ in range(3):
        await failed_turn(
            agent(saver, state, fails), {"log": ["lost"]}, pin if failures_are_pinned else config
        )
    await harness.saver().aprune([thread_id(config)])
    assert await saver.aget_tuple(first) is None
    assert (await agent(harness.saver(), state).ainvoke({"log": [4]}, pin))["log"] == transcript(5)


@pytest.mark.parametrize("static", [True, False])
async def test_prune_keeps_a_pause_whose_resume_failed(harness, static):
    def graph(last):
        ask = says("yes") if static else asks("go?")
        return line(harness.saver(), Plain, {"ask": ask, "think": lambda state: None, "last": last})

    config, answer = harness.thread(), None if static else Command(resume="yes")
    pin = await turn(graph(fails), {"log": [0]}, config, interrupt_before=["ask"] if static else None)
    await failed_turn(graph(fails), answer, pin)
    await harness.saver().aprune([thread_id(config)])
    assert (await graph(says("ok")).ainvoke(answer, pin))["log"] == [0, "yes", "ok"]


async def test_prune_keeps_the_pin_while_a_pause_may_still_become_a_failure(harness):
    config, saver = harness.thread(), harness.saver()
    pin = await turn(agent(saver, Plain), {"log": [0]}, config)
    paused = await turn(agent(saver, Plain, asks("go?")), {"log": ["lost"]}, pin)
    await saver.aprune([thread_id(config)])
    await saver.aput_writes(paused, [("__error__", TimeoutError())], "a-parallel-task")
    assert (await agent(harness.saver(), Plain).ainvoke({"log": [1]}, pin))["log"] == transcript(2)


async def test_prune_keeps_what_a_lasting_subgraph_held_at_the_pin(harness):
    memory = line(True, Plain, {"note": says("noted")})

    async def consult(state):
        return {"log": [len((await memory.ainvoke({"log": []}))["log"])]}

    def graph(last):
        return line(harness.saver(), Plain, {"memory": consult, "last": last})

    results = []
    for prunes in (False, True):
        pin = await turn(graph(says("ok")), {"log": []}, config := harness.thread())
        await failed_turn(graph(fails), {"log": []}, pin)
        if prunes:
            await harness.saver().aprune([thread_id(config)])
        results.append(await graph(says("ok")).ainvoke({"log": []}, pin))
    assert results[0] == results[1]


@STATES
async def test_a_pinned_run_on_half_a_copy_is_whole_or_refused(harness, emulator, state):
    source, graph = harness.thread(), agent(harness.saver(), state)
    pin = await turn(graph, {"log": [1]}, await turn(graph, {"log": [0]}, source))
    for nth in range(3, 4 + len(await harness.listed(source))):  # after the store and its marker
        target = harness.thread()
        with emulator.fault("outage", nth=nth), pytest.raises(StoreUnavailableError):
            await harness.saver().acopy_thread(thread_id(source), thread_id(target))
        pinned = {"configurable": pin["configurable"] | target["configurable"]}
        try:  # some versions of LangGraph also read the latest, and so always meet the marker
            result = await graph.ainvoke({"log": [2]}, pinned)
        except DamagedThreadError:
            await harness.saver().acopy_thread(thread_id(source), thread_id(target))
            result = await graph.ainvoke({"log": [2]}, pinned)
        assert result["log"] == transcript(3)


@pytest.mark.parametrize("defer", [True, False])
async def test_the_next_nodes_are_langgraphs_with_or_without_their_classes(harness, defer):
    builder = StateGraph(Plain)
    for name in ("a", "b", "b2", "sent"):
        builder.add_node(name, says(name))
    builder.add_node("joined", says("joined"), defer=defer)
    builder.add_edge(START, "a").add_edge(START, "b").add_edge("b", "b2").add_edge(["a", "b2"], "joined")
    builder.add_conditional_edges("joined", lambda state: [Send("sent", state)])
    graph = builder.compile(saver := harness.saver())
    await graph.ainvoke({"log": []}, config := harness.thread())
    async for snapshot in graph.aget_state_history(config):
        checkpoint = await saver.aget(snapshot.config)
        inert = InertSerializer().loads_typed(saver.serde.dumps_typed(checkpoint))
        assert sorted(channels.next_nodes(checkpoint)) == sorted(snapshot.next)
        assert sorted(channels.next_nodes(inert)) == sorted(snapshot.next)

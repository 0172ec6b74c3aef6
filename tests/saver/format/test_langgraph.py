"""LangGraph still has each private name that the saver relies on. A failure names the one that moved."""

import pkgutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from foundry_saver.format import langgraph as ours
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line, says

HOMES = {
    "RUNTIME": "langgraph._internal._constants:CONFIG_KEY_RUNTIME",
    "TASK_ID": "langgraph._internal._constants:CONFIG_KEY_TASK_ID",
    "DURABILITY": "langgraph._internal._constants:CONFIG_KEY_DURABILITY",
    "TASKS": "langgraph.checkpoint.serde.types:TASKS",
    "ERROR_SOURCE_NODE": "langgraph._internal._constants:ERROR_SOURCE_NODE",
    "PULL": "langgraph._internal._constants:PULL",
    "PUSH": "langgraph._internal._constants:PUSH",
    "OVERWRITE": "langgraph._internal._constants:OVERWRITE",
    "EXT_DELTA_SNAPSHOT": "langgraph.checkpoint.serde.jsonplus:EXT_DELTA_SNAPSHOT",
}


@pytest.fixture(scope="module")
def stored():
    builder = StateGraph(delta_state(2)).add_sequence([(name, says(name)) for name in "abc"])
    builder.add_node("d", says("d")).add_edge(START, "a").add_edge(["a", "c"], "d")
    builder.compile(saver := InMemorySaver()).invoke({"log": []}, {"configurable": {"thread_id": "t"}})
    return list(saver.list(None))


@pytest.mark.parametrize("name", HOMES)
def test_a_constant_is_langgraphs(name):
    assert getattr(ours, name) == pkgutil.resolve_name(HOMES[name])


@pytest.mark.parametrize("name", ["BRANCH", "JOIN"])
def test_a_channel_is_named_so(stored, name):
    assert any(
        channel.startswith(getattr(ours, name)) for channel in stored[0].checkpoint["channel_versions"]
    )


def test_delta_counters_name_the_delta_channels(stored):
    assert {channel for each in stored for channel in each.metadata.get(ours.DELTA_COUNTERS, ())} == {"log"}


def test_a_delta_snapshot_is_told_and_made(stored):
    snapshot = next(filter(None, (each.checkpoint["channel_values"].get("log") for each in stored)))
    assert ours.is_delta_snapshot(snapshot)
    assert ours.delta_snapshot(snapshot.value) == snapshot


def test_a_transcript_ref_is_told():
    if not hasattr(InMemorySaver, "get_transcript"):
        pytest.skip("This LangGraph has no TranscriptChannel.")
    kind = pkgutil.resolve_name("langgraph.checkpoint.serde.types:_TranscriptRef")
    assert ours.is_transcript_ref(kind(*[None] * len(kind._fields)))


def test_the_id_of_a_tasks_second_interrupt():
    graph = line(InMemorySaver(), Plain, {"ask": asks("Refund?", "Sure?")})
    config = {"configurable": {"thread_id": "t"}}
    [first] = graph.invoke({"log": []}, config)["__interrupt__"]
    [second] = graph.invoke(Command(resume="yes"), config)["__interrupt__"]
    if first.id == second.id:
        pytest.skip("This LangGraph gives all of a task's interrupts one ID.")
    assert ours.interrupt_id("", "ask", graph.get_state(config).tasks[0].id, 1) == second.id

"""Graphs of kinds that are not drawn, each held against `InMemorySaver` with a restart before every call."""

import pytest
from deepagents import create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, StateUpdate, interrupt

from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line, says
from tests.saver.testing.crashes.test_agents import APPROVAL, Scripted

from .cases import Settings
from .graphs import HAS_DELTA_ORACLE
from .savers import Forwarding, Foundry

CONFIG = {"configurable": {"thread_id": "t"}}
STATE = delta_state(7) if HAS_DELTA_ORACLE else Plain


def breakpoints(saver, durability):
    inner = line(None, STATE, {"draft": says("draft"), "send": says("sent")})
    inner = inner.copy({"interrupt_before_nodes": ["send"]})

    def graph():
        nodes = {"plan": says("plan"), "call": inner, "end": says("end")}
        return line(saver(), STATE, nodes).copy({"interrupt_after_nodes": ["plan"]})

    for turn in range(3):
        yield graph().invoke({"log": [turn]}, CONFIG, durability=durability)
        yield graph().invoke(None, CONFIG, durability=durability)
        paused = graph().get_state(CONFIG, subgraphs=True).tasks[0].state
        graph().update_state(paused.config, {"log": ["edit"]})
        yield graph().invoke(None, CONFIG, durability=durability)
        yield graph().get_state(CONFIG).values


def functional_api(saver, durability):
    calls = []

    @task
    def price(item):
        calls.append(item)
        return f"{item} at call {calls.count(item)}"

    @task
    def approve(prices):
        return interrupt(prices)

    def order(items, *, previous=None):
        prices = [each.result() for each in [price(item) for item in items]]
        return [*(previous or []), *prices, approve(prices).result(), interrupt("Anything else?")]

    for _ in range(3):
        for given in (["tea", "milk"], Command(resume="yes"), Command(resume="no")):
            result = entrypoint(checkpointer=saver())(order).invoke(given, CONFIG, durability=durability)
            yield result["__interrupt__"][0].value if isinstance(result, dict) else result


def bulk_updates(saver, durability):
    def graph():
        return line(saver(), STATE, {"plan": says("plan"), "ask": asks("Go on?"), "end": says("end")})

    for turn in range(3):
        graph().invoke({"log": [turn]}, CONFIG, durability=durability)
        graph().bulk_update_state(CONFIG, [[StateUpdate({"log": [word]}, "plan")] for word in "ab"])
        graph().invoke(None, CONFIG, durability=durability)
        yield graph().invoke(Command(resume="yes"), CONFIG, durability=durability)
        yield graph().get_state(CONFIG).values


def approval_in_a_subagent(saver, durability):
    refunds = []

    def refund(order: int) -> str:
        """Refund an order."""
        refunds.append(order)
        return "Refunded."

    plan = ("write_file", {"file_path": "/plan.md", "content": "Refund it."})
    delegate = ("task", {"description": "order 7", "subagent_type": "general-purpose"})
    model = Scripted(calls={"refund": [plan, delegate], "order 7": [("refund", {"order": 7})]})
    for given in ({"messages": ["refund"]}, APPROVAL, {"messages": ["thanks"]}):
        agent = create_deep_agent(model, [refund], interrupt_on={"refund": True}, checkpointer=saver())
        result = agent.invoke(given, CONFIG, durability=durability)
        yield [each.text for each in result["messages"]], list(result["files"]), list(refunds)


@pytest.mark.parametrize("story", [breakpoints, functional_api, bulk_updates, approval_in_a_subagent])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("wrapped", [False, True], ids=["bare", "wrapped"])
def test_a_story_goes_as_it_does_on_the_oracle(story, durability, wrapped):
    place, savers = Foundry(Settings(keep_last=1, low_thresholds=True)), []

    def restarted():
        place.settle()
        savers.append(place.open(place.saver_class))
        return Forwarding(savers[-1]) if wrapped else savers[-1]

    oracle = InMemorySaver()
    try:
        assert list(story(restarted, durability)) == list(story(lambda: oracle, durability))
    finally:
        place.close(savers)

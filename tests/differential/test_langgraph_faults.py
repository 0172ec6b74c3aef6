"""A fault of LangGraph's own, which the manual describes and the drawn graphs avoid.

LangGraph queues a checkpoint with the very set in which a join collects its sources, and goes on adding to
that set. A saver that is still busy then stores a later state of the join.
"""

import operator
import time
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from foundry_saver import FoundryCheckpointSaver

pytestmark = pytest.mark.parametrize("saver_class", [InMemorySaver, FoundryCheckpointSaver])


class State(TypedDict):
    log: Annotated[list, operator.add]


def nodes_run(saver_class, durability, patience):
    """Pause beside the second source of a join, resume, and return the nodes that ran."""

    class Slow(saver_class):
        def put(self, config, checkpoint, *rest):
            # This waits for the run to overtake it, so that the outcome does not depend on the machine.
            deadline = time.monotonic() + patience
            while checkpoint["channel_values"].get("join:a+b:c") == {"a"} and time.monotonic() < deadline:
                time.sleep(0.001)
            return super().put(config, checkpoint, *rest)

    builder = StateGraph(State).add_node("ask", lambda _: {"log": [interrupt("May I?")]})
    for name in "abc":
        builder.add_node(name, lambda _, name=name: {"log": [name]})
    builder.add_edge(START, "a").add_edge("a", "b").add_edge("a", "ask").add_edge(["a", "b"], "c")
    thread = {"configurable": {"thread_id": "t"}}
    with Slow() as saver:
        graph = builder.compile(saver)
        graph.invoke({"log": []}, thread, durability=durability)
        return graph.invoke(Command(resume="yes"), thread, durability="sync")["log"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_slow_saver_loses_a_join(saver_class, durability):
    mended = "LangGraph has mended this. Say so in the manual, and let cases.py draw such joins."
    assert nodes_run(saver_class, durability, patience=10) == ["a", "yes", "b"], mended


def test_with_sync_durability_the_join_holds(saver_class):
    assert nodes_run(saver_class, "sync", patience=0.05) == ["a", "yes", "b", "c"]

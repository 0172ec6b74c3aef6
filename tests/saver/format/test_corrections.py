"""The saver's corrections of LangGraph still apply, and are still needed.

LangGraph queues a checkpoint with the very containers that the run goes on to change. A saver that is still
busy then stores a later state. Each graph here pauses with such a checkpoint, and is resumed from it.
"""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import Topic
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import _loop
from langgraph.types import Command, interrupt

from foundry_saver import FoundryCheckpointSaver

THREAD = {"configurable": {"thread_id": "t"}}


def extend_in_place(log, batches):
    log += (entry for batch in batches for entry in batch)
    return log


def merge_in_place(old, new):
    for key, entries in new.items():
        old.setdefault(key, []).extend(entries)
    return old


def appends(name):
    def node(state):
        state["log"].append(name)
        return {"log": state["log"]}

    return node


def signs(name):
    def node(state):
        message = state["log"][0] if state["log"] else AIMessage("")
        message.content += name
        return {"log": [message]}

    return node


def says(name):
    return lambda _: {"log": [name]}


KINDS = {
    "join": (Annotated[list, operator.add], says, ["a", "b", "c"]),
    "topic": (Annotated[list, Topic(str, accumulate=True)], says, ["a", "b", "c"]),
    "iadd": (Annotated[list, operator.iadd], says, ["a", "b", "c"]),
    "object": (list, signs, [AIMessage("abc")]),
    "append": (list, appends, ["a", "b", "c"]),
    "snapshot": (Annotated[list, DeltaChannel(extend_in_place, snapshot_frequency=1)], says, ["a", "b", "c"]),
    "nested": (
        Annotated[dict, merge_in_place],
        lambda name: lambda _: {"log": {"k": [name]}},
        {"k": list("abc")},
    ),
}


def result(kind, saver_class, durability):
    """Return the log after a pause and a resume, and the log in the checkpoint that paused."""
    channel, node, _ = KINDS[kind]
    has_paused = threading.Event()

    class Slow(saver_class):
        def put(self, config, checkpoint, metadata, *rest):
            if metadata["step"] == 1:  # The run overtakes it, whatever the machine.
                has_paused.wait(30)
            return super().put(config, checkpoint, metadata, *rest)

    builder = StateGraph(TypedDict("State", {"log": channel})).add_node(
        "ask", lambda _: interrupt("May I?") and None
    )
    for name in "abc":
        builder.add_node(name, node(name))
    builder.add_edge(START, "a").add_edge("a", "b").add_edge("a", "ask")
    builder.add_edge(["a", "b"] if kind == "join" else "b", "c")
    with Slow() as saver, pytest.MonkeyPatch.context() as patch:
        # LangGraph has made its last change to the channels once it has handled the pause.
        handle = _loop.PregelLoop._suppress_interrupt
        patch.setattr(
            _loop.PregelLoop, "_suppress_interrupt", lambda *given: (handle(*given), has_paused.set())[0]
        )
        graph = builder.compile(saver)
        graph.invoke({"log": {} if kind == "nested" else []}, THREAD, durability=durability)
        paused = next(graph.get_state_history(THREAD)).values["log"]
        return graph.invoke(Command(resume="yes"), THREAD, durability="sync")["log"], paused


def expected(kind):
    return KINDS[kind][2], {"nested": {"k": ["a"]}, "object": [AIMessage("a")]}.get(kind, ["a"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_is_stored_as_it_was_when_langgraph_queued_it(kind):
    assert result(kind, FoundryCheckpointSaver, "async") == expected(kind)


@pytest.mark.parametrize("kind", ["join", "topic", "iadd"])
def test_so_is_one_that_is_stored_on_exit(kind):
    assert result(kind, FoundryCheckpointSaver, "exit") == expected(kind)


@pytest.mark.parametrize("kind", KINDS)
def test_langgraph_still_needs_its_queued_values_copied(kind, monkeypatch):
    monkeypatch.setattr(_loop, "copy_checkpoint", _loop.copy_checkpoint.__wrapped__)
    assert result(kind, InMemorySaver, "async") != expected(kind), (
        "Remove this case, or `copy_queued_values`."
    )


def test_langgraph_still_takes_an_approval_by_update_for_the_start_of_a_new_thread():
    ran = []
    builder = StateGraph(TypedDict("State", {"log": list})).add_node("pay", lambda _: ran.append("pay"))
    graph = builder.add_edge(START, "pay").compile(InMemorySaver())
    graph.update_state(THREAD, {"log": ["approved"]}, as_node=START)
    graph.invoke(None, THREAD)
    assert ran == ["pay"], "The saver may no longer need `on_start`."
    assert hasattr(_loop.PregelLoop._first, "__wrapped__")

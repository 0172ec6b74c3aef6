"""Compiles a drawn graph.

Each node writes a checksum of the state that it saw, and a subgraph hands its own to its caller. So wrong
state anywhere shows in the result of the run.
"""

import operator
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint import base
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send, interrupt

# Before langgraph-checkpoint 4.3, `InMemorySaver` replays parallel writes to a DeltaChannel in random order.
# It is no oracle for them, so the graphs get ordinary reducers there.
HAS_DELTA_ORACLE = hasattr(base, "writes_sort_key")


class NodeFailure(Exception):
    pass


@dataclass
class Script:
    """A script says what happens to one run. It is passed as `configurable["script"]`, if at all."""

    failing: str | None = None
    waiting: str | None = None
    meanwhile: Callable[[], None] | None = None  # called once, by the node that waits


def compiled(graph, checkpointer=None):
    """Return a drawn graph as LangGraph's. Its input is like `{"log": ["hello"], "ask": False}`."""
    in_place = graph.in_place and not _routes_after_parallel_tasks(graph)
    channels = {"log": _channel(graph.log, in_place), "notes": _channel(graph.notes, in_place)}
    plain = {"ask": bool, "copy": str, "mood": _LATEST, "lap": _LATEST}
    builder = StateGraph(TypedDict("State", channels | plain))
    for step in graph.steps:
        for node in step.nodes:
            builder.add_node(node.name, _work(node, _laps(step, node)))
    previous = None
    for step in [*graph.steps, None]:
        _connect(builder, previous, step)
        previous = step
    return builder.compile(checkpointer)


def lone_nodes(graph):
    """Yield the names of the nodes that have nothing running beside them."""
    for step in graph.steps:
        if len(step.nodes) == 1 and not (node := step.nodes[0]).sends:
            yield node.name
            if node.calls:
                yield from lone_nodes(node.calls)


def last_nodes(graph):
    """Yield the names of the nodes that run last in their step, when tasks run one at a time.

    A failure cancels the tasks beside it, so only these can fail in the same way on both savers.
    """
    for step in graph.steps:
        if not any(node.sends for node in step.nodes):
            yield (node := step.nodes[-1]).name
            if node.calls:
                yield from last_nodes(node.calls)


_LATEST = Annotated[int, lambda _, new: new]


def _routes_after_parallel_tasks(graph):
    """A conditional edge runs the reducers too. In place, that races with a parallel task, on any saver."""
    return any(
        (len(source.nodes) > 1 or source.nodes[0].sends) and any(node.sends for node in target.nodes)
        for source, target in pairwise(graph.steps)
    )


def _extend(log, batches):
    return [*log, *(entry for batch in batches for entry in batch)]


def _extend_in_place(log, batches):
    log += (entry for batch in batches for entry in batch)
    return log


def _channel(snapshot_frequency, in_place):
    if snapshot_frequency and HAS_DELTA_ORACLE:
        reducer = _extend_in_place if in_place else _extend
        return Annotated[list, DeltaChannel(reducer, snapshot_frequency=snapshot_frequency)]
    return Annotated[list, operator.iadd if in_place else operator.add]


def _laps(step, node):
    return node.laps if len(step.nodes) == 1 and not node.sends else 1


def _seen(state):
    log, notes = state.get("log", []), state.get("notes", [])
    return f"{len(log)}+{len(notes)}/{zlib.crc32(repr([log, notes]).encode()):08x}"


def _work(node, laps):
    subgraph = node.calls and compiled(node.calls, node.calls.lasting or None)

    def work(state, config):
        script = config["configurable"].get("script") or Script()
        if script.waiting == node.name and script.meanwhile:
            meanwhile, script.meanwhile = script.meanwhile, None
            meanwhile()
        if script.failing == node.name:
            raise NodeFailure(node.name)
        copy = state.get("copy", "")  # which of a Send's tasks this is
        name = f"{node.name}{copy}"
        entry, ask = f"{name} saw {_seen(state)}", state.get("ask", False)
        if ask and not state.get("lap"):
            # No two tasks have the same entry, so a question tells which of them asks it.
            questions = [f"{entry}, and asks {number}" for number in range(node.questions)]
            entry += "".join(f", heard {interrupt(each)}" for each in questions)
        if subgraph:
            given = {"log": [entry], "ask": ask, "copy": copy, "mood": state.get("mood", 0), "lap": 0}
            with ThreadPoolExecutor(1) as pool:
                got = (
                    pool.submit(subgraph.invoke, given, config).result()
                    if node.pooled
                    else subgraph.invoke(given)
                )
            entry += f", got {_seen(got)}"
        update = {"log": [entry]}
        if laps > 1:
            update["lap"] = (state.get("lap", 0) + 1) % laps
        if state.get("mood"):  # so a task that runs again after an update may write more than it did
            update["notes"] = [f"{name} in mood {state['mood']}"]
        return update

    return work


def _connect(builder, source, target):
    sources = [node.name for node in source.nodes] if source else [START]
    targets = target.nodes if target else ()
    loops = source and _laps(source, source.nodes[0]) > 1

    def route(state):
        if loops and state.get("lap"):
            return sources
        copies = [{**state, "copy": state.get("copy", "") + letter} for letter in "ab"]
        sends = [Send(each.name, copy) for each in targets for copy in copies[: each.sends]]
        return [*sends, *(each.name for each in targets if not each.sends)] or END

    if loops or any(node.sends for node in targets):
        builder.add_conditional_edges(sources[-1], route)
    else:
        for node in targets:
            for start in [sources] if source and source.joined and len(sources) > 1 else sources:
                builder.add_edge(start, node.name)

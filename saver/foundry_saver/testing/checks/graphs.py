"""The scenarios run these small graphs. Each has one state key, `log`, to which its nodes append."""

import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import interrupt

from .savers import AnySaver

CompiledGraph = CompiledStateGraph[Any, Any, Any, Any]
NodeAction = Callable[[Any], Any] | CompiledGraph


class Plain(TypedDict):
    """A state whose log is stored whole in every checkpoint."""

    log: Annotated[list[Any], operator.add]


def extend(log: Sequence[Any], batches: Sequence[Any]) -> list[Any]:
    """Append each batch of entries to the log, as the reducer of a `DeltaChannel`."""
    return [*log, *(entry for batch in batches for entry in batch)]


def delta_state(snapshot_frequency: int = 1000) -> type:
    """Return a state schema whose log is a `DeltaChannel`."""

    class Delta(TypedDict):
        log: Annotated[list[Any], DeltaChannel(extend, snapshot_frequency=snapshot_frequency)]

    return Delta


def says(word: str) -> NodeAction:
    """Return a node that appends a word."""
    return lambda state: {"log": [word]}


def asks(*questions: str) -> NodeAction:
    """Return a node that pauses at each question, and appends the answers."""
    return lambda state: {"log": [interrupt(question) for question in questions]}


def line(saver: AnySaver | bool | None, state: type, nodes: dict[str, NodeAction]) -> CompiledGraph:
    """Compile a graph that runs the nodes one after another."""
    return _compiled(saver, state, nodes, list(pairwise([START, *nodes])))


def fan(saver: AnySaver, state: type, nodes: dict[str, NodeAction]) -> CompiledGraph:
    """Compile a graph that runs the nodes side by side."""
    return _compiled(saver, state, nodes, [(START, name) for name in nodes])


def chat(saver: AnySaver, snapshot_frequency: int = 1000) -> CompiledGraph:
    """Compile a graph that answers each turn with "ok", in a `DeltaChannel`."""
    return line(saver, delta_state(snapshot_frequency), {"reply": says("ok")})


def transcript(turns: int) -> list[Any]:
    """Return the log of a `chat` that was sent 0, 1, 2 and so on."""
    return [entry for turn in range(turns) for entry in (turn, "ok")]


async def log_of(graph: CompiledGraph, config: RunnableConfig) -> Any:
    """Read a thread's log."""
    return (await graph.aget_state(config)).values.get("log", [])


def _compiled(
    saver: AnySaver | bool | None, state: type, nodes: dict[str, NodeAction], edges: list[tuple[str, str]]
) -> CompiledGraph:
    builder: Any = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for edge in edges:
        builder.add_edge(*edge)
    graph: CompiledGraph = builder.compile(checkpointer=saver)
    return graph

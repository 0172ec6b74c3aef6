"""Small real graphs. Each has one state key, `log`, to which its nodes append."""

import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import interrupt

from .harness import Saver

Graph = CompiledStateGraph[Any, Any, Any, Any]
Node = Callable[[Any], Any] | Graph


class Plain(TypedDict):
    log: Annotated[list[Any], operator.add]


def extend(log: Sequence[Any], batches: Sequence[Any]) -> list[Any]:
    return [*log, *(entry for batch in batches for entry in batch)]


def delta_state(snapshot_frequency: int = 1000) -> type:
    class Delta(TypedDict):
        log: Annotated[list[Any], DeltaChannel(extend, snapshot_frequency=snapshot_frequency)]

    return Delta


def says(word: str) -> Node:
    return lambda state: {"log": [word]}


def asks(*questions: str) -> Node:
    return lambda state: {"log": [interrupt(question) for question in questions]}


def line(saver: Saver | bool | None, state: type, nodes: dict[str, Node]) -> Graph:
    """The nodes, one after another."""
    return _compiled(saver, state, nodes, list(pairwise([START, *nodes])))


def fan(saver: Saver, state: type, nodes: dict[str, Node]) -> Graph:
    """The nodes, side by side."""
    return _compiled(saver, state, nodes, [(START, name) for name in nodes])


def chat(saver: Saver, snapshot_frequency: int = 1000) -> Graph:
    """Answers each turn with "ok", in a `DeltaChannel`."""
    return line(saver, delta_state(snapshot_frequency), {"reply": says("ok")})


def transcript(turns: int) -> list[Any]:
    """The log of a `chat` that was sent 0, 1, 2 and so on."""
    return [entry for turn in range(turns) for entry in (turn, "ok")]


async def log_of(graph: Graph, config: RunnableConfig) -> Any:
    return (await graph.aget_state(config)).values.get("log", [])


def _compiled(
    saver: Saver | bool | None, state: type, nodes: dict[str, Node], edges: list[tuple[str, str]]
) -> Graph:
    builder: Any = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for edge in edges:
        builder.add_edge(*edge)
    graph: Graph = builder.compile(checkpointer=saver)
    return graph

"""The graphs that the server runs."""

from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_api._checkpointer import get_checkpointer


def extend(log, batches):
    return [*log, *(entry for batch in batches for entry in batch)]


class Chat(TypedDict):
    log: Annotated[list, DeltaChannel(extend)]


async def reply(state, runtime):
    said = state["log"][-1]
    if said == "ask me":
        return {"log": [interrupt("Well?")]}
    if said == "remember tea":
        await runtime.store.aput(("notes",), "drink", {"name": "tea"})
    return {"log": [f"saw {len(state['log'])}"]}


graph = StateGraph(Chat).add_node(reply).add_edge(START, "reply").compile()


class Pruning(TypedDict):
    thread_id: str
    strategy: str


async def prune(state):
    """Prune through the server's wrapper of the saver, as a deployed server does.

    No route of `langgraph dev` gets there: it refuses "keep_latest", and deletes with `adelete_thread`.
    """
    await (await get_checkpointer()).aprune([state["thread_id"]], strategy=state["strategy"])


pruning = StateGraph(Pruning).add_node(prune).add_edge(START, "prune").compile()

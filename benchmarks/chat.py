"""This chat is used to measure costs. A turn stores five checkpoints and four messages of 500 bytes."""

import random
from functools import cache
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel

from foundry_saver.testing.checks.graphs import CompiledGraph, Plain, extend, line
from foundry_saver.testing.checks.savers import AnySaver

MESSAGE_BYTES = 500
SPEAKERS = ("user", "model", "tool", "answer")
FILES = ["plan.md"]


class Delta(TypedDict):
    log: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=50)]


class Deep(Delta):
    files: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=50)]  # Only turn 1 writes it.


STATES: dict[str, type] = {"plain": Plain, "delta": Delta, "deep": Deep}


@cache
def message(number: int) -> str:
    """Return a message of random hex digits, which compress worse than prose."""
    return random.Random(number).randbytes(MESSAGE_BYTES // 2).hex()


def state_after(turns: int, kind: str) -> dict[str, list[str]]:
    """Return the state that a chat of this kind has after so many turns."""
    log = [message(number) for number in range(turns * len(SPEAKERS))]
    return {"log": log} | ({"files": FILES} if kind == "deep" else {})


def agent(saver: AnySaver, kind: str) -> CompiledGraph:
    """Compile a graph of model, tool and model again, with one of `STATES`."""

    async def speak(state: Any) -> Any:
        return {"log": [message(len(state["log"]))]}

    return line(saver, STATES[kind], dict.fromkeys(SPEAKERS[1:], speak))


async def turn(graph: CompiledGraph, config: RunnableConfig, number: int) -> Any:
    """Play the turn with this number, counted from 1, and return the state."""
    given = {"log": [message((number - 1) * len(SPEAKERS))]}
    if number == 1 and "files" in graph.channels:
        given["files"] = FILES
    return await graph.ainvoke(given, config, durability="sync")

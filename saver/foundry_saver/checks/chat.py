"""A chat of model, tool, model: five checkpoints and four messages of 500 bytes a turn."""

import operator
import random
from functools import cache
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel

from .graphs import Graph, extend, line
from .harness import Saver

MESSAGE_BYTES = 500
SPEAKERS = ("user", "model", "tool", "answer")
FILES = ["plan.md"]


class Plain(TypedDict):
    log: Annotated[list[str], operator.add]


class Delta(TypedDict):
    log: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=50)]


class Deep(Delta):
    files: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=50)]  # written once


STATES: dict[str, type] = {"plain": Plain, "delta": Delta, "deep": Deep}


@cache
def message(number: int) -> str:
    """Random hex digits, which compress worse than prose."""
    return random.Random(number).randbytes(MESSAGE_BYTES // 2).hex()


def state_after(turns: int, kind: str) -> dict[str, list[str]]:
    log = [message(number) for number in range(turns * len(SPEAKERS))]
    return {"log": log} | ({"files": FILES} if kind == "deep" else {})


def agent(saver: Saver, kind: str) -> Graph:
    async def speak(state: Any) -> Any:
        return {"log": [message(len(state["log"]))]}

    return line(saver, STATES[kind], dict.fromkeys(SPEAKERS[1:], speak))


async def turn(graph: Graph, config: RunnableConfig, number: int) -> Any:
    """Turns are numbered from 1."""
    given = {"log": [message((number - 1) * len(SPEAKERS))]}
    if number == 1 and "files" in graph.channels:
        given["files"] = FILES
    return await graph.ainvoke(given, config, durability="sync")

"""Time a loop and a chat on the embedded default, beside `AsyncSqliteSaver`. Each run gets a new file."""

import itertools
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from foundry_saver import FoundryCheckpointSaver

from ..harness import heading, new_thread, row, seconds

STEPS = 200
TURNS = 30
MESSAGE = "A sentence of a chat. " * 20


class Counter(TypedDict):
    count: int


async def time_loop(saver: Any) -> float:
    async def add(state: Counter) -> Counter:
        return {"count": state["count"] + 1}

    async def route(state: Counter) -> str:
        return "add" if state["count"] < STEPS else END

    builder = StateGraph(Counter).add_node(add).add_edge(START, "add").add_conditional_edges("add", route)
    graph = builder.compile(saver)
    return await seconds(lambda: graph.ainvoke({"count": 0}, new_thread()))


async def time_chat(saver: Any) -> float:
    agent = create_agent(GenericFakeChatModel(messages=itertools.repeat(MESSAGE)), checkpointer=saver)
    config = new_thread()

    async def chat() -> None:
        for _ in range(TURNS):
            await agent.ainvoke({"messages": MESSAGE}, config)

    return await seconds(chat)


JOBS = {f"A loop of {STEPS} steps": time_loop, f"A `create_agent` chat of {TURNS} turns": time_chat}


async def main(pairs: int = 25) -> None:
    heading("", "`AsyncSqliteSaver`", "`FoundryCheckpointSaver()`", "Ratio", "Single pairs")
    for name, time_job in JOBS.items():
        theirs, ours = [], []
        for _ in range(pairs):
            with TemporaryDirectory() as folder:
                os.environ["AGENTSERVER_STATE_ROOT"] = folder
                async with AsyncSqliteSaver.from_conn_string(str(Path(folder, "peer.db"))) as saver:
                    theirs.append(await time_job(saver))
                async with FoundryCheckpointSaver() as saver:
                    ours.append(await time_job(saver))
        ratios = [own / peer for own, peer in zip(ours, theirs, strict=True)]
        times = [f"{median(samples) * 1000:,.0f} ms" for samples in (theirs, ours)]
        row(name, *times, f"{median(ours) / median(theirs):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}")

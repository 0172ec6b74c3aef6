"""Time a loop of 200 steps on the embedded default, beside `AsyncSqliteSaver`. Each gets a new file."""

import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from foundry_saver import FoundryCheckpointSaver

from ..harness import heading, new_thread, row, seconds

STEPS = 200


class Counter(TypedDict):
    count: int


async def time_loop(opening: AbstractAsyncContextManager[Any]) -> float:
    async def add(state: Counter) -> Counter:
        return {"count": state["count"] + 1}

    async def route(state: Counter) -> str:
        return "add" if state["count"] < STEPS else END

    builder = StateGraph(Counter).add_node(add).add_edge(START, "add").add_conditional_edges("add", route)
    async with opening as saver:
        graph = builder.compile(saver)
        return await seconds(lambda: graph.ainvoke({"count": 0}, new_thread()))


async def main(pairs: int = 25) -> None:
    sqlite, ours = [], []
    for _ in range(pairs):
        with TemporaryDirectory() as folder:
            os.environ["AGENTSERVER_STATE_ROOT"] = folder
            sqlite.append(await time_loop(AsyncSqliteSaver.from_conn_string(str(Path(folder, "peer.db")))))
            ours.append(await time_loop(FoundryCheckpointSaver()))
    peer, own = median(sqlite), median(ours)
    ratios = [mine / theirs for mine, theirs in zip(ours, sqlite, strict=True)]
    heading("`AsyncSqliteSaver`", "`FoundryCheckpointSaver()`", "Ratio", "Single pairs")
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    row(f"{peer * 1000:,.0f} ms", f"{own * 1000:,.0f} ms", f"{own / peer:.2f}", spread)

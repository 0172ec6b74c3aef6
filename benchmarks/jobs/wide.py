"""Time reads that fan out: over many tasks of one step, and over many threads."""

import asyncio
from typing import Any

from langgraph.graph import START, StateGraph
from langgraph.types import Send

from foundry_saver.testing.checks.graphs import Plain, asks, line, says
from foundry_saver.testing.checks.harness import AnySaver

from .. import served
from ..harness import heading, new_thread, row
from .operations import compare

SERVED = SLOW = True
PAUSED_TASKS, FINISHED_TASKS = 150, 300


def fan_out(saver: AnySaver, tasks: int, work: Any, *, then_ask: bool) -> Any:
    """Compile a graph that runs `work` so many times in one step, and perhaps pauses beside them."""
    sends = [Send("work", {"log": []})] * tasks + [Send("ask", {"log": []})] * then_ask
    builder = StateGraph(Plain).add_node("work", work).add_node("ask", asks("ok?"))
    return builder.add_conditional_edges(START, lambda _: sends).compile(saver)


def paused(saver: AnySaver) -> Any:
    return fan_out(saver, PAUSED_TASKS, line(None, Plain, {"ask": asks("ok?")}), then_ask=False)


def finished(saver: AnySaver) -> Any:
    return fan_out(saver, FINISHED_TASKS, says("done"), then_ask=True)


async def read_paused(saver: AnySaver, config: Any) -> object:
    state = await paused(saver).aget_state(config, subgraphs=True)
    return [task.state.next for task in state.tasks]


async def read_finished(saver: AnySaver, config: Any) -> object:
    return (await finished(saver).aget_state(config)).values


async def among_threads(bench: served.Served, threads: int) -> None:
    async with bench.ours() as saver:
        graph = line(saver, Plain, {"reply": says("ok")})
        for start in range(0, threads, 20):
            count = min(20, threads - start)
            await asyncio.gather(*(graph.ainvoke({"log": []}, new_thread()) for _ in range(count)))

    async def newest() -> object:
        async with bench.ours() as saver:
            return [saved async for saved in saver.alist(None, limit=10)]

    row(f"`list(None, limit=10)` among {threads:,} threads", "", await bench.measure(newest()), "")
    row("The command `threads` among them", "", await bench.measure(served.command("threads")), "")


async def main(threads: int = 1000, repeats: int = 3) -> None:
    heading("Job", *served.SAVERS, "Speed-up")
    async with served.connect() as bench:
        await among_threads(bench, threads)
        for name, make_graph, read in [
            (f"`get_state(subgraphs=True)` with {PAUSED_TASKS} paused tasks", paused, read_paused),
            (f"Reopen a fan-out of {FINISHED_TASKS}", finished, read_finished),
        ]:

            async def run(saver: AnySaver, config: Any, make_graph: Any = make_graph) -> None:
                await make_graph(saver).ainvoke({"log": []}, config)

            await compare(bench, name, run, read, repeats)

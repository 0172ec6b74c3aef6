"""Times this saver beside langchain-azure-ai's over TLS, and its embedded default beside SQLite's.

Run it with `scripts/test -e benchmark`. docs/performance.md gives the method and the figures.
"""

import argparse
import asyncio
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import aiohttp
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.checks.graphs import Plain, delta_state, line, log_of
from foundry_saver.checks.harness import Saver
from foundry_saver.checks.series import Series

ROUND_TRIP_SECONDS = 0.02
EMBEDDED_PAIRS = 25  # that job is all CPU, so it varies far more than those that wait for round trips
Step = Callable[[Saver, Any], Awaitable[object]]


def nodes(count: int) -> dict[str, Any]:
    async def node(state: object) -> object:
        return {"log": ["x" * 100]}

    return {f"node-{number}": node for number in range(count)}


async def nothing(saver: Saver, config: Any) -> None:
    pass


def run_line(state: type, count: int) -> Step:
    async def step(saver: Saver, config: Any) -> object:
        return await line(saver, state, nodes(count)).ainvoke({"log": []}, config, durability="sync")

    return step


async def state_history(saver: Saver, config: Any) -> object:
    return [each.values async for each in line(saver, Plain, nodes(48)).aget_state_history(config)]


async def reopen_delta(saver: Saver, config: Any) -> object:
    return await log_of(line(saver, delta_state(), nodes(49)), config)


async def store_writes(saver: Saver, config: Any) -> None:
    await (series := Series(saver, config)).put(0)
    for task in range(15):
        await series.write(0, f"task-{task:02}", [("log", task), ("next", None)])


async def store_many(saver: Saver, config: Any, count: int = 2000) -> None:
    await asyncio.gather(*(Series(saver, config).put_each(range(start, count, 20)) for start in range(20)))


async def load_latest(saver: Saver, config: Any) -> object:
    found = await Series(saver, config).get()
    return found.metadata, found.pending_writes


# For each job, what is stored beforehand and what is timed.
JOBS: dict[str, tuple[Step, Step]] = {
    'Run of ten nodes, `durability="sync"`': (nothing, run_line(Plain, 10)),
    "`get_state_history` of 50 checkpoints": (run_line(Plain, 48), state_history),
    "Reopen a `DeltaChannel` 50 steps deep": (run_line(delta_state(), 49), reopen_delta),
    "Load a checkpoint with 30 pending writes": (store_writes, load_latest),
    "Latest of 2,000 checkpoints": (store_many, load_latest),
}


class Sample(NamedTuple):
    seconds: float
    requests: int
    result: object


class Bench:
    """Runs in a process of its own, so that the server does not share its interpreter."""

    def __init__(self, controls: aiohttp.ClientSession, credential: Any) -> None:
        from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published

        self._controls = controls
        self.savers = [lambda: Published(credential), lambda: FoundryCheckpointSaver(credential)]

    async def measure(self, step: Step, saver: Saver, config: Any) -> Sample:
        fault = {"effect": "latency", "seconds": ROUND_TRIP_SECONDS}
        rule = await (await self._controls.post("faults", json=fault)).json()
        started = time.perf_counter()
        result = await step(saver, config)
        seconds = time.perf_counter() - started
        rule = await (await self._controls.delete(f"faults/{rule['id']}")).json()
        return Sample(seconds, rule["fired"], result)

    async def compare(self, name: str, prepare: Step, timed: Step, repeats: int) -> None:
        threads = [new_thread() for _ in self.savers]
        for make, config in zip(self.savers, threads, strict=True):
            async with make() as saver:
                await prepare(saver, config)
        samples: list[list[Sample]] = [[], []]
        for _ in range(repeats):
            for make, config, own in zip(self.savers, threads, samples, strict=True):
                async with make() as saver:
                    own.append(
                        await self.measure(timed, saver, new_thread() if prepare is nothing else config)
                    )
        if samples[0][0].result != samples[1][0].result:
            raise SystemExit(f"{name}: the two savers disagree.")
        theirs, ours = (sorted(own, key=lambda sample: sample.seconds)[repeats // 2] for own in samples)
        cells = (f"{each.seconds * 1000:,.0f} ms, {each.requests} requests" for each in (theirs, ours))
        print("|", " | ".join([name, *cells, f"{theirs.seconds / ours.seconds:.1f}x"]), "|", flush=True)

    async def memory_of_latest(self) -> None:
        for count in (500, 2000, 8000):
            async with self.savers[1]() as saver:
                await store_many(saver, config := new_thread(), count)
                tracemalloc.start()
                await load_latest(saver, config)
                print(f"Latest of {count:,}: peak {tracemalloc.get_traced_memory()[1] / 1e6:.2f} MB")
                tracemalloc.stop()


def new_thread() -> Any:
    return {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 1000}


async def over_tls(repeats: int) -> None:
    from azure.identity.aio import DefaultAzureCredential

    logging.getLogger("azure").setLevel(logging.ERROR)  # the SDK warns of every 404 and 409
    controls = aiohttp.ClientSession(os.environ["FOUNDRY_EMULATOR_CONTROL_URL"] + "/", raise_for_status=True)
    async with controls, DefaultAzureCredential() as credential:
        bench = Bench(controls, credential)
        print("| Job | 1.2.12 | This saver | Speed-up |\n|---|---|---|---|")
        for name, (prepare, timed) in JOBS.items():
            await bench.compare(name, prepare, timed, repeats)
        await bench.memory_of_latest()


class Counter(TypedDict):
    count: int


async def time_loop(opening: AbstractAsyncContextManager[Saver]) -> float:
    async def add(state: Counter) -> Counter:
        return {"count": state["count"] + 1}

    async def route(state: Counter) -> str:
        return "add" if state["count"] < 200 else END

    builder = StateGraph(Counter).add_node(add).add_edge(START, "add").add_conditional_edges("add", route)
    async with opening as saver:
        graph = builder.compile(saver)
        started = time.perf_counter()
        await graph.ainvoke({"count": 0}, new_thread())
        return time.perf_counter() - started


async def embedded() -> None:
    sqlite, ours = [], []
    for _ in range(EMBEDDED_PAIRS):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["AGENTSERVER_STATE_ROOT"] = folder
            sqlite.append(await time_loop(AsyncSqliteSaver.from_conn_string(str(Path(folder, "peer.db")))))
            ours.append(await time_loop(FoundryCheckpointSaver()))
    peer, own = statistics.median(sqlite), statistics.median(ours)
    print(f"200 steps: AsyncSqliteSaver {peer:.3f} s, embedded {own:.3f} s, {own / peer:.2f} times")
    ratios = [mine / theirs for mine, theirs in zip(ours, sqlite, strict=True)]
    print(f"Single pairs: {min(ratios):.2f} to {max(ratios):.2f} times", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--client", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client:
        return asyncio.run(over_tls(arguments.repeats))
    os.environ.pop("FOUNDRY_HOSTING_ENVIRONMENT", None)
    asyncio.run(embedded())
    with Emulator() as emulator, emulator.serve() as server:
        client = [sys.executable, __file__, "--client", *sys.argv[1:]]
        sys.exit(subprocess.run(client, env=os.environ | server.environment()).returncode)


if __name__ == "__main__":
    main()

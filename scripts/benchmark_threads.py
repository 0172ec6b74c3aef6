"""Times a turn against the length of its thread, for this saver and langchain-azure-ai's, and plots it.

Run it with `scripts/test -e benchmark-threads`. docs/performance.md gives the method and the figures.
"""

import argparse
import asyncio
import itertools
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from benchmark import Bench, Sample, new_thread
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.checks import chat
from foundry_saver.checks.harness import Saver

TIMED = (2, 5, 10, 20, 35, 50, 75, 110, 150, 200, 300, 500, 750, 1000)
TURNS_PER_SAMPLE = 3  # those that end at a timed turn, since one turn in three stores a rollup
PUBLISHED_SECONDS = 240  # for each chat, after which its saver is stopped
CHATS = {"plain": 1000, "delta": 1000, "deep": 1000, "deepagents": 200}
SAVERS = ("langchain-azure-ai 1.2.12", "foundry-statestore")

Turn = Callable[[Saver, Any, int], Awaitable[object]]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools: object, **options: object) -> "Scripted":
        return self


def deep_agent(saver: Saver) -> Any:
    """Writes a file in its first turn, and lists its files in every other."""

    def replies() -> Any:
        for number in itertools.count():
            file = {"file_path": "/plan.md", "content": chat.message(0)}
            name, arguments = ("ls", {"path": "/"}) if number else ("write_file", file)
            call = {"name": name, "args": arguments, "id": f"call-{number}"}
            yield AIMessage(chat.message(2 * number), tool_calls=[call])
            yield AIMessage(chat.message(2 * number + 1))

    return create_deep_agent(Scripted(messages=replies()), checkpointer=saver)


@dataclass
class Talker:
    kind: str
    saver: Saver
    config: Any = field(default_factory=new_thread)
    turns: int = 0
    spent_seconds: float = 0
    stopped: str = ""

    def __post_init__(self) -> None:
        self._graph = (
            deep_agent(self.saver) if self.kind == "deepagents" else chat.agent(self.saver, self.kind)
        )

    async def turn(self, *_: object) -> None:
        self.turns += 1
        started = time.perf_counter()
        with acting_as(call_id=f"call-{self.turns}"):
            if self.kind == "deepagents":
                given = {"messages": chat.message(-self.turns)}
                state = await self._graph.ainvoke(given, self.config, durability="sync")
                is_whole = len(state["messages"]) == 4 * self.turns and "/plan.md" in state["files"]
            else:
                state = await chat.turn(self._graph, self.config, self.turns)
                is_whole = state == chat.state_after(self.turns, self.kind)
        self.spent_seconds += time.perf_counter() - started
        if not is_whole:
            raise SystemExit(f"{self.kind}: the state of turn {self.turns} is wrong.")

    async def sample(self, bench: Bench, turn: int, limit_seconds: float) -> Sample | None:
        samples = []
        while self.turns < turn and not self.stopped:
            if self.spent_seconds > limit_seconds:
                self.stopped = f"stopped at turn {self.turns}, after {limit_seconds} s"
            elif self.turns == 0 or self.turns < turn - TURNS_PER_SAMPLE:
                await self._or_stop(self.turn())
            else:
                samples.append(await self._or_stop(bench.measure(self.turn, self.saver, self.config)))
        if self.stopped:
            return None
        return Sample(*(statistics.mean(each) for each in list(zip(*samples, strict=True))[:2]), None)

    async def _or_stop(self, work: Awaitable[Any]) -> Any:
        try:
            return await work
        except Exception as error:
            if isinstance(self.saver, FoundryCheckpointSaver):
                raise
            self.stopped = f"failed at turn {self.turns} with {type(error).__name__}"


async def compare(bench: Bench, kind: str, last_turn: int) -> dict[str, dict[int, float]]:
    """By saver and turn, the seconds that a turn took."""
    seconds: dict[str, dict[int, float]] = {name: {} for name in SAVERS}
    async with bench.savers[0]() as published, bench.savers[1]() as ours:
        talkers = [Talker(kind, published), Talker(kind, ours)]
        for turn in (each for each in TIMED if each <= last_turn):
            cells = []
            for name, talker, limit in zip(SAVERS, talkers, (PUBLISHED_SECONDS, float("inf")), strict=True):
                if sample := await talker.sample(bench, turn, limit):
                    seconds[name][turn] = sample.seconds
                cells.append(
                    f"{sample.seconds * 1000:,.0f} ms, {sample.requests:.0f} requests"
                    if sample
                    else talker.stopped
                )
            print(f"| {kind} | {turn} |", " | ".join(cells), "|", flush=True)
    return seconds


async def memory(credential: Any, threads: int) -> None:
    """Of this process, as one saver serves a turn on each of many threads."""
    async with FoundryCheckpointSaver(credential) as saver:
        graph = chat.agent(saver, "deep")

        async def talk(count: int) -> None:
            for config in (new_thread() for _ in range(count)):
                await chat.turn(graph, config, 1)

        for done in range(threads // 5, threads + 1, threads // 5):
            await asyncio.gather(*(talk(threads // 50) for _ in range(10)))
            print(f"{done:,} threads: {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True)


def plot(results: dict[str, dict[str, dict[int, float]]], path: Path) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, panels = pyplot.subplots(
        1, len(results), figsize=(10, 3.3), sharey=True, layout="constrained", squeeze=False
    )
    for panel, (kind, by_saver) in zip(panels[0], results.items(), strict=True):
        for (name, seconds), style in zip(by_saver.items(), ("s--C1", "o-C0"), strict=True):
            panel.loglog(list(map(int, seconds)), list(seconds.values()), style, markersize=3, label=name)
        panel.set(title=kind, xlabel="Turn")
        panel.grid(alpha=0.3)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    panels[0][0].set(ylabel="Seconds for a turn", ylim=(0.1, None))
    figure.legend(
        *panels[0][0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(path, metadata={"Date": None})


async def over_tls(arguments: argparse.Namespace) -> None:
    from azure.identity.aio import DefaultAzureCredential

    logging.getLogger("azure").setLevel(logging.ERROR)  # the SDK warns of every 404 and 409
    controls = aiohttp.ClientSession(os.environ["FOUNDRY_EMULATOR_CONTROL_URL"] + "/", raise_for_status=True)
    async with controls, DefaultAzureCredential() as credential:
        if arguments.threads:
            await memory(credential, arguments.threads)
        bench, results = Bench(controls, credential), {}
        print("| Chat | Turn |", " | ".join(SAVERS), "|\n|---|---|---|---|")
        for kind in arguments.chats:
            results[kind] = await compare(bench, kind, min(CHATS[kind], arguments.turns))
    if arguments.plot:
        plot(results, arguments.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", nargs="*", choices=CHATS, default=list(CHATS))
    parser.add_argument("--turns", type=int, default=max(TIMED))
    parser.add_argument("--threads", type=int, default=10_000, help="for the measure of memory; 0 for none")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    parser.add_argument("--client", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client:
        return asyncio.run(over_tls(arguments))
    # On disk, since the plain chat stores 7 GB.
    with (
        tempfile.TemporaryDirectory() as folder,
        Emulator(Path(folder, "threads.db")) as emulator,
        emulator.serve() as server,
    ):
        client = [sys.executable, __file__, "--client", *sys.argv[1:]]
        sys.exit(subprocess.run(client, env=os.environ | server.environment()).returncode)


if __name__ == "__main__":
    main()

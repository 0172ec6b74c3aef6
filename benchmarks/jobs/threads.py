"""Time a turn against the length of its thread, beside langchain-azure-ai's saver.

It takes a quarter of an hour, and 3 GB of disk. `--plot` writes an SVG file.
"""

import statistics
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.testing.checks.harness import AnySaver

from .. import chat, served
from ..agents import deep_agent, deep_turn
from ..harness import heading, new_thread, row
from ..served import SAVERS, Sample, Served

SERVED = SLOW = True
TIMED = (2, 5, 10, 20, 35, 50, 75, 110, 150, 200, 300, 500, 750, 1000)
TURNS_PER_SAMPLE = 3  # Some turns seal a segment of history, and so send more.
PUBLISHED_SECONDS = 120  # The published saver is stopped when a chat has taken this long.
CHATS = {"plain": 500, "delta": 1000, "deep": 1000, "deepagents": 200}


@dataclass
class Talker:
    kind: str
    saver: AnySaver
    config: Any = field(default_factory=new_thread)
    turns: int = 0
    spent_seconds: float = 0
    stopped: str = ""

    def __post_init__(self) -> None:
        self._graph = (
            deep_agent(self.saver) if self.kind == "deepagents" else chat.agent(self.saver, self.kind)
        )

    async def turn(self) -> None:
        self.turns += 1
        started = time.perf_counter()
        with acting_as(call_id=f"call-{self.turns}"):
            if self.kind == "deepagents":
                is_whole = await deep_turn(self._graph, self.config, self.turns)
            else:
                state = await chat.turn(self._graph, self.config, self.turns)
                is_whole = state == chat.state_after(self.turns, self.kind)
        self.spent_seconds += time.perf_counter() - started
        if not is_whole:
            raise SystemExit(f"{self.kind}: the state of turn {self.turns} is wrong.")

    async def sample(self, bench: Served, turn: int, limit_seconds: float) -> Sample | None:
        samples = []
        while self.turns < turn and not self.stopped:
            if self.spent_seconds > limit_seconds:
                self.stopped = f"stopped at turn {self.turns}, after {limit_seconds} s"
            elif self.turns == 0 or self.turns < turn - TURNS_PER_SAMPLE:
                await self._or_stop(self.turn())
            else:
                samples.append(await self._or_stop(bench.measure(self.turn())))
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


async def compare(bench: Served, kind: str, last_turn: int) -> dict[str, dict[int, float]]:
    """Return the seconds that a turn took, by saver and turn."""
    seconds: dict[str, dict[int, float]] = {name: {} for name in SAVERS}
    async with bench.published() as published, bench.ours() as ours:
        talkers = [Talker(kind, published), Talker(kind, ours)]
        for turn in (each for each in TIMED if each <= last_turn):
            cells = []
            for name, talker, limit in zip(SAVERS, talkers, (PUBLISHED_SECONDS, float("inf")), strict=True):
                if sample := await talker.sample(bench, turn, limit):
                    seconds[name][turn] = sample.seconds
                cells.append(sample or talker.stopped)
            row(kind, turn, *cells)
    return seconds


def draw(results: dict[str, dict[str, dict[int, float]]], path: Path) -> None:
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


async def main(
    chats: Annotated[list[str] | None, typer.Option("--chat", help=f"One of {', '.join(CHATS)}.")] = None,
    turns: int = max(TIMED),
    plot: Path | None = None,
) -> None:
    if unknown := set(chats or ()) - set(CHATS):
        raise typer.BadParameter(f"No chat is named {unknown.pop()!r}.")
    heading("Chat", "Turn", *SAVERS)
    async with served.connect() as bench:
        results = {kind: await compare(bench, kind, min(CHATS[kind], turns)) for kind in chats or CHATS}
    if plot:
        draw(results, plot)

"""Time each point of `crash_runs` against the undisturbed run, which it may take three times over."""

import time
from collections import defaultdict
from statistics import mean, median
from typing import Any

from langgraph.types import Command

from foundry_saver import crash_runs
from foundry_saver.testing.checks.graphs import Plain, asks, chat, fan, line, says

from ..harness import heading, limit, row

START = {"log": []}
SCENARIOS: dict[str, tuple[Any, list[Any]]] = {
    "An approval and a payment": (
        lambda saver: line(saver, Plain, {"approve": asks("ok?"), "charge": says("paid")}),
        [START, Command(resume="yes")],
    ),
    "Four parallel nodes": (lambda saver: fan(saver, Plain, {name: says(name) for name in "abcd"}), [START]),
    "A subgraph": (lambda saver: line(saver, Plain, {"sub": line(None, Plain, {"a": says("a")})}), [START]),
    "Five turns of a `DeltaChannel`": (chat, [START] * 5),
}


def main(repeats: int = 7) -> None:
    heading("Scenario", "Points", "Undisturbed", "A point, mean", "The slowest point")
    worst = 0.0
    for name, (make_graph, inputs) in SCENARIOS.items():
        samples = defaultdict(list)
        for _ in range(repeats):
            started = time.perf_counter()
            for run in crash_runs(make_graph, inputs):
                samples[run.point].append(time.perf_counter() - started)
                started = time.perf_counter()
        undisturbed, *points = map(median, samples.values())
        ratios = [seconds / undisturbed for seconds in points]
        row(name, len(points), f"{undisturbed * 1000:.0f} ms", f"{mean(ratios):.1f}x", f"{max(ratios):.1f}x")
        worst = max(worst, *ratios)
    limit("the slowest point, in undisturbed runs,", worst, 3)

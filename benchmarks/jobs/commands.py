"""Check that the bulk commands take time in proportion to the threads, in flat memory.

Each command runs as a user would run it, in a process of its own, on an embedded database. Its CPU time
therefore includes the emulator's. The least of three runs on one thread is taken off, as the cost
of starting.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ..harness import heading, limit, row

USER = "alice"
COMMANDS = {  # Each runs on what the one before has left.
    "threads": ["threads"],
    "prune --all": ["prune", "--all", "--yes"],
    "delete --all": ["delete", "--all", "--yes"],
}
MAX_TIME_RATIO = 1.5
MAX_MEMORY_RATIO = 1.25


class Cost(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


async def fill(threads: int) -> None:
    """Store threads of one turn, which has three checkpoints and three writes."""
    # This runs in a process of its own, since a child's peak memory begins at its parent's.
    from foundry_saver import FoundryCheckpointSaver, acting_as
    from foundry_saver.testing.checks.graphs import Plain, line, says

    async with FoundryCheckpointSaver() as saver:
        graph = line(saver, Plain, {"reply": says("ok " * 150)})
        with acting_as(user_id=USER):
            for number in range(threads):
                await graph.ainvoke({"log": ["hello"]}, {"configurable": {"thread_id": f"thread-{number}"}})


def measure(threads: int) -> dict[str, Cost]:
    costs = {}
    with TemporaryDirectory() as folder:
        environment = os.environ | {"AGENTSERVER_STATE_ROOT": folder}
        subprocess.run([sys.executable, "-m", __name__, str(threads)], env=environment, check=True)
        for name, arguments in COMMANDS.items():
            command = [sys.executable, "-m", "foundry_saver", *arguments, "--user", USER, "--json"]
            with Path(folder, "report").open("w+") as report:
                process = subprocess.Popen(command, env=environment, stdout=report)
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
                report.seek(0)
                if process.returncode or len(json.load(report)["threads"]) != threads:
                    sys.exit(f"`{name}` did not deal with all {threads:,} threads.")
            peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            costs[name] = Cost(usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)
    return costs


def main(few: int = 1000, many: int = 10_000) -> None:
    starts = [measure(1) for _ in range(3)]
    measured = {threads: measure(threads) for threads in (few, many)}
    heading("Command", "Threads", "CPU seconds", "CPU ms a thread", "Peak MB")
    growth = {}
    for name in COMMANDS:
        figures, start_seconds = [], min(costs[name].cpu_seconds for costs in starts)
        for threads, costs in measured.items():
            seconds, megabytes = costs[name]
            each_ms = 1000 * (seconds - start_seconds) / (threads - 1)
            row(f"`{name}`", f"{threads:,}", f"{seconds:.1f}", f"{each_ms:.1f}", f"{megabytes:.0f}")
            figures.append((each_ms, megabytes))
        growth[name] = [large / small for small, large in zip(*figures, strict=True)]
    print()
    for name, (time, memory) in growth.items():
        limit(f"The growth in time a thread of `{name}`", time, MAX_TIME_RATIO)
        limit(f"The growth in memory of `{name}`", memory, MAX_MEMORY_RATIO)


if __name__ == "__main__":
    asyncio.run(fill(int(sys.argv[1])))

"""Do the bulk commands take time in proportion to the threads, in flat memory? Exits 1 if a limit is missed.

Each command runs as a user would run it, in a process of its own, on an embedded database. Its CPU time
therefore includes the emulator's. The least of three runs on one thread is taken off, as the cost
of starting.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

USER = "alice"
COMMANDS = {  # in this order, each on what the one before has left
    "threads": ["threads"],
    "prune --all": ["prune", "--all", "--yes"],
    "delete --all": ["delete", "--all", "--yes"],
}
MAX_TIME_RATIO = 1.5  # for each thread
MAX_MEMORY_RATIO = 1.25


class Cost(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


async def fill(threads: int) -> None:
    """Threads of one turn: three checkpoints and three writes."""
    # Imported in a process of its own: a child's peak memory would otherwise begin at its parent's.
    from foundry_saver import FoundryCheckpointSaver, acting_as
    from foundry_saver.checks.graphs import Plain, line, says

    async with FoundryCheckpointSaver() as saver:
        graph = line(saver, Plain, {"reply": says("ok " * 150)})
        with acting_as(user_id=USER):
            for number in range(threads):
                await graph.ainvoke({"log": ["hello"]}, {"configurable": {"thread_id": f"thread-{number}"}})


def measure(threads: int) -> dict[str, Cost]:
    costs = {}
    with TemporaryDirectory() as folder:
        environment = os.environ | {"AGENTSERVER_STATE_ROOT": folder, "FOUNDRY_HOSTING_ENVIRONMENT": ""}
        subprocess.run([sys.executable, __file__, "--fill", str(threads)], env=environment, check=True)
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


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs=2, default=[1000, 10_000], metavar=("FEW", "MANY"))
    parser.add_argument("--fill", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fill:
        asyncio.run(fill(options.fill))
        return True
    starts = [measure(1) for _ in range(3)]
    measured = {threads: measure(threads) for threads in options.threads}
    print("| Command | Threads | CPU seconds | CPU ms a thread | Peak MB |\n|---|---:|---:|---:|---:|")
    verdicts = {}
    for name in COMMANDS:
        rows, start_seconds = [], min(costs[name].cpu_seconds for costs in starts)
        for threads, costs in measured.items():
            seconds, megabytes = costs[name]
            each_ms = 1000 * (seconds - start_seconds) / (threads - 1)
            print(f"| `{name}` | {threads:,} | {seconds:.1f} | {each_ms:.1f} | {megabytes:.0f} |")
            rows.append((each_ms, megabytes))
        time, memory = (many / few for few, many in zip(*rows, strict=True))
        verdict = (
            f"{name}: time a thread grew {time:.2f} times (at most {MAX_TIME_RATIO}), "
            f"and memory {memory:.2f} times (at most {MAX_MEMORY_RATIO})"
        )
        verdicts[verdict] = time <= MAX_TIME_RATIO and memory <= MAX_MEMORY_RATIO
    print("", *(f"{'ok' if met else 'MISSED'}: {verdict}" for verdict, met in verdicts.items()), sep="\n")
    return all(verdicts.values())


if __name__ == "__main__":
    sys.exit(not main())

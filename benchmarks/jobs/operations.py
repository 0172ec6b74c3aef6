"""Time five everyday operations beside langchain-azure-ai's saver."""

from typing import Any

from foundry_saver.testing.checks.graphs import Plain, delta_state, line, log_of
from foundry_saver.testing.checks.harness import AnySaver
from foundry_saver.testing.checks.series import Series

from .. import served
from ..harness import heading, new_thread
from ..served import Step

SERVED = True


def nodes(count: int) -> dict[str, Any]:
    async def node(state: object) -> object:
        return {"log": ["x" * 100]}

    return {f"node-{number}": node for number in range(count)}


def run_line(state: type, count: int) -> Step:
    async def step(saver: AnySaver, config: Any) -> object:
        return await line(saver, state, nodes(count)).ainvoke({"log": []}, config, durability="sync")

    return step


async def state_history(saver: AnySaver, config: Any) -> object:
    return [each.values async for each in line(saver, Plain, nodes(48)).aget_state_history(config)]


async def reopen_delta(saver: AnySaver, config: Any) -> object:
    return await log_of(line(saver, delta_state(), nodes(49)), config)


async def store_writes(saver: AnySaver, config: Any) -> None:
    await (series := Series(saver, config)).put(0)
    for task in range(15):
        await series.write(0, f"task-{task:02}", [("log", task), ("next", None)])


def counter(saver: AnySaver) -> Any:
    """Compile a graph that stores five small checkpoints in each run."""

    async def add(count: int) -> int:
        return count + 1

    return line(saver, int, {f"node-{number}": add for number in range(3)})


async def run_many(saver: AnySaver, config: Any, checkpoints: int = 2000) -> None:
    graph = counter(saver)
    for _ in range(checkpoints // 5):
        await graph.ainvoke(0, config)


async def load_latest(saver: AnySaver, config: Any) -> object:
    found = await Series(saver, config).get()
    return found.metadata["step"], found.pending_writes


# The first step of each stores a thread, and the second is timed.
OPERATIONS: dict[str, tuple[Step | None, Step]] = {
    'Run of ten nodes, `durability="sync"`': (None, run_line(Plain, 10)),
    "`get_state_history` of 50 checkpoints": (run_line(Plain, 48), state_history),
    "Reopen a `DeltaChannel` 50 steps deep": (run_line(delta_state(), 49), reopen_delta),
    "Load a checkpoint with 30 pending writes": (store_writes, load_latest),
    "Latest of 2,000 checkpoints": (run_many, load_latest),
}


async def compare(bench: served.Served, name: str, prepare: Step | None, timed: Step, repeats: int) -> None:
    if prepare is None:
        await bench.compare(name, timed, lambda: [new_thread(), new_thread()], repeats)
        return
    threads = [new_thread(), new_thread()]
    for make, config in zip((bench.published, bench.ours), threads, strict=True):
        async with make() as saver:
            await prepare(saver, config)
    await bench.compare(name, timed, lambda: threads, repeats)


async def main(repeats: int = 5) -> None:
    heading("Job", *served.SAVERS, "Speed-up")
    async with served.connect() as bench:
        for name, (prepare, timed) in OPERATIONS.items():
            await compare(bench, name, prepare, timed, repeats)

"""Measure the saver's memory, as a thread grows long and as one saver serves many threads."""

import asyncio
import tracemalloc

import psutil

from .. import chat, served
from ..harness import heading, new_thread, row
from .operations import load_latest, run_many

SERVED = SLOW = True


async def of_many_threads(bench: served.Served, threads: int) -> None:
    heading("Threads of one turn", "Resident MB")
    async with bench.ours() as saver:
        graph = chat.agent(saver, "deep")

        async def talk(count: int) -> None:
            for _ in range(count):
                await chat.turn(graph, new_thread(), 1)

        for fifth in range(1, 6):
            await asyncio.gather(*(talk(threads // 50) for _ in range(10)))
            row(f"{fifth * threads // 5:,}", f"{psutil.Process().memory_info().rss / 1e6:.0f}")


async def of_latest(bench: served.Served, checkpoints: int) -> None:
    heading("Checkpoints", "Peak MB allocated to find the latest")
    for count in (checkpoints // 16, checkpoints // 4, checkpoints):
        async with bench.ours() as saver:
            config = new_thread()
            await run_many(saver, config, count)
            tracemalloc.start()
            await load_latest(saver, config)
            row(f"{count:,}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.2f}")
            tracemalloc.stop()


async def main(threads: int = 5000, checkpoints: int = 2000) -> None:
    async with served.connect() as bench:
        await of_many_threads(bench, threads)
        print()
        await of_latest(bench, checkpoints)

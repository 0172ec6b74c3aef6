"""How long the inspector's pages take with 1,000 items, and with 100,000.

Each size is stored twice: as one long thread, and as threads of ten items. Filling them takes minutes.
"""

import argparse
import asyncio
import time
import urllib.request
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver

SMALL = 1_000
SAMPLES = 3
ITEMS_PER_STEP = 5  # a checkpoint, and the writes of one task
THREAD = {"store": "app/0", "user": "default"}
CHECKPOINT = "c000001"

PAGES = {
    "one thread": {
        "its items": ("", THREAD),
        "its items, last page": ("", THREAD | {"items_page": 10**6}),
        "its items, searched": ("", THREAD | {"keys_like": "step=1"}),
        "one item": ("", THREAD | {"key": f"/{CHECKPOINT}"}),
        "threads": ("threads", {}),
        "the thread": ("threads/thread", THREAD),
        "one checkpoint": ("threads/checkpoint", THREAD | {"checkpoint": CHECKPOINT}),
    },
    "many threads": {
        "stores": ("", {}),
        "threads": ("threads", {}),
        "threads, searched": ("threads", {"id_like": "7"}),
        "a thread": ("threads/thread", THREAD),
        "requests, searched": ("requests", {"keys_like": CHECKPOINT}),
    },
}


async def fill(emulator, threads, steps):
    async with FoundryCheckpointSaver(transport=emulator.transport(), store_name_prefix="app") as saver:
        for thread in range(threads):
            config = {"configurable": {"thread_id": str(thread), "checkpoint_ns": ""}}
            for step in range(steps):
                values = {"messages": [HumanMessage("x" * 200)]}
                checkpoint = empty_checkpoint() | {"id": f"c{step:06}", "channel_values": values}
                config = await saver.aput(config, checkpoint, {"source": "loop", "step": step}, {})
                await saver.aput_writes(config, [("messages", "x")] * (ITEMS_PER_STEP - 1), "task")


def milliseconds(address):
    def once():
        start = time.perf_counter()
        with urllib.request.urlopen(address) as reply:
            reply.read()
        return 1000 * (time.perf_counter() - start)

    return median(once() for _ in range(SAMPLES))


def measure(shape, items):
    steps = items // ITEMS_PER_STEP
    with TemporaryDirectory() as folder, Emulator(Path(folder) / "db") as emulator:
        asyncio.run(fill(emulator, *((1, steps) if shape == "one thread" else (steps // 2, 2))))
        with emulator.serve() as server:
            return [
                milliseconds(f"{server.control_url}/{path}?{urlencode(query)}")
                for path, query in PAGES[shape].values()
            ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    items = parser.parse_args().items
    for shape, pages in PAGES.items():
        print(f"{shape:<24}{SMALL:>11,}{items:>11,}")
        for name, small, large in zip(pages, measure(shape, SMALL), measure(shape, items), strict=True):
            print(f"  {name:<22}{small:>8.0f} ms{large:>8.0f} ms{large / small:>7.1f}x")


if __name__ == "__main__":
    main()

"""Time the inspector's pages with 1,000 items, and with 100,000.

Each size is stored twice: as one long thread, and as threads of ten items. Filling them takes minutes.
"""

import urllib.request
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver

from ..harness import heading, medians, row

SLOW = True
SMALL = 1_000
SAMPLES = 3
ITEMS_PER_STEP = 5  # A step stores a checkpoint, and the writes of one task.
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


def fetch(address):
    with urllib.request.urlopen(address) as reply:
        reply.read()


async def measure(shape, items):
    steps = items // ITEMS_PER_STEP
    with TemporaryDirectory() as folder, Emulator(Path(folder) / "db") as emulator:
        await fill(emulator, *((1, steps) if shape == "one thread" else (steps // 2, 2)))
        with emulator.serve() as server:
            pages = (
                f"{server.control_url}/{path}?{urlencode(query)}" for path, query in PAGES[shape].values()
            )
            return await medians(*(partial(fetch, page) for page in pages), repeats=SAMPLES)


async def main(items: int = 100_000) -> None:
    heading("Stored as", "Page", f"{SMALL:,} items", f"{items:,} items", "Ratio")
    for shape, pages in PAGES.items():
        times = await measure(shape, SMALL), await measure(shape, items)
        for name, small, large in zip(pages, *times, strict=True):
            row(shape, name, f"{1000 * small:.0f} ms", f"{1000 * large:.0f} ms", f"{large / small:.1f}")

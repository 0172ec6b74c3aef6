"""Check that the emulator's cost stays flat as a store grows.

Requests go through the in-process transport, so that no HTTP overhead hides the database's share. Both
stores are files, written under a frozen clock so that every item ties, and are timed in turns.
"""

import asyncio
import base64
import json
import random
import ssl
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import urlencode

import aiohttp
import psutil
import typer
from azure.core.pipeline.transport import AioHttpTransport
from azure.core.rest import HttpRequest

from foundry_emulator import Clock, Emulator

from ..harness import heading, limit, medians, row

SMALL = 1_000
SAMPLES = 1_000
SERVED_REQUESTS = 12_000  # This many fill the journal.
MAX_TIME_RATIO = 2
MAX_MEMORY_RATIO = 1.1
MAX_START_MS = 20


def segment(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


class Store:
    """Its items are 1 kB. Tag `all` matches every one, `half` every other, and `group` a run of twenty."""

    def __init__(self, transport, endpoint, size):
        self.transport, self.endpoint, self.size = transport, endpoint, size
        self.random = random.Random(0)
        self.cursors = []  # The last few pages are left out.

    async def send(self, method, path, body=None, **query):
        url = f"{self.endpoint}/storage/state_stores{path}?{urlencode({'api-version': 'v1', **query})}"
        headers = {"Authorization": "Bearer benchmark"}
        response = await self.transport.send(HttpRequest(method, url, headers=headers, json=body))
        response.raise_for_status()
        return response.json()

    async def fill(self):
        await self.send("POST", "", {"name": "s"})
        for start in range(0, self.size, 100):  # Writes that wait together share a commit.
            await asyncio.gather(*map(self.put, range(self.size)[start : start + 100]))
        self.cursors = (await self.walk())[:-5]

    async def walk(self):
        page, cursors = await self.page(), []
        while page["has_more"]:
            cursors.append(page["last_id"])
            page = await self.page(after=page["last_id"])
        return cursors

    def any_number(self):
        return self.random.randrange(self.size)

    def path(self, number):
        return f"/{segment('s')}/items/{segment(f'item-{number}')}"

    def get(self, number):
        return self.send("GET", self.path(number))

    def put(self, number):
        tags = {"all": "1", "half": str(number % 2), "group": str(number // 20)}
        return self.send("PUT", self.path(number), {"value": {"text": "x" * 1000}, "tags": tags})

    def page(self, tags=None, **query):
        query |= {f"tags.{name}": value for name, value in (tags or {}).items()}
        return self.send("GET", f"/{segment('s')}/items:keys", **query)

    def page_at_any_depth(self, **tags):
        return self.page(tags, after=self.random.choice(self.cursors))


REQUESTS = {
    "get": lambda store: store.get(store.any_number()),
    "put, replacing": lambda store: store.put(store.any_number()),
    "page, any depth": lambda store: store.page_at_any_depth(),
    "filtered page, first": lambda store: store.page({"all": 1}),
    "filtered page, deepest": lambda store: store.page({"all": 1}, after=store.cursors[-1]),
    "filtered page, any depth": lambda store: store.page_at_any_depth(all=1),
    "page, two common tags": lambda store: store.page({"all": 1, "half": 0}),
    "page, a common and a rare tag": lambda store: store.page({"all": 1, "group": store.any_number() // 20}),
    "put, new": lambda store: store.put(store.size + store.random.getrandbits(40)),
}


async def server_megabytes(database, profile, size):
    """Return the resident memory of a `serve` process that has listed, read and written the store."""
    options = ["--json", "--port", "0", "--clock", "manual", "--database", database, "--profile", profile]
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "foundry_emulator", "serve", *options, stdout=subprocess.PIPE
    )
    try:
        announced = json.loads(await server.stdout.readline())
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=announced["ca_file"]))
        async with AioHttpTransport(session=aiohttp.ClientSession(connector=connector)) as transport:
            store = Store(transport, announced["endpoint"], size)
            await store.walk()
            for _ in range(SERVED_REQUESTS // 2):
                await store.get(store.any_number())
                await store.put(store.any_number())
        return psutil.Process(server.pid).memory_info().rss / 1e6
    finally:
        server.terminate()
        await server.wait()


async def start_ms(profile):
    """Return the time from `Emulator()` to its first reply, once its modules are imported."""
    start = time.perf_counter()
    async with Emulator(profile=profile) as emulator:
        await Store(emulator.transport(), emulator.endpoint, 0).send("POST", "", {"name": "s"})
        return (time.perf_counter() - start) * 1000


async def compare(files, profile):
    """Return the median time of each request and the server's memory, for both stores."""
    figures = {}
    async with AsyncExitStack() as stack:
        stores = []
        for size, file in files.items():
            emulator = await stack.enter_async_context(Emulator(file, profile=profile, clock=Clock.manual()))
            stores.append(Store(emulator.transport(), emulator.endpoint, size))
            await stores[-1].fill()
        for name, request in REQUESTS.items():
            times = await medians(*(partial(request, store) for store in stores), repeats=SAMPLES)
            figures[f"{name} (ms)"] = [1000 * seconds for seconds in times]
    return figures, [await server_megabytes(file, profile, size) for size, file in files.items()]


async def main(items: Annotated[int, typer.Option(min=SMALL + 1)] = 100_000, profile: str = "hosted") -> None:
    first, *later = [await start_ms(profile) for _ in range(51)]
    with TemporaryDirectory() as folder:
        files = {size: Path(folder, f"{size}.db") for size in (SMALL, items)}
        times, memory = await compare(files, profile)
        start = time.perf_counter()
        async with Emulator(files[items]):
            seconds, megabytes = time.perf_counter() - start, files[items].stat().st_size / 1e6
    heading("", f"{SMALL:,} items", f"{items:,} items", "Ratio")
    for name, (small, large) in (times | {"server memory (MB)": memory}).items():
        row(name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}")
    print(f"\nOpening the larger file, of {megabytes:.0f} MB, takes {seconds * 1000:.1f} ms.")
    print(f"The first emulator of a process answers in {first:.1f} ms.\n")
    limit("The time to a new emulator's first reply, in ms,", median(later), MAX_START_MS)
    limit(
        "The greatest ratio of times", max(large / small for small, large in times.values()), MAX_TIME_RATIO
    )
    limit("The ratio of memory", memory[1] / memory[0], MAX_MEMORY_RATIO)

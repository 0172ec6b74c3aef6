"""Does the emulator's cost stay flat as a store grows? Exits 1 if a limit is missed.

Requests go through the in-process transport, so that no HTTP overhead hides the database's share. Both
stores are files, written under a frozen clock so that every item ties, and are timed in turns.
"""

import argparse
import asyncio
import base64
import json
import random
import ssl
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import aiohttp
import psutil
from azure.core.pipeline.transport import AioHttpTransport
from azure.core.rest import HttpRequest

from foundry_emulator import Clock, Emulator

SMALL = 1_000
SAMPLES = 1_000
SERVED_REQUESTS = 12_000  # enough to fill the journal
MAX_TIME_RATIO = 2
MAX_MEMORY_RATIO = 1.1
MAX_START_MS = 20


def segment(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


class Store:
    """Items of 1 kB. Tag `all` matches every one, `half` every other, and `group` a run of twenty."""

    def __init__(self, transport, endpoint, size):
        self.transport, self.endpoint, self.size = transport, endpoint, size
        self.random = random.Random(0)
        self.cursors = []  # those of every page but the last few

    async def send(self, method, path, body=None, **query):
        url = f"{self.endpoint}/storage/state_stores{path}?{urlencode({'api-version': 'v1', **query})}"
        headers = {"Authorization": "Bearer benchmark"}
        response = await self.transport.send(HttpRequest(method, url, headers=headers, json=body))
        response.raise_for_status()
        return response.json()

    async def fill(self):
        await self.send("POST", "", {"name": "s"})
        for number in range(self.size):
            await self.put(number)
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


JOBS = {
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


async def median_ms(job, stores):
    samples = {store: [] for store in stores}
    for _ in range(SAMPLES):
        for store in stores:
            start = time.perf_counter()
            await job(store)
            samples[store].append((time.perf_counter() - start) * 1000)
    return [median(samples[store]) for store in stores]


async def server_megabytes(database, profile, size):
    """Resident memory of a `serve` process that has listed the whole store, then read and written it."""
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
    """From `Emulator()` to its first reply, once its modules are imported."""
    start = time.perf_counter()
    async with Emulator(profile=profile) as emulator:
        await Store(emulator.transport(), emulator.endpoint, 0).send("POST", "", {"name": "s"})
        return (time.perf_counter() - start) * 1000


def report(name, small, large, limit):
    """Print a row, and say whether it is within the limit."""
    within = large / small <= limit
    print(f"{name:<36}{small:>10.2f}{large:>10.2f}{large / small:>8.2f}{'' if within else f'  over {limit}'}")
    return within


async def main(folder, profile, large):
    first, *later = [await start_ms(profile) for _ in range(51)]
    print(f"A fresh emulator answers in {median(later):.1f} ms, the first of a process in {first:.1f} ms.\n")
    verdicts = [median(later) < MAX_START_MS]

    files = {size: folder / f"{size}.db" for size in (SMALL, large)}
    print(f"{'Items':<36}{SMALL:>10,}{large:>10,}{'ratio':>8}")
    async with AsyncExitStack() as stack:
        stores = []
        for size, file in files.items():
            emulator = await stack.enter_async_context(Emulator(file, profile=profile, clock=Clock.manual()))
            stores.append(Store(emulator.transport(), emulator.endpoint, size))
            await stores[-1].fill()
        for name, job in JOBS.items():
            verdicts.append(report(f"{name} (ms)", *await median_ms(job, stores), MAX_TIME_RATIO))
    memory = [await server_megabytes(file, profile, size) for size, file in files.items()]
    verdicts.append(report("server memory (MB)", *memory, MAX_MEMORY_RATIO))

    start = time.perf_counter()
    async with Emulator(files[large]):
        seconds, megabytes = time.perf_counter() - start, files[large].stat().st_size / 1e6
    print(
        f"\nOpening the larger file ({megabytes:.0f} MB), which checks it for damage, takes {seconds:.2f} s."
    )
    return all(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="hosted")
    parser.add_argument("--items", type=int, default=100_000, help="size of the larger store")
    arguments = parser.parse_args()
    if arguments.items <= SMALL:
        parser.error(f"--items must be over {SMALL}")
    with TemporaryDirectory() as folder:
        sys.exit(0 if asyncio.run(main(Path(folder), arguments.profile, arguments.items)) else 1)

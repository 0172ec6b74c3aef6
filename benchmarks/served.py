"""A job with `SERVED = True` reaches an emulator in another process over TLS, as it would reach Foundry."""

import asyncio
import logging
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
from azure.identity.aio import DefaultAzureCredential

from foundry_saver import FoundryCheckpointSaver

from .harness import row

ROUND_TRIP_SECONDS = 0.02
SAVERS = ("langchain-azure-ai 1.2.12", "foundry-statestore")

Step = Callable[[Any, Any], Awaitable[object]]  # It is given a saver and a thread's config.


class Sample(NamedTuple):
    seconds: float
    requests: float
    result: object

    def __str__(self) -> str:
        return f"{self.seconds * 1000:,.0f} ms, {self.requests:,.0f} requests"


def middle(samples: list[Sample]) -> Sample:
    """Return the sample with the median time."""
    return sorted(samples, key=lambda sample: sample.seconds)[len(samples) // 2]


async def command(*arguments: str) -> None:
    """Run `foundry-saver` in a process of its own, which finds the emulator as this one does."""
    words = [sys.executable, "-m", "foundry_saver", *arguments]
    result = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"`{arguments[0]}` failed: {result.stderr}")


class Served(NamedTuple):
    controls: aiohttp.ClientSession
    credential: Any

    def published(self) -> Any:
        from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published

        return Published(self.credential)

    def ours(self) -> FoundryCheckpointSaver:
        return FoundryCheckpointSaver(self.credential, require_user=False)

    async def measure(self, work: Awaitable[object]) -> Sample:
        """Time some work and count its requests, each of which is delayed by a round trip."""
        fault = {"effect": "latency", "seconds": ROUND_TRIP_SECONDS}
        rule = await (await self.controls.post("faults", json=fault)).json()
        started = time.perf_counter()
        try:
            result = await work
            seconds = time.perf_counter() - started
        finally:
            rule = await (await self.controls.delete(f"faults/{rule['id']}")).json()
        return Sample(seconds, rule["fired"], result)

    async def compare(
        self, name: str, timed: Step, threads: Callable[[], list[Any]], repeats: int
    ) -> tuple[Sample, Sample]:
        """Print a row with the median samples of the published saver and ours, and return them.

        Each sample has a new saver. `threads` gives a config for each of the two, which take turns.
        """
        samples: list[list[Sample]] = [[], []]
        for _ in range(repeats):
            for make, config, own in zip((self.published, self.ours), threads(), samples, strict=True):
                async with make() as saver:
                    own.append(await self.measure(timed(saver, config)))
        if samples[0][0].result != samples[1][0].result:
            raise SystemExit(f"{name}: the two savers disagree.")
        theirs, ours = map(middle, samples)
        row(name, theirs, ours, f"{theirs.seconds / ours.seconds:.1f}x")
        return theirs, ours


@asynccontextmanager
async def connect() -> AsyncIterator[Served]:
    logging.getLogger("azure").setLevel(logging.ERROR)  # The SDK warns of every 404 and 409.
    # This variable is set only under `foundry-emulator run`, whose stand-in identity the credential finds.
    controls = aiohttp.ClientSession(os.environ["FOUNDRY_EMULATOR_CONTROL_URL"] + "/", raise_for_status=True)
    async with controls, DefaultAzureCredential() as credential:
        yield Served(controls, credential)

"""Runs scenarios side by side on all the cores, which is safe since each has an emulator of its own."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from itertools import product

from . import savers
from .runner import Outcome, on_emulator

MAX_WORKERS = 8  # Each imports LangGraph, which takes longer than more of them would save.


async def on_emulators(
    names: list[str], profiles: list[str], saver_name: str, seed: int, call_id: str | None
) -> AsyncIterator[Outcome]:
    """Yield the outcome of each scenario under each profile, in that order."""
    cores = min(os.cpu_count() or 1, MAX_WORKERS)
    workers = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker)
    try:
        with _ignoring_ctrl_c():  # Workers inherit this, so one that is still importing prints no traceback.
            jobs = [
                workers.submit(_run, name, profile, saver_name, seed, call_id)
                for name, profile in product(names, profiles)
            ]
        for job in jobs:
            yield await asyncio.wrap_future(job)
    finally:
        workers.shutdown(cancel_futures=True)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C may end it at once, as it has nothing to clean up.
    logging.basicConfig(handlers=[logging.NullHandler()])  # The scenarios cause failures on purpose.
    os.environ.pop("FOUNDRY_HOSTING_ENVIRONMENT", None)  # With it, the Azure SDK would not be redirected.
    gc.freeze()  # The collector would otherwise spend a twentieth of the time on imported modules.


def _run(name: str, profile: str, saver_name: str, seed: int, call_id: str | None) -> Outcome:
    with redirect_stdout(sys.stderr):
        saver_type = savers.load(saver_name)
        with savers.calling_with(call_id):
            return asyncio.run(on_emulator(name, profile, saver_type, seed))

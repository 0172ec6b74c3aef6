"""Makes a read wait for what this saver's runs are still storing in the same thread.

A program that leaves a stream early, or cancels it, does not wait for the run's last writes. Its next call
would read the state from before them, and the turn that followed would bury them.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .run import Run

# LangGraph gives a saver a checkpoint only once the one before it is stored, so between two calls a run can
# look idle. A read allows so long for a call that is sure to come, and for one that may.
SURE_SECONDS = 1.0
LIKELY_SECONDS = 0.03
CLOSING_SECONDS = 0.1  # A stream that was left is closed a moment later, and may store all its run only then.
MAX_WAIT_SECONDS = 10  # A write may hang until its retries are used up.


class Traffic:
    """The calls that runs are making to one thread."""

    def __init__(self) -> None:
        self.calls_begun = 0
        self.deletions = 0
        self.awaits_exit = False  # A run with `durability="exit"` has begun, and has stored nothing yet.
        self._calls_running = 0
        self._quiet_at = self._results_at = 0.0
        self._changed = asyncio.Event()

    @contextmanager
    def call_of(self, run: Run | None) -> Iterator[None]:
        """Count the block as a call that stores something."""
        if not (run and run.ns):  # A subgraph exits before the run that called it.
            self.awaits_exit = False
        self.calls_begun += 1
        self._calls_running += 1
        try:
            yield
        finally:
            self._calls_running -= 1
            patience = CLOSING_SECONDS if self.awaits_exit else _patience(run)
            self._quiet_at = asyncio.get_running_loop().time() + patience
            self._changed.set()

    def note_results(self) -> None:
        """Note that a task has finished, which shows that its run is still going on."""
        self._results_at = asyncio.get_running_loop().time()
        self._changed.set()

    async def settled(self) -> bool:
        """Wait until nothing is being stored and nothing more is expected, and tell whether that came about.

        Nobody has left a run whose tasks go on finishing, and it may never fall idle. So that ends the wait.
        """
        now = asyncio.get_running_loop().time
        began_at = now()
        if self.awaits_exit:
            self._quiet_at = began_at + CLOSING_SECONDS
        while self._calls_running or now() < self._quiet_at:
            if self._results_at > began_at + LIKELY_SECONDS or now() >= began_at + MAX_WAIT_SECONDS:
                return False
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(
                    began_at + MAX_WAIT_SECONDS if self._calls_running else self._quiet_at
                ):
                    await self._changed.wait()
        return True


def _patience(run: Run | None) -> float:
    if run is None or run.has_gap or run.upkeep.refusal:
        return 0
    if run.is_behind or run.has_only_stub:
        return SURE_SECONDS
    return LIKELY_SECONDS if run.may_have_child else 0

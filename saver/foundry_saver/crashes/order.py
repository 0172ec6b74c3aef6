"""LangGraph sends some writes side by side. They are stored in a fixed order, so that a run can be repeated.

A turn's `Command` comes first. Then, in each graph, a checkpoint is followed by the results of its tasks in
the order of their paths, and those by the next checkpoint. What a subgraph stores comes just before the
result of the task that called it.

A task is known only once it has begun. So on a busy machine, one whose thread starts late can be overtaken.
"""

import asyncio
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any

from langgraph.types import Command, Durability

from .recovery import answers_by_id

PATIENCE_SECONDS = 2  # A write waits no longer for the others, in case one of them never comes.

COMMAND = "command"


class WriteOrder:
    """This knows which of a turn's writes are settled, which is to say stored or no longer expected.

    A write is known by a key: `COMMAND`, a checkpoint's id, or a task's id.
    """

    def __init__(self, given: Any, durability: Durability) -> None:
        self._futures: dict[str, Future[None]] = {}
        self._is_over = False
        if not _is_stored_alone(given, durability):
            self.settle(COMMAND)

    def expect(self, key: str) -> None:
        """Expect a write that was settled before, as when a task is retried."""
        if self._future(key).done():
            del self._futures[key]

    def settle(self, *keys: str) -> None:
        """Release whatever waits for these writes."""
        for key in keys:
            with suppress(InvalidStateError):
                self._future(key).set_result(None)

    def end(self) -> None:
        """Expect nothing more."""
        self._is_over = True
        self.settle(*list(self._futures))

    def wait(self, keys: list[str]) -> None:
        """Wait until these writes are settled."""
        if (futures := self._open(keys)) and wait(futures, PATIENCE_SECONDS).not_done:
            self._give_up(keys)

    async def until(self, keys: list[str]) -> None:
        """Do as `wait` does, without blocking the event loop."""
        if futures := self._open(keys):
            _, pending = await asyncio.wait(map(asyncio.wrap_future, futures), timeout=PATIENCE_SECONDS)
            if pending:
                self._give_up(keys)

    def _give_up(self, keys: list[str]) -> None:
        self.settle(*keys)

    def _open(self, keys: list[str]) -> list[Future[None]]:
        futures = [future for future in map(self._future, keys) if not future.done()]
        return [] if self._is_over else futures

    def _future(self, key: str) -> Future[None]:
        return self._futures.setdefault(key, Future())


def _is_stored_alone(given: Any, durability: Durability) -> bool:
    """Say whether LangGraph is sure to store this input as a write of its own."""
    if not isinstance(given, Command):
        return False
    if given.update or given.goto:
        return True
    # An answer is stored only with its task's result if it names an interrupt, or was used before the exit.
    return given.resume is not None and not answers_by_id(given.resume) and durability != "exit"

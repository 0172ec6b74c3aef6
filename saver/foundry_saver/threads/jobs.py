"""Work that follows a call and that nobody waits for. Its failure is logged, and fails nothing else."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from ..client.api import NoSuchStore
from ..client.concurrency import Work
from ..errors import SaverError
from .stores import Address

logger = logging.getLogger("foundry_saver")


@dataclass
class _Queue:
    waiting: dict[Hashable, Callable[[], Work[None]]] = field(default_factory=dict)
    emptied: asyncio.Event = field(default_factory=asyncio.Event)


class Jobs:
    """A thread's jobs of one name run one at a time. A job replaces a waiting one that has its key."""

    def __init__(self, spawn: Callable[[Work[object]], None]) -> None:
        self._spawn = spawn
        self._queues: dict[Address, dict[str, _Queue]] = {}

    def start(self, address: Address, name: str, key: Hashable, job: Callable[[], Work[None]]) -> None:
        """Queue a job."""
        queues = self._queues.setdefault(address, {})
        if name not in queues:
            queues[name] = _Queue()
            self._spawn(self._drain(address, name))
        queues[name].waiting[key] = job

    async def finished(self, address: Address, name: str | None = None) -> None:
        """Wait for a thread's jobs, or only for those of one name."""
        for own, queue in list(self._queues.get(address, {}).items()):
            if name in (None, own):
                await queue.emptied.wait()

    async def _drain(self, address: Address, name: str) -> None:
        queues = self._queues[address]
        queue = queues[name]
        try:
            while queue.waiting:
                try:
                    await queue.waiting.pop(next(iter(queue.waiting)))()
                except NoSuchStore:
                    pass  # The thread has been deleted.
                except SaverError as error:
                    logger.warning("The background %s failed, and a later turn tries again. %s", name, error)
        finally:
            queue.emptied.set()
            del queues[name]
            if not queues:
                del self._queues[address]

"""A job is work that follows a call, and that nobody waits for. Its failure is logged, and fails no call."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ..errors import SaverError
from .concurrency import CALLER_LOOP, Work

logger = logging.getLogger("foundry_saver")

Job = Callable[[], Work[None]]


class _Queue(NamedTuple):
    waiting: dict[Hashable, Job]
    task: asyncio.Task[None]


class Jobs:
    """Jobs that have the same subject and name run one at a time. A subject is a thread or a memory."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, dict[str, _Queue]] = {}

    def start(self, subject: Hashable, name: str, key: Hashable, job: Job) -> None:
        """Queue a job. It replaces a waiting one that has its key."""
        queues = self._queues.setdefault(subject, {})
        if name not in queues:
            queues[name] = _Queue({}, asyncio.create_task(self._drain(subject, name)))
        queues[name].waiting[key] = job

    async def finished(self, subject: Hashable, name: str | None = None) -> None:
        """Wait for a subject's jobs, or only for those of one name."""
        for own_name, queue in list(self._queues.get(subject, {}).items()):
            if name in (None, own_name):
                await asyncio.wait([queue.task])

    async def all_finished(self) -> None:
        """Wait until no job is left."""
        while self._running():
            await asyncio.wait(self._running())

    def _running(self) -> list[asyncio.Task[None]]:
        # A task that was cancelled before it began leaves its queue behind.
        tasks = (queue.task for queues in self._queues.values() for queue in queues.values())
        return [task for task in tasks if not task.done()]

    async def _drain(self, subject: Hashable, name: str) -> None:
        CALLER_LOOP.set(None)  # The caller is no longer waiting.
        queues = self._queues[subject]
        waiting = queues[name].waiting
        try:
            while waiting:
                oldest = next(iter(waiting))
                job = waiting.pop(oldest)
                try:
                    await job()
                except SaverError as error:
                    logger.warning("The background %s failed, and a later call tries again. %s", name, error)
        finally:
            del queues[name]
            if not queues:
                del self._queues[subject]

"""A line about each thread."""

import asyncio
from dataclasses import dataclass

from ..client.api import MAX_CONCURRENT_REQUESTS
from ..client.connection import Json
from ..errors import ConfigurationError, DamagedThreadError
from ..format.records import CheckpointRecord
from ..threads.survey import Survey, place
from ..threads.thread import Thread
from ..threads.upkeep import Progress
from .catalog import Catalog
from .contents import Contents, for_each, halt


@dataclass(frozen=True)
class Summary:
    thread_id: str
    store: str
    user_isolation: bool
    checkpoints: int | None
    last_activity: int | None
    status: str
    next: list[str] | None


async def summarize(catalog: Catalog, progress: Progress) -> list[Summary]:
    """The most recently active first. A store in which this user has nothing is left out."""
    turns = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)  # bounds how many listings are held at once

    async def of_store(store: Json) -> Summary | None:
        async with turns:
            return await _summary(await catalog.thread_in(store))

    found = filter(None, await for_each(await catalog.stores(), of_store, progress))
    return sorted(found, key=lambda each: (-(each.last_activity or 0), each.thread_id))


async def _summary(thread: Thread) -> Summary | None:
    identity = (thread.address.thread_id, thread.store_name, thread.stores.settings.user_isolation)
    try:
        survey = await Survey.of(thread)
    except ConfigurationError:
        return Summary(*identity, None, None, "newer format", None)
    if not survey.entries:
        return None
    try:
        status, next_nodes = await _standing(thread, survey)
    except DamagedThreadError:
        status, next_nodes = "damaged", None
    checkpoints = sum(map(len, survey.namespaces.values()))
    return Summary(
        *identity, checkpoints, max(each.updated_at for each in survey.entries), status, next_nodes
    )


async def _standing(thread: Thread, survey: Survey) -> tuple[str, list[str] | None]:
    survey.require_finished()
    head = survey.heads.get("")
    if head is None or (record := await thread.read_listed(head, CheckpointRecord)) is None:
        return "unknown", None
    next_nodes = Contents.of(thread, record).next_nodes
    halted = halt([write for write in survey.writes if place(write) == place(head)])
    return halted or (
        "unknown" if next_nodes is None else "pending" if next_nodes else "finished"
    ), next_nodes

"""Finds the threads in an emulator, of every user and under every prefix."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from email.utils import formatdate
from typing import Any, NamedTuple

from foundry_emulator import ViewRequest

from ...client.api import Client
from ...client.caller import Caller
from ...client.connection import Json
from ...client.endpoint import Endpoint
from ...format import names, tags
from ...format.entries import Entry
from ...format.names import DEFAULT_PREFIX
from ...threads import Listing, Thread
from ..inspection.catalog import Catalog

SEARCHED_HASHES = 200  # It takes a listing to learn the id behind a hashed name.

_DESCRIPTION = "LangGraph checkpoints"  # Nothing else marks a store of the published saver.
_HASHED = re.compile(r".*/[0-9a-f]{64}", re.DOTALL)


class StoredThread(NamedTuple):
    """One user's part of a thread's store."""

    store: Json
    prefix: str
    user: str  # Empty without user isolation.
    items: int

    @property
    def name(self) -> str:
        """The store's name."""
        return str(self.store["name"])

    @property
    def short_name(self) -> str:
        """The thread's id, or the hash that stands for it."""
        return self.name.removeprefix(f"{self.prefix}/")


async def stored_threads(request: ViewRequest, store: str | None = None) -> list[StoredThread]:
    """Find the threads in one store or in all. The one with the newest item comes first."""
    threads = []
    for partition in await request.partitions(store):
        prefix = _prefix_of(partition.store)
        if prefix:
            threads.append(StoredThread(partition.store, prefix, partition.user, partition.items))
    return threads


async def with_id_like(
    request: ViewRequest, threads: list[StoredThread], typed: str
) -> tuple[list[StoredThread], int]:
    """Return the threads whose ids contain the text, and how many with hashed names were not searched."""
    search, found, hashes = request.folded(typed), [], 0
    for stored in threads:
        thread_id = stored.short_name
        is_hidden = search and _HASHED.fullmatch(stored.name)
        if is_hidden and stored.name == names.store_name(stored.prefix, typed.strip()):
            thread_id = search
        elif is_hidden:
            hashes += 1
            if hashes <= SEARCHED_HASHES:
                async with opened(request, stored) as thread:
                    thread_id += f" {thread.address.thread_id}"
        if search in request.folded(thread_id):
            found.append(stored)
    return found, max(0, hashes - SEARCHED_HASHES)


@asynccontextmanager
async def opened(request: ViewRequest, stored: StoredThread) -> AsyncIterator[Thread]:
    """Open a thread as its user, for reading only."""
    endpoint = Endpoint.in_process(request.transport())
    catalog = Catalog(endpoint, stored.prefix, Caller(user_id=stored.user or None))
    catalog.connection.keeps_users_apart = True  # The check would write, and this transport only reads.
    catalog.connection.date = formatdate(request.now, usegmt=True)  # Expiry is judged before any reply.
    try:
        yield await catalog.thread_in(stored.store)
    finally:
        await catalog.close()


async def listings_of(request: ViewRequest, stored: StoredThread, thread: Thread) -> tuple[Listing, Listing]:
    """List a thread in the store's order: all that is stored, and then only what a client would find."""
    entries = list(map(Entry.of, await request.listing(stored.name, stored.user)))
    whole, expired = Listing(thread, entries), await request.expired(stored.name, stored.user)
    if not expired:
        return whole, whole
    unexpired = replace(thread, client=_Unexpired(thread.client, expired))
    return whole, Listing(unexpired, [entry for entry in entries if entry.key not in expired])


class _Unexpired(Client):
    """The inspector's transport finds expired items, and a run would not."""

    def __init__(self, client: Client, expired: Collection[str]) -> None:
        super().__init__(client.connection, client.caller)
        self._expired = expired

    async def get_item(self, store: str, key: str) -> Json | None:
        return None if key in self._expired else await super().get_item(store, key)

    async def list_keys(self, *arguments: Any, **options: Any) -> AsyncGenerator[list[Json]]:
        async for page in super().list_keys(*arguments, **options):
            yield [entry for entry in page if entry["key"] not in self._expired]


def _prefix_of(store: Json) -> str | None:
    """Return the prefix of a thread's store, or None if the store holds something else."""
    name: str = store["name"]
    starts = [name[: slash.start()] for slash in re.finditer("(?<=.)/", name, re.DOTALL)]
    for start in starts:
        if tags.store_has_prefix(store, start):
            return start
    if DEFAULT_PREFIX in starts:
        return DEFAULT_PREFIX
    if starts and store.get("description") == _DESCRIPTION:
        return starts[-1] if _HASHED.fullmatch(name) else starts[0]
    return None

"""A catalog finds one user's threads and memories under a prefix, whatever settings their stores have."""

import asyncio
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, TypeVar

from ...client.api import Client
from ...client.caller import Caller
from ...client.connection import Connection, Json
from ...client.endpoint import Endpoint
from ...format import names
from ...store.collection import Collection
from ...store.items import Memories
from ...store.maintenance import find_memories
from ...threads import (
    NEVER_EXPIRES,
    Listing,
    Registry,
    Settings,
    Thread,
    Threads,
    address_of,
    describe,
    is_surely_under,
    stores_under,
)
from .inert import InertSerializer

if TYPE_CHECKING:
    from foundry_emulator import Emulator

T = TypeVar("T")

_NEEDED_FIELDS = ("name", "user_isolation", "item_ttl_seconds", "created_at")


class Catalog:
    """Commands and pages get every `Thread` here. It runs on their loop, so a copy can span two catalogs."""

    def __init__(self, endpoint: Endpoint, prefix: str, caller: Caller) -> None:
        self.endpoint, self.prefix, self.caller = endpoint, prefix, caller
        self.connection = Connection(endpoint)
        self.client = Client(self.connection, caller)  # All threads share its bound on requests.

    @property
    def exists(self) -> bool:
        """False for a database that nothing has made yet. Looking does not make it."""
        return self.endpoint.database is None or self.endpoint.database.exists()

    @property
    def has_user(self) -> bool:
        """Whether the caller names a user, by their id or by a call id."""
        return bool(self.caller.user_id or self.caller.call_id)

    def for_nobody(self) -> "Catalog":
        """Return the catalog of a caller who names no user, on the same connection."""
        nobodys = copy(self)
        nobodys.caller, nobodys.client = Caller(), Client(self.connection, Caller())
        return nobodys

    async def in_database(self, work: Callable[["Emulator"], T]) -> T:
        """Do to an emulator's file what no request to State Store can."""
        from foundry_emulator import Emulator

        def in_thread() -> T:
            with Emulator(self.endpoint.database) as emulator:
                return work(emulator)

        return await asyncio.to_thread(in_thread)

    async def other_users(self) -> list[str]:
        """Name the other users who have threads under the prefix. Only an emulator's file can tell."""
        if not self.endpoint.database:
            return []
        start_of_names = f"{self.prefix}/"[: names.HASHED_PREFIX_LENGTH]
        users = await self.in_database(lambda emulator: emulator.users(start_of_names))
        return [user for user in users if user != (self.caller.user_id or "default")]

    async def close(self) -> None:
        """Close the connection."""
        await self.connection.aclose()

    async def stores(self) -> list[Json]:
        """List the threads' stores. There may be very many, so only the fields that are used are kept."""
        if not self.exists:
            return []
        listed = {
            store["name"]: {field: store.get(field) for field in _NEEDED_FIELDS}
            | {"prefix_is_sure": is_surely_under(self.prefix, store)}
            async for store in stores_under(self.client, self.prefix)
        }
        return list(listed.values())

    async def find(self, thread_id: str) -> Thread | None:
        """Return the thread with this id, or with this hash in its store's name, if it has a store."""
        if not self.exists:
            return None
        is_hash = names.is_hash(thread_id)
        store = await describe(self.client, address_of(self.prefix, thread_id))
        if store:
            return await self.thread_in(store, None if is_hash else thread_id)
        for store in await self.stores() if is_hash else ():
            if store["name"].endswith(f"/{thread_id}"):
                return await self.thread_in(store)
        return None

    async def listing(self, thread_id: str) -> Listing | None:
        """List the thread that `find` finds, in whatever format it is."""
        thread = await self.find(thread_id)
        return await Listing.of(thread, any_format=True) if thread else None

    async def thread_in(self, store: Json, thread_id: str | None = None) -> Thread:
        """Return the thread in a store, with that store's own settings."""
        ttl = store.get("item_ttl_seconds") or NEVER_EXPIRES
        return await self._threads(bool(store.get("user_isolation")), ttl).in_store(store, thread_id)

    async def memories(self) -> Memories | None:
        """Return the memories under the prefix, or None if none was ever put."""
        return await find_memories(self.connection, self.client, self.prefix) if self.exists else None

    def new_memories(self, user_isolation: bool, item_ttl_seconds: int) -> Memories:
        """Return memories whose first write will create a store with these settings."""
        return Memories(
            Collection(self.connection, self.prefix, user_isolation, item_ttl_seconds), self.client
        )

    def new_thread(self, thread_id: str, user_isolation: bool, item_ttl_seconds: int) -> Thread:
        """Return a thread whose first write will create a store with these settings."""
        return self._threads(user_isolation, item_ttl_seconds).named(thread_id)

    def _threads(self, user_isolation: bool, item_ttl_seconds: int) -> Threads:
        """Give each thread caches of its own, so that they are freed with it."""
        registry = Registry(self.connection, Settings(self.prefix, user_isolation, item_ttl_seconds))
        return Threads(registry, InertSerializer(), self.client)

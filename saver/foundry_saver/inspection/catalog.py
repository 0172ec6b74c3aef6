"""A catalog finds one user's threads and memories under a prefix, whatever settings their stores have."""

from ..client.api import Client
from ..client.caller import Caller
from ..client.connection import Connection, Json
from ..client.endpoint import Endpoint
from ..format import names
from ..store.items import Memories
from ..store.maintenance import find_memories
from ..threads import (
    NEVER_EXPIRES,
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

    async def close(self) -> None:
        """Close the connection."""
        await self.connection.aclose()

    async def stores(self) -> list[Json]:
        """List the threads' stores. There may be very many, so only the fields that are used are kept."""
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
        if store := await describe(self.client, address_of(self.prefix, thread_id)):
            return await self.thread_in(store, None if is_hash else thread_id)
        for store in await self.stores() if is_hash else ():
            if store["name"].endswith(f"/{thread_id}"):
                return await self.thread_in(store)
        return None

    async def thread_in(self, store: Json, thread_id: str | None = None) -> Thread:
        """Return the thread in a store, with that store's own settings."""
        ttl = store.get("item_ttl_seconds") or NEVER_EXPIRES
        return await self._threads(bool(store.get("user_isolation")), ttl).in_store(store, thread_id)

    async def memories(self) -> Memories | None:
        """Return the memories under the prefix, or None if none was ever put."""
        return await find_memories(self.connection, self.client, self.prefix) if self.exists else None

    def new_thread(self, thread_id: str, user_isolation: bool, item_ttl_seconds: int) -> Thread:
        """Return a thread whose first write will create a store with these settings."""
        return self._threads(user_isolation, item_ttl_seconds).named(thread_id)

    def _threads(self, user_isolation: bool, item_ttl_seconds: int) -> Threads:
        """Give each thread caches of its own, so that they are freed with it."""
        registry = Registry(self.connection, Settings(self.prefix, user_isolation, item_ttl_seconds))
        return Threads(registry, InertSerializer(), self.client)

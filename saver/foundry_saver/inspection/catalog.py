"""The threads that one user has under one prefix, whatever settings their stores were made with."""

import re
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import cached_property

from ..client.api import Client
from ..client.caller import Caller
from ..client.connection import Connection, Json
from ..client.endpoint import Endpoint
from ..errors import ConfigurationError, DamagedThreadError, StoreRefusedError
from ..format import names, tags
from ..format.entries import Filter, Kind
from ..format.records import CheckpointRecord
from ..format.serializer import Serializer
from ..threads.activity import Activity
from ..threads.caches import Caches
from ..threads.fetching import fetch_listed
from ..threads.listing import scan
from ..threads.stores import NEVER_EXPIRES, Address, Settings, Stores
from ..threads.thread import Thread
from .inert import InertSerializer

_HASH = re.compile("[0-9a-f]{64}")


class Catalog:
    """Works on the caller's event loop, so that one copy can span two catalogs."""

    def __init__(self, target: Endpoint, prefix: str, caller: Caller) -> None:
        self.target, self.prefix, self.caller = target, prefix, caller
        self._naming = Stores(Settings(prefix, True, NEVER_EXPIRES))  # only the prefix bears on names
        self._resources = AsyncExitStack()

    @property
    def exists(self) -> bool:
        """False for an embedded database that nothing has made yet. Looking does not make it."""
        return self.target.database is None or self.target.database.exists()

    async def close(self) -> None:
        await self._resources.aclose()

    async def stores(self) -> list[Json]:
        listed = {store["name"]: store async for page in self._client.list_stores() for store in page}
        return list(filter(self._is_ours, listed.values()))

    async def find(self, thread_id: str) -> Thread | None:
        """`thread_id` may also be the hash in a store's name."""
        if not self.exists:
            return None
        for name in self._naming.address(thread_id).store_names:
            try:
                if store := await self._client.get_store(name):
                    return await self.thread_in(store, thread_id)
            except StoreRefusedError:
                if names.length(name) <= names.MAX_NAME_LENGTH:
                    raise
        if _HASH.fullmatch(thread_id):
            for store in await self.stores():
                if store["name"].endswith(f"/{thread_id}"):
                    return await self.thread_in(store)
        return None

    async def thread_in(self, store: Json, thread_id: str | None = None) -> Thread:
        name = store["name"]
        if thread_id is None:
            whole_prefix = name.startswith(f"{self.prefix}/")
            thread_id = name.removeprefix(f"{self.prefix}/") if whole_prefix else name.rpartition("/")[2]
        ttl = store.get("item_ttl_seconds") or NEVER_EXPIRES
        settings = Settings(self.prefix, bool(store.get("user_isolation")), ttl)
        thread = self._thread(Address(thread_id, (name,)), settings)
        if _HASH.fullmatch(thread_id):
            thread = replace(thread, address=Address(await _recorded_id(thread) or thread_id, (name,)))
        thread.stores.accept(thread.address, store)
        return thread

    def new_thread(self, thread_id: str, like: Thread) -> Thread:
        """Its store is made by the first write, with the isolation and the TTL of `like`."""
        return self._thread(
            self._naming.address(thread_id), replace(like.stores.settings, prefix=self.prefix)
        )

    @cached_property
    def _client(self) -> Client:
        connection = Connection(self.target)
        self._resources.push_async_callback(connection.aclose)
        return Client(connection, self.caller)

    def _thread(self, address: Address, settings: Settings) -> Thread:
        return Thread(
            address, self._client, Serializer(InertSerializer()), Stores(settings), Caches(), Activity()
        )

    def _is_ours(self, store: Json) -> bool:
        # The published saver cuts a long prefix from a hashed name, and leaves no tag to say what it was.
        start, _, rest = store["name"].rpartition("/")
        cut = start == self.prefix[: names.HASHED_PREFIX_LENGTH] and bool(_HASH.fullmatch(rest))
        return self._naming.is_ours(store) or (cut and tags.store_has_prefix(store, self.prefix) is None)


async def _recorded_id(thread: Thread) -> str | None:
    """Our checkpoints hold the id that a hashed name hides. The published saver's do not."""
    with suppress(ConfigurationError):  # a newer format, which whoever reads the thread will report
        for entry in await scan(thread, Filter(Kind.CHECKPOINT)):
            with suppress(DamagedThreadError):
                if not entry.is_published and (record := await fetch_listed(thread, entry, CheckpointRecord)):
                    return record.thread_id
    return None

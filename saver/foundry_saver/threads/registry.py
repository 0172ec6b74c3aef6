"""Where a thread id becomes a `Thread`."""

import threading
from contextlib import suppress

from cachetools import LRUCache
from langgraph.checkpoint.serde.base import SerializerProtocol

from ..client.api import Client
from ..client.caller import Caller, current_caller
from ..client.connection import Connection, Json
from ..errors import ConfigurationError, DamagedThreadError
from ..format import names
from ..format.entries import Filter, Kind, NewerFormatError
from ..format.records import CheckpointRecord
from ..format.serializer import Serializer
from .activity import Activity
from .batches import in_stages
from .caches import Caches
from .fetching import fetch_listed
from .jobs import Jobs
from .listing import scan
from .stores import Address, Settings, Stores, listed_address
from .thread import Thread

REMEMBERED_RUNS = 4096


class Registry:
    """Everything that is remembered of the threads under one prefix, for as long as a connection lasts."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        connection.warn_of_sdk_files(settings.prefix[: names.HASHED_PREFIX_LENGTH])
        self.connection = connection
        self.stores = Stores(settings)
        self.caches = Caches()
        self.jobs = Jobs(connection.spawn)
        self._lock = threading.Lock()
        self._activity: LRUCache[tuple[Caller, Address], Activity] = LRUCache(REMEMBERED_RUNS)

    def activity(self, caller: Caller, address: Address) -> Activity:
        with self._lock:
            if (caller, address) not in self._activity:
                self._activity[caller, address] = Activity()
            return self._activity[caller, address]


class Threads:
    """The threads as one saver call sees them. Who is calling is settled here, before any change of task."""

    def __init__(self, registry: Registry, serde: SerializerProtocol, client: Client | None = None) -> None:
        self._registry = registry
        self._serializer = Serializer(serde)
        self._client = client or Client(
            registry.connection, current_caller(registry.stores.settings.require_user)
        )

    def named(self, thread_id: object) -> Thread:
        if thread_id is None or thread_id == "":
            raise ConfigurationError("A thread_id is required, and must not be empty.")
        address = self._registry.stores.address(names.require_text("thread_id", str(thread_id)))
        return self._at(address, self._registry.activity(self._client.caller, address))

    async def all(self) -> list[Thread]:
        # Their activity is not kept, so as not to push out that of runs in progress.
        return [self._at(address, Activity()) for address in await self._registry.stores.all(self._client)]

    async def ids(self) -> dict[str, bool]:
        """Of the threads in which the caller has a checkpoint, with whether each is surely not a hash."""
        found = {}

        async def look(address: Address) -> None:
            thread = self._at(address, Activity())
            if entries := await scan(thread, Filter(Kind.CHECKPOINT), any_format=True):
                is_ours = not all(entry.is_published for entry in entries)
                found[await id_of(thread)] = is_ours or not names.is_hash(address.thread_id)

        await in_stages(look, [await self._registry.stores.all(self._client)])
        return found

    async def in_store(self, described: Json, thread_id: str | None = None) -> Thread:
        """The thread in a store that is known to exist."""
        address = listed_address(self._registry.stores.settings.prefix, described["name"])
        self._registry.stores.accept(address, described)
        address = address._replace(thread_id=thread_id or await id_of(self._at(address, Activity())))
        self._registry.stores.accept(address, described)
        return self._at(address, Activity())

    def _at(self, address: Address, activity: Activity) -> Thread:
        registry = self._registry
        return Thread(
            address, self._client, self._serializer, registry.stores, registry.caches, registry.jobs, activity
        )


async def id_of(thread: Thread) -> str:
    """Of a thread that was found by listing. Our checkpoints hold the id that a hashed name hides."""
    if names.is_hash(thread.address.thread_id):
        with suppress(NewerFormatError):  # whoever reads the thread will report it
            for entry in await scan(thread, Filter(Kind.CHECKPOINT)):
                with suppress(DamagedThreadError):
                    if not entry.is_published and (
                        own := await fetch_listed(thread, entry, CheckpointRecord)
                    ):
                        return own.thread_id or thread.address.thread_id
    return thread.address.thread_id

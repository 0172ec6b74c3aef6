"""Where a thread id becomes a `Thread`."""

import logging
from contextlib import suppress
from dataclasses import replace

from langgraph.checkpoint.serde.base import SerializerProtocol

from ..client.api import Client
from ..client.connection import Connection, Json
from ..errors import ConfigurationError, DamagedThreadError
from ..format import names
from ..format.entries import Filter, Kind, NewerFormatError
from ..format.records import CheckpointRecord
from ..format.serializer import Serializer
from .items import fetch_listed, in_stages
from .listing import scan
from .memory import Memory
from .stores import Address, Settings, address_of, listed_address, stores_under
from .thread import Thread

logger = logging.getLogger("foundry_saver")


class Registry:
    """What the threads under one prefix share, for as long as a connection lasts."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        if settings.has_default_ttl:
            settings = replace(settings, item_ttl_seconds=connection.endpoint.default_ttl_seconds)
        connection.warn_of_sdk_files(settings.prefix[: names.HASHED_PREFIX_LENGTH])
        self.connection = connection
        self.settings = settings
        self.memory = Memory(settings)


class Threads:
    """The threads as one saver call sees them. Who is calling is settled here, before any change of task."""

    def __init__(
        self,
        registry: Registry,
        serde: SerializerProtocol,
        client: Client,
        *,
        keep_last: int | None = None,
    ) -> None:
        self._registry = registry
        self._settings = registry.settings
        self._serializer = Serializer(serde)
        self._client = client
        self._keep_last = keep_last

    def named(self, thread_id: object) -> Thread:
        """Return the thread with this id, which need not exist."""
        if thread_id is None or thread_id == "":
            raise ConfigurationError("A thread_id is required, and must not be empty.")
        return self._at(address_of(self._settings.prefix, names.require_text("thread_id", str(thread_id))))

    async def all(self) -> list[Thread]:
        """Return every thread under the prefix, whether or not the caller has anything in it."""
        found = {}
        async for described in stores_under(self._client, self._settings.prefix):
            if bool(described.get("user_isolation")) == self._settings.user_isolation:
                found[described["name"]] = self._in(described)
            else:
                logger.warning(
                    "A thread was skipped, as its store has another user_isolation than the saver."
                )
        return sorted(found.values(), key=lambda thread: thread.address)

    async def ids(self) -> dict[str, bool]:
        """Return the ids of the threads in which the caller has a checkpoint.

        The value is False where an id may be the hash of a longer one that the published saver dropped.
        """
        found = {}

        async def look(thread: Thread) -> None:
            entries = await scan(thread, Filter(Kind.CHECKPOINT), any_format=True)
            if entries:
                is_ours = not all(entry.is_published for entry in entries)
                found[await _id_of(thread)] = is_ours or not names.is_hash(thread.address.thread_id)

        await in_stages(look, [await self.all()])
        return found

    async def in_store(self, described: Json, thread_id: str | None = None) -> Thread:
        """Return the thread in a store that is known to exist."""
        thread = self._in(described)
        return self._at(thread.address._replace(thread_id=thread_id or await _id_of(thread)))

    def _in(self, described: Json) -> Thread:
        thread = self._at(listed_address(self._settings.prefix, described["name"]))
        thread.store.accept(described)
        return thread

    def _at(self, address: Address) -> Thread:
        memory = self._registry.memory
        return Thread(
            address,
            self._settings,
            memory.store(address),
            self._client,
            self._serializer,
            memory,
            self._keep_last,
        )


async def _id_of(thread: Thread) -> str:
    """Find the id of a thread that was found by listing. Our checkpoints hold the id that a hash hides."""
    if names.is_hash(thread.address.thread_id):
        with suppress(NewerFormatError):  # Whoever reads the thread will report it.
            for entry in await scan(thread, Filter(Kind.CHECKPOINT)):
                with suppress(DamagedThreadError):
                    record = (
                        None if entry.is_published else await fetch_listed(thread, entry, CheckpointRecord)
                    )
                    if record:
                        return record.thread_id or thread.address.thread_id
    return thread.address.thread_id

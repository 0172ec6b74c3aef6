"""What a saver shares with the shallow copies that LangGraph makes of it: connections and caches."""

import threading

from cachetools import LRUCache
from langgraph.checkpoint.serde.base import SerializerProtocol

from .client.api import Client
from .client.caller import Caller, current_caller
from .client.connection import Connection
from .client.endpoint import Endpoint
from .client.session import Session
from .errors import ConfigurationError
from .format.names import HASHED_PREFIX_LENGTH
from .format.records import Record
from .threads.ledger import Ledger
from .threads.stores import Address, Settings, Stores
from .threads.thread import Thread

CACHE_BYTES = 32 << 20
RECORD_OVERHEAD_BYTES = 1024
REMEMBERED_RUNS = 4096


class Backend:
    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self.settings = settings
        self.session = Session(endpoint, lambda connection: Shared(connection, settings))

    def call(self, serde: SerializerProtocol) -> "Call":
        return Call(self.session, serde)


class Shared:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self.connection = connection
        connection.warn_of_sdk_files(settings.prefix[:HASHED_PREFIX_LENGTH])
        self.stores = Stores(settings)
        self.cache: LRUCache[str, Record] = LRUCache(CACHE_BYTES, _weight)
        self._lock = threading.Lock()
        self._ledgers: LRUCache[tuple[Caller, Address], Ledger] = LRUCache(REMEMBERED_RUNS)

    def ledger(self, caller: Caller, address: Address) -> Ledger:
        with self._lock:
            if (caller, address) not in self._ledgers:
                self._ledgers[caller, address] = Ledger()
            return self._ledgers[caller, address]


class Call:
    """One call of the saver. Who is calling is settled here, before any change of thread or task."""

    def __init__(self, session: Session[Shared], serde: SerializerProtocol) -> None:
        self.worker = session
        self._session = session.state()
        self._serde = serde
        self._client = Client(self._session.connection, current_caller())

    def thread(self, thread_id: object) -> Thread:
        if thread_id is None or thread_id == "":
            raise ConfigurationError("A thread_id is required, and must not be empty.")
        address = self._session.stores.address(str(thread_id))
        return self._thread_at(address, self._session.ledger(self._client.caller, address))

    async def all_threads(self) -> list[Thread]:
        # With ledgers of their own, so as not to push out those of runs in progress.
        return [
            self._thread_at(address, Ledger()) for address in await self._session.stores.all(self._client)
        ]

    def _thread_at(self, address: Address, ledger: Ledger) -> Thread:
        session = self._session
        return Thread(address, self._client, self._serde, ledger, session.stores, session.cache)


def _weight(record: Record) -> int:
    return record.size_bytes + RECORD_OVERHEAD_BYTES

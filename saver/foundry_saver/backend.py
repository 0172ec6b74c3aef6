"""What a saver shares with the shallow copies that LangGraph makes of it: connections and caches."""

import os
import threading
import weakref
from concurrent.futures import Future

from cachetools import LRUCache
from langgraph.checkpoint.serde.base import SerializerProtocol

from .client.api import Client
from .client.caller import Caller, current_caller
from .client.connection import Connection
from .client.target import Target
from .client.worker import Worker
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
    """Opens on first use, and again after it is closed or the process has forked."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target = target
        self.settings = settings
        self.worker_type = Worker
        self._lock = threading.Lock()
        self._session: Session | None = None

    def call(self, serde: SerializerProtocol) -> "Call":
        with self._lock:
            if self._session is None or self._session.pid != os.getpid():
                self._session = Session(self)
            return Call(self._session, serde)

    def close(self) -> Future[None] | None:
        with self._lock:
            session, self._session = self._session, None
        return session.worker.stop() if session and session.pid == os.getpid() else None


class Session:
    def __init__(self, backend: Backend) -> None:
        self.pid = os.getpid()
        self.connection = Connection(backend.target)
        if database := backend.target.database:
            from .client.embedded import mention_sdk_files

            mention_sdk_files(database, backend.settings.prefix[:HASHED_PREFIX_LENGTH])
        self.worker = backend.worker_type(self.connection.close)
        self.stores = Stores(backend.settings)
        self.cache: LRUCache[str, Record] = LRUCache(CACHE_BYTES, _weight)
        self._lock = threading.Lock()
        self._ledgers: LRUCache[tuple[Caller, Address], Ledger] = LRUCache(REMEMBERED_RUNS)
        weakref.finalize(self, self.worker.stop)

    def ledger(self, caller: Caller, address: Address) -> Ledger:
        with self._lock:
            if (caller, address) not in self._ledgers:
                self._ledgers[caller, address] = Ledger()
            return self._ledgers[caller, address]


class Call:
    """One call of the saver. Who is calling is settled here, before any change of thread or task."""

    def __init__(self, session: Session, serde: SerializerProtocol) -> None:
        self.worker = session.worker
        self._session = session
        self._serde = serde
        self._client = Client(session.connection, current_caller())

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

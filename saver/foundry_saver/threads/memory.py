"""All that a saver remembers between calls, for all its callers, in at most 64 MiB.

Under a host every turn has a new call id, and the saver cannot tell whose it is. So what is remembered is a
guess until the caller's own request confirms it, and forgetting costs requests but never an answer.
"""

import logging
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from ..client.caller import Caller
from ..client.stores import Store
from ..format.entries import Entry
from ..format.records import CheckpointRecord, Record
from .run import Upkeep
from .stores import Address, Settings
from .traffic import Traffic

logger = logging.getLogger("foundry_saver")

T = TypeVar("T")

MAX_BYTES = 64 << 20  # Records have half of this, recent reads an eighth, and each other cache a sixteenth.
OVERHEAD_BYTES = 1024  # What any entry takes, with room to spare.
KEY_BYTES = 256

ReadKey = tuple[Caller, Address, str, str]  # The last two are a namespace, and a checkpoint or a task.


class Tip(NamedTuple):
    """The latest checkpoint of a namespace as this saver last saw it, which a listing may not show yet."""

    checkpoint_id: str = ""
    seen_by: Caller | None = None
    written_on: str = ""  # The greatest ID that it has stored writes on, under the keys below.
    write_keys: frozenset[str] = frozenset()


class Memory:
    """Only `store` is called on a caller's thread. All else is used on the saver's own loop."""

    def __init__(self, settings: Settings) -> None:
        self.listings_lack_tags = False
        # Only a caller whose own listing or checkpoint showed a digest can ask for that record.
        self.records: LRUCache[str | None, Record] = LRUCache(MAX_BYTES // 2, _record_bytes)
        # LangGraph reads a checkpoint, and then asks for its history. These are by caller and checkpoint.
        self.just_read: LRUCache[ReadKey, CheckpointRecord] = LRUCache(MAX_BYTES // 8, _record_bytes)
        self.children: LRUCache[ReadKey, Entry] = _small_cache(2 * OVERHEAD_BYTES)
        self.paused_beside: LRUCache[ReadKey, list[str]] = LRUCache(MAX_BYTES // 16, _task_ids_bytes)
        self.tips: LRUCache[Hashable, Tip] = LRUCache(MAX_BYTES // 16, _tip_bytes)
        self._upkeep: LRUCache[Hashable, Upkeep] = _small_cache(OVERHEAD_BYTES)
        self._traffic: LRUCache[Hashable, Traffic] = _small_cache(2 * OVERHEAD_BYTES)
        self._stores: LRUCache[Hashable, Store] = _small_cache(2 * OVERHEAD_BYTES)
        self._settings = settings
        self._lock = threading.Lock()

    def store(self, address: Address) -> Store:
        """Return a thread's store, with what has been seen of it."""
        with self._lock:
            return _kept(self._stores, address.store_names, lambda: self._settings.store_at(address))

    def traffic(self, caller: Caller, address: Address) -> Traffic:
        """Return what this saver's runs are doing to a thread, under any call id."""
        return _kept(self._traffic, (caller.user_id, address.store_names), Traffic)

    def upkeep(self, caller: Caller, address: Address) -> Upkeep:
        """Return how fresh a thread is for a caller who writes to it outside any run."""
        return _kept(self._upkeep, (caller, address), Upkeep)

    def keep_record(self, digest: str | None, record: Record) -> None:
        """Remember a record by its digest."""
        if digest:
            keep(self.records, digest, record)

    def compare(self, listed: Entry, fetched: Entry) -> None:
        """Stop trusting listings if one has left out a tag, which the contract does not rule out."""
        if listed.shows_less_than(fetched) and not self.listings_lack_tags:
            self.listings_lack_tags = True
            logger.warning(
                "State Store lists items without all their tags, so each is fetched. This is slow."
            )


def keep(cache: LRUCache[T, Any], key: T, value: object) -> None:
    """Put a value in a cache, unless it would push out many others."""
    if cache.getsizeof(value) <= cache.maxsize // 4:
        cache[key] = value
    else:
        cache.pop(key, None)


def _kept(cache: LRUCache[Hashable, T], key: Hashable, make: Callable[[], T]) -> T:
    if key not in cache:
        cache[key] = make()
    return cache[key]


def _small_cache(entry_bytes: int) -> LRUCache[Any, Any]:
    return LRUCache(MAX_BYTES // 16 // entry_bytes)


def _record_bytes(record: Record) -> int:
    return OVERHEAD_BYTES + record.size_bytes


def _task_ids_bytes(task_ids: list[str]) -> int:
    return OVERHEAD_BYTES + KEY_BYTES * len(task_ids)


def _tip_bytes(tip: Tip) -> int:
    return OVERHEAD_BYTES + KEY_BYTES * len(tip.write_keys)

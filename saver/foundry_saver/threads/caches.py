"""What a saver remembers for all its callers. None of it is an answer until the store has confirmed it."""

from cachetools import LRUCache

from ..format.records import Record

CACHE_BYTES = 32 << 20
LARGEST_CACHED_BYTES = 8 << 20
RECORD_OVERHEAD_BYTES = 1024


class Caches:
    def __init__(self) -> None:
        # By digest, so only a caller who has been shown that digest can reach a record.
        self.records: LRUCache[str | None, Record] = LRUCache(CACHE_BYTES, _weight)

    def keep(self, digest: str | None, record: Record) -> None:
        if digest and record.size_bytes <= LARGEST_CACHED_BYTES:
            self.records[digest] = record


def _weight(record: Record) -> int:
    return record.size_bytes + RECORD_OVERHEAD_BYTES

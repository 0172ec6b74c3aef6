"""What a saver remembers for all its callers. None of it is an answer until the store has confirmed it."""

import logging

from cachetools import LRUCache

from ..format.entries import Entry
from ..format.records import Record

logger = logging.getLogger("foundry_saver")

CACHE_BYTES = 32 << 20
LARGEST_CACHED_BYTES = 8 << 20
RECORD_OVERHEAD_BYTES = 1024


class Caches:
    def __init__(self) -> None:
        # By digest, so only a caller who has been shown that digest can reach a record.
        self.records: LRUCache[str | None, Record] = LRUCache(CACHE_BYTES, _weight)
        self.listings_lack_tags = False

    def compare(self, listed: Entry, fetched: Entry) -> None:
        """The contract does not promise that a listing has every tag. One that has not is never trusted."""
        if listed.shows_less_than(fetched) and not self.listings_lack_tags:
            self.listings_lack_tags = True
            logger.warning(
                "State Store lists items without all their tags, so each is fetched. This is slow."
            )

    def keep(self, digest: str | None, record: Record) -> None:
        if digest and record.size_bytes <= LARGEST_CACHED_BYTES:
            self.records[digest] = record


def _weight(record: Record) -> int:
    return record.size_bytes + RECORD_OVERHEAD_BYTES

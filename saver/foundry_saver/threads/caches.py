"""What a saver remembers for all its callers. None of it is an answer until the store has confirmed it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from ..client.api import PAGE_SIZE
from ..client.prefetch import Cursor, Spans
from ..format import names
from ..format.entries import Entry
from ..format.records import Record
from .stores import Address

logger = logging.getLogger("foundry_saver")

CACHE_BYTES = 32 << 20
LARGEST_CACHED_BYTES = 8 << 20
RECORD_OVERHEAD_BYTES = 1024
REMEMBERED_NAMESPACES = 4096


@dataclass(slots=True)
class Namespace:
    """How its checkpoints listed the last time, brought up to date with this saver's own puts."""

    latest_id: str = ""
    spans: Spans | None = None  # None until it has been listed
    stored_cursors: Sequence[Cursor] = ()
    page_size: int = PAGE_SIZE

    @property
    def cursors(self) -> list[Cursor]:
        return list(filter(None, self.spans or ()))


class Caches:
    def __init__(self) -> None:
        # By digest, so only a caller who has been shown that digest can reach a record.
        self.records: LRUCache[str | None, Record] = LRUCache(CACHE_BYTES, _weight)
        self.listings_lack_tags = False
        self._namespaces: LRUCache[tuple[Address, str], Namespace] = LRUCache(REMEMBERED_NAMESPACES)

    def namespace(self, address: Address, ns: str) -> Namespace:
        """`ns` is as in `Entry.ns`. That of one call of a subgraph is not worth remembering."""
        lasts = names.outlasts_its_call(ns)
        return (
            self._namespaces.setdefault((address, ns), Namespace()) if lasts else Namespace(spans={None: 0})
        )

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

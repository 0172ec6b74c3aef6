"""One store of the service holds all the memories under a prefix. All callers share what is known of it."""

from collections.abc import Hashable

from cachetools import LRUCache

from ..client.connection import Connection, Json
from ..client.stores import NEVER_EXPIRES, Store
from ..errors import ConfigurationError
from ..format.memories import MemoryRecord, store_name
from ..format.tags import CHOSEN_TTL

CACHE_BYTES = 64 << 20
# A renewal writes the whole memory again, and makes a put that overlaps it try again. So a read renews a
# memory only once it has used up this share of its TTL, or these seconds.
RENEWAL_SHARE = 0.01
RENEWAL_SECONDS = 60


class Collection:
    """A collection lasts as long as its connection, and is used only on that connection's event loop."""

    def __init__(
        self, connection: Connection, prefix: str, user_isolation: bool, item_ttl_seconds: int
    ) -> None:
        self.connection = connection
        self.user_isolation = user_isolation
        self.item_ttl_seconds = item_ttl_seconds
        fields = {
            "user_isolation": user_isolation,
            "item_ttl_seconds": item_ttl_seconds,
            "description": "LangGraph memories",
            "tags": CHOSEN_TTL,
        }
        self.store = Store([store_name(prefix)], fields, self._check)
        self.cache: LRUCache[Hashable, MemoryRecord] = LRUCache(CACHE_BYTES, _size_in_cache)

    @property
    def expires(self) -> bool:
        """Whether the memories have a TTL."""
        return self.item_ttl_seconds != NEVER_EXPIRES

    def remember(self, key: Hashable, record: MemoryRecord) -> None:
        """Cache a memory, unless it alone would overfill the cache."""
        if _size_in_cache(record) <= self.cache.maxsize:
            self.cache[key] = record

    def is_due(self, renewed_at: int) -> bool:
        """Tell whether a read should renew an item. Only the service's own clock can tell its age."""
        if not self.expires:
            return False
        now = self.connection.now()
        return now is None or now - renewed_at >= min(self.item_ttl_seconds * RENEWAL_SHARE, RENEWAL_SECONDS)

    def _check(self, described: Json) -> None:
        """Refuse a store that would share memories, or expire them, otherwise than the user asked."""
        is_isolated = bool(described.get("user_isolation"))
        seconds = described.get("item_ttl_seconds") or self.item_ttl_seconds
        if is_isolated != self.user_isolation:
            setting = f"user_isolation={is_isolated}"
        elif seconds != self.item_ttl_seconds:
            setting = "no ttl" if seconds == NEVER_EXPIRES else f"a default_ttl of {seconds / 60:g} minutes"
        else:
            return
        raise ConfigurationError(
            f"The memories' store was created with {setting}, which cannot be changed. "
            "Give FoundryStore the same, or another store_name_prefix."
        )


def _size_in_cache(record: MemoryRecord) -> int:
    """Estimate a record's bytes from above, with the objects that hold it."""
    return 1500 + len(record.text) + len(record.vectors) * (4 * record.dims + 150)

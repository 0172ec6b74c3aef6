"""How old the items that a thread needs may be, which decides when they are renewed."""

import asyncio
from collections.abc import Collection

from cachetools import LRUCache

REMEMBERED_STARTS = 64


class Freshness:
    """Times are the store's. A checkpoint is named by its namespace and ID."""

    def __init__(self) -> None:
        self.since: int | None = None  # nothing that the thread needs was last written before this
        self.renewing = asyncio.Lock()
        # Where runs may have begun since the last renewal, each with its own `since`.
        self.starts: LRUCache[tuple[str, str], int] = LRUCache(REMEMBERED_STARTS)

    def saw(self, since: int) -> None:
        self.since = since if self.since is None else min(since, self.since)

    def may_start_from(self, ns: str, checkpoint_id: str, since: int) -> None:
        self.saw(since)
        self.starts[ns, checkpoint_id] = since

    def finished(self, ns: str, began_at: str) -> None:
        self.starts.pop((ns, began_at), None)

    def renewed(self, starts: Collection[tuple[str, str]], now: int) -> None:
        for start in starts:
            self.starts.pop(start, None)
        self.since = min([now, *self.starts.values()])

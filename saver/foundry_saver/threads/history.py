"""History, in descending order of ID.

Keys are listed in full first; values are fetched in batches as the reader asks for them.
Nothing runs between batches, so a reader that stops halfway holds nothing.
LangGraph goes on to ask for each checkpoint's delta history in turn, so a batch reads those side by side.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from ..client.concurrency import gather
from ..errors import DamagedThreadError
from ..format import names
from ..format.channels import Channels
from ..format.entries import CheckpointRef, Entry, Filter, Kind, NewerFormatError, newest_first
from ..format.errors import MissingHistoryError, MissingPartError
from ..format.records import CheckpointRecord
from . import expiry
from .decoding import as_tuple, note_read
from .delta import DeltaReader
from .items import fetch, fetch_checkpoint
from .listing import Listing, scan, scan_caught_up
from .loading import Listed, load_listed
from .run import Loaded
from .stores import Address
from .thread import Thread

logger = logging.getLogger("foundry_saver")

FIRST_BATCH = 4
LARGEST_BATCH = 64
SHORT_THREAD = 128  # The items of so many checkpoints are listed all together when many of them are read.


@dataclass(frozen=True)
class Query:
    """Which checkpoints a history is of."""

    ns: str | None  # None stands for every namespace.
    checkpoint_id: str | None
    before_id: str | None
    metadata: Mapping[str, Any]

    def admits(self, entry: Entry) -> bool:
        """Tell whether a checkpoint may match, as far as its tags say."""
        return (
            self.checkpoint_id in (None, entry.checkpoint_id)
            and (self.before_id is None or entry.checkpoint_id < self.before_id)
            and entry.may_match(self.metadata)
        )

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        """Tell whether a checkpoint's metadata has the values that are asked for."""
        return all(metadata.get(name) == value for name, value in self.metadata.items())


class History:
    """One call of `list`."""

    def __init__(
        self,
        threads: Callable[[], Awaitable[list[Thread]]],
        query: Query,
        limit: int | None,
        *,
        skip_unreadable: bool,
    ) -> None:
        self._threads = threads
        self._query = query
        self._skip_unreadable = skip_unreadable
        self._wanted = float("inf") if limit is None else limit
        self._batch_size = FIRST_BATCH if limit is None or query.metadata else LARGEST_BATCH
        self._candidates: deque[tuple[Thread, Entry]] | None = None
        self._short: set[Address] = set()
        self._writes: dict[Address, defaultdict[CheckpointRef, list[Entry]]] = {}
        self._latest: dict[tuple[Address, str], str] = {}
        self._readers: dict[tuple[Address, str, bool], DeltaReader] = {}

    async def next_batch(self) -> list[CheckpointTuple]:
        """Load some more checkpoints. The batch is empty only at the end."""
        if self._wanted <= 0:
            return []
        if self._candidates is None:
            per_thread = await gather(map(self._candidates_of, await self._threads()))
            merged = (candidate for candidates in per_thread for candidate in candidates)
            self._candidates = deque(sorted(merged, key=lambda pair: pair[1].checkpoint_id, reverse=True))
        batch: list[CheckpointTuple] = []
        while self._candidates and not batch:
            size = int(min(self._batch_size, self._wanted, len(self._candidates)))
            self._batch_size = LARGEST_BATCH
            batch = await self._load_all([self._candidates.popleft() for _ in range(size)])
        self._wanted -= len(batch)
        return batch

    async def _candidates_of(self, thread: Thread) -> list[tuple[Thread, Entry]]:
        await thread.traffic.settled()
        ns, checkpoint_id = self._query.ns, self._query.checkpoint_id
        if ns is not None and checkpoint_id is not None:
            found = await fetch_checkpoint(thread, ns, checkpoint_id)
            entries = [found[0]] if found else []
        else:
            try:
                wanted = Filter(Kind.CHECKPOINT, ns and names.fit(ns))
                entries = newest_first(await scan_caught_up(thread, wanted))
            except (DamagedThreadError, NewerFormatError) as error:
                if not self._skip_unreadable:
                    raise
                logger.warning("Skipped thread %r. %s", thread.address.thread_id, error)
                return []
            if await expiry.has_expired(Listing(thread, entries)):
                return []
            if len(entries) <= SHORT_THREAD:
                self._short.add(thread.address)
        for entry in entries:
            self._latest.setdefault((thread.address, entry.ns), entry.checkpoint_id)
        return [(thread, entry) for entry in entries if self._query.admits(entry)]

    async def _load_all(self, candidates: list[tuple[Thread, Entry]]) -> list[CheckpointTuple]:
        thread = candidates[0][0]
        is_many = len(candidates) > thread.settings.tuning.short_history
        if is_many and all(own is thread for own, _ in candidates) and thread.address in self._short:
            self._short.remove(thread.address)
            writes = self._writes[thread.address] = defaultdict(list)
            for entry in await scan(thread, Filter(None, self._query.ns and names.fit(self._query.ns))):
                if entry.kind == Kind.WRITE:
                    writes[entry.ref].append(entry)
        return [found for found in await gather(self._load(*candidate) for candidate in candidates) if found]

    async def _load(self, thread: Thread, entry: Entry) -> CheckpointTuple | None:
        if self._query.metadata:  # One request can rule a candidate out, where loading takes several.
            fetched = await fetch(thread, entry.key, CheckpointRecord)
            if fetched is None or not self._query.matches(thread.serializer.load(fetched[1].metadata)):
                return None
        writes = self._writes.get(thread.address)
        loaded = await load_listed(thread, entry, None if writes is None else Listed(writes[entry.ref]))
        if loaded is None:
            return None
        found = as_tuple(thread, loaded)
        if loaded.record.history or (
            not entry.needs_no_ancestor and Channels.of(found.checkpoint, found.metadata).unstored
        ):
            loaded = await self._with_history(thread, loaded)
        if loaded is None:
            return None
        note_read(thread, loaded, found)
        return found

    async def _with_history(self, thread: Thread, loaded: Loaded) -> Loaded | None:
        """Read the history that LangGraph will ask for. Return None if the thread's past ends before it.

        That is so where pruning or expiry has taken it. Any other loss is damage, which is raised when the
        history is asked for.
        """
        entry, record = loaded.entry, loaded.record
        in_doubt = expiry.is_in_doubt(thread, entry)
        key = (thread.address, entry.ns, in_doubt)
        if key not in self._readers:
            self._readers[key] = DeltaReader(thread, confirm=in_doubt)
        try:
            history = await self._readers[key].whole_history(entry, record)
        except (MissingHistoryError, MissingPartError):
            if self._latest.get((thread.address, entry.ns)) == entry.checkpoint_id:
                return loaded
            has_ended = in_doubt or not entry.needs_no_ancestor or await thread.get(entry.key) is None
            return None if has_ended else loaded
        except DamagedThreadError:
            return loaded
        if record.history is None and history.tail:
            return loaded._replace(record=replace(record, history=history.to_blob()))
        return loaded

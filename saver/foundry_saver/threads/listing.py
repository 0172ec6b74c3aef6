"""Listing a thread's items."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from functools import cached_property

from ..client.concurrency import gather
from ..client.connection import Json
from ..client.prefetch import PAGES_AT_ONCE
from ..errors import StoreUnavailableError
from ..format import cursors, names, tasks
from ..format.entries import CheckpointRef, Entry, Filter, Kind, newest_first
from .thread import Thread

EVERYTHING = Filter()
LAG_WAITS_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.5, 3)


async def pages(thread: Thread, wanted: Filter, *, any_format: bool = False) -> AsyncGenerator[list[Entry]]:
    """Yield the entries that match, in no particular order and perhaps repeated."""

    async def start() -> tuple[list[Json] | None, AsyncGenerator[list[Json]]]:
        rest = thread.client.list_keys(
            thread.store_name, wanted.tags, cursors_key, expects_one_page=wanted.ns is None
        )
        return await anext(rest, None), rest

    ns = wanted.ns or ""  # A listing of every namespace borrows the root's cursors.
    has_cursors = wanted.kind == Kind.CHECKPOINT and names.outlasts_its_call(ns)
    cursors_key = cursors.key(ns) if has_cursors else None
    vanished: set[str] = set()
    while True:
        known = len(vanished)
        page, rest = await thread.store.reading(thread.client, start)
        async with aclosing(rest):
            while page is not None:
                entries = wanted.select(await _with_tags(thread, list(map(Entry.of, page)), vanished))
                for entry in () if any_format else entries:
                    entry.require_known_format()
                yield entries
                page = await anext(rest, None)
        if len(vanished) == known:  # If an item vanished, a prune is at work, so there are newer ones.
            return


def store_cursors(thread: Thread, ns: str) -> None:
    """Let a new process list a namespace's checkpoints side by side. Only writers call this."""
    if names.outlasts_its_call(ns):
        listed = Filter(Kind.CHECKPOINT, ns).tags
        thread.client.store_cursors(
            thread.address, thread.store_name, listed, cursors.key(ns), cursors.tags_of(ns)
        )


async def _with_tags(thread: Thread, entries: list[Entry], vanished: set[str]) -> list[Entry]:
    """Fetch the tags that the listing may have left out. An item that has gone is added to `vanished`."""
    fetched: dict[str, Entry | None] = {}

    async def fetch_tags(entry: Entry) -> None:
        found = await thread.get(entry.key, any_format=True)
        fetched[entry.key] = found.entry if found else None
        if found:
            thread.memory.compare(entry, found.entry)
        else:
            vanished.add(entry.key)

    await gather(fetch_tags(entry) for entry in entries if not entry.has_essential_tags)
    if thread.memory.listings_lack_tags:
        await gather(fetch_tags(entry) for entry in entries if entry.key not in fetched)
    return list(filter(None, (fetched.get(entry.key, entry) for entry in entries)))


async def scan(thread: Thread, wanted: Filter = EVERYTHING, *, any_format: bool = False) -> list[Entry]:
    """Return each entry that matches, once."""
    listed = pages(thread, wanted, any_format=any_format)
    return list({entry.key: entry async for page in listed for entry in page}.values())


async def scan_caught_up(
    thread: Thread, wanted: Filter = EVERYTHING, *, any_format: bool = False
) -> list[Entry]:
    """Scan until the listing shows the latest checkpoint that this saver has stored."""
    waits = iter(LAG_WAITS_SECONDS)
    while True:
        entries = await scan(thread, wanted, any_format=any_format)
        if not await lags(thread, entries, wanted.ns or ""):
            return entries
        seconds = next(waits, None)
        if seconds is None:
            raise StoreUnavailableError("State Store does not list the latest checkpoint yet. Try again.")
        await thread.client.sleep(seconds)


async def lags(thread: Thread, entries: Iterable[Entry], ns: str = "") -> bool:
    """Tell whether a listing lacks a namespace's latest checkpoint, although that is stored."""
    own_id = thread.tip(ns).checkpoint_id
    listed_ids = (entry.checkpoint_id for entry in entries if (entry.kind, entry.ns) == (Kind.CHECKPOINT, ns))
    if own_id <= max(listed_ids, default=""):
        return False
    return await thread.get(names.checkpoint_key(ns, own_id), any_format=True) is not None


async def snapshot(thread: Thread, wanted: Filter) -> tuple[list[Entry], bool]:
    """Return the entries, and whether they are those of one moment: a single page, as the store sent it."""
    listed = [page async for page in pages(thread, wanted)]
    entries = {entry.key: entry for page in listed for entry in page}
    return list(entries.values()), len(listed) < 2 and not thread.memory.listings_lack_tags


async def scan_checkpoints(thread: Thread, refs: Collection[CheckpointRef]) -> list[Entry]:
    """List the items of some checkpoints, and perhaps others. A published checkpoint's own is left out."""
    filters = [Filter(None, *ref) for ref in sorted(refs)] if len(refs) <= PAGES_AT_ONCE else [EVERYTHING]
    return [
        entry for entries in await gather(scan(thread, wanted) for wanted in filters) for entry in entries
    ]


class Listing:
    """The entries of a finished listing, sorted by kind."""

    def __init__(self, thread: Thread, entries: Iterable[Entry], *, has_writes: bool = True) -> None:
        self.thread = thread
        self.has_writes = has_writes
        self.entries = list(entries)
        self.markers = [entry for entry in self.entries if entry.unfinished]
        self.checkpoints = self.of_kind(Kind.CHECKPOINT)
        self.writes = self.of_kind(Kind.WRITE)
        self.histories = self.of_kind(Kind.SEGMENT, Kind.ROLLUP)
        self.parts = self.of_kind(Kind.PART, Kind.SEGMENT_PART, Kind.ROLLUP_PART)
        self.namespaces: defaultdict[str, list[Entry]] = defaultdict(list)  # The newest comes first.
        for entry in newest_first(self.checkpoints):
            self.namespaces[entry.ns].append(entry)
        self.latest = {ns: entries[0] for ns, entries in self.namespaces.items()}
        self._by_namespace: dict[str, list[Entry]] = {}
        for entry in self.entries:
            if not entry.unfinished:
                self._by_namespace.setdefault(entry.ns, []).append(entry)

    @classmethod
    async def of(cls, thread: Thread, *, any_format: bool = False) -> "Listing":
        """List all of a thread's items."""
        return cls(thread, await scan(thread, any_format=any_format))

    @cached_property
    def visible_writes(self) -> defaultdict[CheckpointRef, list[Entry]]:
        """The writes that count, for each checkpoint."""
        grouped = defaultdict(list)
        for entry in self.writes:
            grouped[entry.ref].append(entry)
        return defaultdict(list, {ref: tasks.visible(own) for ref, own in grouped.items()})

    def of_kind(self, *kinds: Kind) -> list[Entry]:
        """Return the entries of these kinds, without the markers of unfinished operations."""
        return [entry for entry in self.entries if entry.kind in kinds and not entry.unfinished]

    def in_namespace(self, ns: str) -> list[Entry]:
        """Return a namespace's entries of every kind."""
        return self._by_namespace.get(ns, [])

    def require_finished(self) -> None:
        """Raise `DamagedThreadError` if a copy or a deletion of the thread is unfinished."""
        for marker in self.markers:
            marker.require_finished()

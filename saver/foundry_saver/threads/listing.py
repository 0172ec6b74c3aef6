"""Listing a thread's items."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable

from ..format.entries import Entry, Filter, Kind, newest_first
from .thread import Thread

EVERYTHING = Filter()


async def pages(thread: Thread, wanted: Filter, *, any_format: bool = False) -> AsyncIterator[list[Entry]]:
    """The entries that match, in no particular order and perhaps repeated."""

    async def start() -> tuple[list[dict[str, object]] | None, AsyncIterator[list[dict[str, object]]]]:
        rest = thread.client.list_keys(thread.store_name, wanted.tags)
        return await anext(rest, None), rest

    page, rest = await thread.reading(start)
    while page is not None:
        entries = wanted.select(map(Entry.of, page))
        for entry in () if any_format else entries:
            entry.require_known_format()
        yield entries
        page = await anext(rest, None)


async def scan(thread: Thread, wanted: Filter = EVERYTHING, *, any_format: bool = False) -> list[Entry]:
    listed = pages(thread, wanted, any_format=any_format)
    return list({entry.key: entry async for page in listed for entry in page}.values())


class Listing:
    """The entries of a finished listing, sorted by kind."""

    def __init__(self, thread: Thread, entries: Iterable[Entry]) -> None:
        self.thread = thread
        self.entries = list(entries)
        self.markers = [entry for entry in self.entries if entry.unfinished]
        self.checkpoints, self.writes, self.parts = (
            [entry for entry in self.entries if entry.kind == kind and not entry.unfinished]
            for kind in (Kind.CHECKPOINT, Kind.WRITE, Kind.PART)
        )
        self.namespaces: defaultdict[str, list[Entry]] = defaultdict(list)  # each newest first
        for entry in newest_first(self.checkpoints):
            self.namespaces[entry.ns].append(entry)
        self.latest = {ns: entries[0] for ns, entries in self.namespaces.items()}

    @classmethod
    async def of(cls, thread: Thread, *, any_format: bool = False) -> "Listing":
        return cls(thread, await scan(thread, any_format=any_format))

    def require_finished(self) -> None:
        for marker in self.markers:
            marker.require_finished()

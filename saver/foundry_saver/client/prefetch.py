"""All of a listing's pages are asked for at once, from the cursors that it had the last time.

A cursor is a guess. The page after it is used only once the listing itself has reached the very item that
the cursor named, so a guess that is stale, refused or another user's costs time and changes no answer.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from .concurrency import both, gather
from .connection import Json

PAGES_AT_ONCE = 64
FULL = 0.88  # Cursors further apart than this share of a page leave too little room for new items.

# It gives the page after a cursor, or None if the store refuses the cursor.
Fetch = Callable[[str | None], Awaitable[Json | None]]


class Cursor(NamedTuple):
    """A cursor names the last item of a page."""

    after: str  # This is one of the store's `last_id`s.
    item: str  # This tells the item that it named from a later one with the same key.

    @classmethod
    def ending(cls, page: Json) -> "Cursor | None":
        """Return the cursor at the end of a page, unless the store's cursors name no item."""
        for entry in page["data"][-1:]:
            if (last_id := page.get("last_id")) and last_id in (entry.get("id"), entry.get("key")):
                return cls(last_id, _identity(entry))
        return None


# It counts the entries from the start of a listing, and from each cursor, to the next cursor.
Spans = dict[Cursor | None, int]


class Prefetch:
    """A prefetch serves one listing, and notes the cursors that would serve the next.

    `load` gives cursors to try when there are none yet, or when those given lead nowhere.
    """

    def __init__(
        self,
        guesses: Sequence[Cursor] | None,
        load: Callable[[], Awaitable[Sequence[Cursor]]],
        page_size: int,
    ) -> None:
        self.spans: Spans = {None: 0}
        self.page_size = page_size
        self._longest = 0
        self._guesses = guesses
        self._load: Callable[[], Awaitable[Sequence[Cursor]]] | None = load
        self._pages: dict[Cursor, Json | None] = {}

    async def first_page(self, fetch: Fetch) -> Json | None:
        """Fetch the first page, and the guessed ones beside it."""
        ahead = self._reload() if self._guesses is None else self._fetch(fetch, self._guesses)
        return (await both(fetch(None), ahead))[0]

    async def page_after(self, page: Json, fetch: Fetch) -> tuple[str, Json] | None:
        """Return a fetched page that follows this one, with its cursor, or None if there is none."""
        self._longest = max(self._longest, len(page["data"]))
        self.page_size = self._longest or self.page_size
        if not self._reached(page):
            await self._reload()
        for count, cursor in self._reached(page):
            if cursor not in self._pages and self._guesses:
                await self._fetch(fetch, self._guesses[self._guesses.index(cursor) :])
            following, self._pages[cursor] = self._pages[cursor], None  # Each page serves once.
            if following and following["data"]:
                self._note(count, cursor)
                return cursor.after, following
        self._note(len(page["data"]), Cursor.ending(page))
        return None

    def last_page(self, page: Json) -> None:
        """Note where the listing ended."""
        left = len(page["data"])
        for count, cursor in self._reached(page)[:1] if left > FULL * self.page_size else ():
            self._note(count, cursor)
            left -= count
        self._note(left, None)

    def _reached(self, page: Json) -> list[tuple[int, Cursor]]:
        """Return the guesses that name an entry of this page, best first, each with its position."""
        by_item = {cursor.item: cursor for cursor in self._guesses or ()}
        counted = enumerate(map(_identity, page["data"]), 1) if by_item else ()
        reached = [(count, by_item[item]) for count, item in counted if item in by_item]
        return sorted(reached, key=lambda each: (each[0] > FULL * self.page_size, -each[0]))

    def _note(self, count: int, cursor: Cursor | None) -> None:
        self.spans[next(reversed(self.spans))] += count
        if cursor:
            self.spans.setdefault(cursor, 0)

    async def _reload(self) -> None:
        if load := self._load:
            self._load = None
            self._guesses = list(dict.fromkeys([*await load(), *(self._guesses or ())]))

    async def _fetch(self, fetch: Fetch, cursors: Sequence[Cursor]) -> None:
        wanted = [cursor for cursor in cursors if cursor not in self._pages][:PAGES_AT_ONCE]
        self._pages.update(zip(wanted, await gather(fetch(cursor.after) for cursor in wanted), strict=True))


def _identity(entry: Json) -> str:
    return f"{entry.get('created_at')} {entry.get('id') or entry.get('key')}"

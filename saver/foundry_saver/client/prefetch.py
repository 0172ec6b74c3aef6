"""A long listing's pages are fetched side by side, from cursors that an earlier listing left.

Those cursors are guesses: their items may be gone, or another user's. So they are less than a page apart, and
a page that was fetched ahead is used only when it begins inside the page before. Nothing can lie between two
pages that overlap, so a wrong guess costs a request and changes no answer.
"""

from collections.abc import Awaitable, Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from .caller import Caller
from .concurrency import gather
from .paging import PAGE_SIZE, Fetch
from .wire import Json

PAGES_AT_ONCE = 60
MAX_CURSORS = 1024
MAX_CURSOR_LENGTH = 512

# Distances between cursors, as shares of a page. The rest of the page is room for new items.
SPACING = 0.85
WIDEST_GAP = 0.9
WIDEST_FIRST_GAP = 0.7  # New items mostly land at the start.


class Cursors(NamedTuple):
    """The cursors that one listing leaves for the next."""

    values: Sequence[str]
    is_stored: bool  # Whether a new process would find them.


class LastListing(NamedTuple):
    """What a connection remembers of a listing."""

    cursors: Cursors
    caller: Caller

    def size_bytes(self) -> int:
        """Estimate the memory that this takes."""
        return 1024 + 200 * len(self.cursors.values)


def parse_cursors(value: Json) -> list[str]:
    """Return the cursors in a stored item's value, without any that could not be sent."""
    cursors = value.get("cursors")
    if not isinstance(cursors, list):
        return []
    return [
        cursor
        for cursor in cursors[:MAX_CURSORS]
        if isinstance(cursor, str) and 0 < len(cursor) <= MAX_CURSOR_LENGTH and cursor.isprintable()
    ]


class Prefetch:
    """Serves the pages of one listing, and chooses the cursors for the next.

    Args:
        fetch: Asks the store for a page.
        remembered: What this process's last such listing left, if there was one.
        load: Reads the stored cursors. It is called if none are remembered, or if those lead nowhere.
    """

    def __init__(
        self, fetch: Fetch, remembered: Cursors | None, load: Callable[[], Awaitable[list[str]]] | None
    ) -> None:
        self._fetch = fetch
        self._load = load
        self._guesses = [remembered] if remembered else []
        self._tried: set[str] = set()
        self._ahead: dict[str, Json] = {}  # By the key of each page's first entry.
        self._previous: Json | None = None
        self._in_order: list[str] = []  # The cursor of each entry that was served.
        self._page_size = 0
        self._cursor_field = "key"

    async def page(self, cursor: str | None) -> Json | None:
        """Return the page after a cursor, as `fetch` would."""
        previous = self._previous
        if previous and cursor and cursor == previous.get("last_id"):
            overlapping = self._beginning_inside(previous)
            if overlapping:
                return self._serve(overlapping, without=previous["data"])
        page, *_ = await gather([self._fetch(cursor), *self._looks_ahead(is_first_page=cursor is None)])
        return self._serve(page, without=()) if page else None

    def cursors(self) -> Cursors:
        """Return the cursors for the next listing. Old ones stay while they serve, to save storing others."""
        page_size = self._page_size or PAGE_SIZE
        in_order = list(dict.fromkeys(self._in_order))
        for guess in self._guesses:
            if _covers(guess.values, in_order, page_size):
                return guess
        spacing = int(SPACING * page_size)
        if not spacing or _covers([], in_order, page_size):
            return Cursors([], is_stored=not any(guess.values for guess in self._guesses))
        return Cursors(in_order[:-1:spacing][:MAX_CURSORS], is_stored=False)

    def _beginning_inside(self, previous: Json) -> Json | None:
        """Take the fetched page that overlaps this one and reaches furthest past it."""
        if not self._ahead:
            return None
        keys = {entry["key"] for entry in previous["data"]}
        for entry in reversed(previous["data"]):
            page = self._ahead.pop(entry["key"], None)
            # The same key is not enough: it may have been deleted, and made again at another place.
            if page and page["data"][0] == entry and page["data"][-1]["key"] not in keys:
                return page
        return None

    def _serve(self, page: Json, without: Sequence[Json]) -> Json:
        self._previous = page
        if page["has_more"]:
            self._page_size = max(self._page_size, len(page["data"]))
        # The specification says that a cursor is an item's id, and the service is reported to use its key.
        if page["data"] and page.get("last_id") == page["data"][-1].get("id"):
            self._cursor_field = "id"
        served = {entry["key"] for entry in without}
        entries = [entry for entry in page["data"] if entry["key"] not in served]
        self._in_order += [entry.get(self._cursor_field) or "" for entry in entries]
        return page | {"data": entries}

    def _looks_ahead(self, *, is_first_page: bool) -> list[Awaitable[None]]:
        """Use a round trip that must be made anyway: try more guesses, or else load the stored ones."""
        untried = [cursor for guess in self._guesses for cursor in guess.values if cursor not in self._tried]
        if untried:
            wanted = untried[:PAGES_AT_ONCE]
            self._tried.update(wanted)
            return [self._fetch_ahead(wanted)]
        if self._load and not (is_first_page and self._guesses):
            load, self._load = self._load, None
            return [self._load_guess(load)]
        return []

    async def _fetch_ahead(self, cursors: list[str]) -> None:
        for page in await gather(map(self._fetch, cursors)):
            if page and page["data"]:
                self._ahead[page["data"][0]["key"]] = page

    async def _load_guess(self, load: Callable[[], Awaitable[list[str]]]) -> None:
        self._guesses.insert(0, Cursors(await load(), is_stored=True))


def _covers(cursors: Sequence[str], in_order: list[str], page_size: int) -> bool:
    """Tell whether pages from these cursors would overlap from end to end, with room to spare."""
    wanted = set(cursors)
    places = [place for place, cursor in enumerate(in_order, 1) if cursor in wanted]
    if len(places) < len(wanted):
        return False
    first_gap, *gaps = (end - start for start, end in pairwise([0, *places, len(in_order)]))
    return first_gap <= WIDEST_FIRST_GAP * page_size and max(gaps, default=0) <= WIDEST_GAP * page_size

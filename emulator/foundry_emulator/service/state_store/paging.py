"""Cuts listings into pages, in the way that the profile chooses."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, Protocol

import msgspec

from ...profile import Profile
from ...seed import fraction, without_ids
from ...storage.listings import Listed, ListedItem, ListedStore, Range, Slice
from ...storage.places import tie_break_of
from ..calls import Call, Paging
from ..wire import bad_request


class Listing(Protocol[Listed]):
    """The stores, or some of a store's items."""

    @property
    def key_field(self) -> str: ...
    async def read(self, wanted: Range, cursor: str | None, limit: int) -> Slice[Listed] | None: ...


@dataclass(frozen=True, slots=True)
class Page(Generic[Listed]):
    """`cursors` has the name by which a client may go on from each entry."""

    entries: list[Listed]
    cursors: list[str]
    has_more: bool


class Pager:
    """Its choices follow from the seed and from no ID, so they are the same in every run of a graph."""

    def __init__(self, profile: Profile, seed: int) -> None:
        self._profile = profile
        self._seed = seed

    def cursor_field(self, listing: Listing[Listed]) -> str:
        """Name the field of an entry that serves as its cursor."""
        return "id" if self._profile.cursor == "id" else listing.key_field

    def applied_filter(self, call: Call) -> Mapping[str, str]:
        """Return the part of a tag filter that the store honours. It is the same on every page."""
        tags = dict(call.tags)
        if self._profile.empty_tag_filter == "ignored":
            tags = {name: value for name, value in tags.items() if value}
        if tags and self._profile.tag_filter == "loose":
            draw = fraction(self._seed, without_ids(f"{call.store} {sorted(tags.items())}"))
            ignored = sorted(tags)[int(len(tags) * draw)]
            del tags[ignored]
        return tags

    def hide_tags(self, items: list[ListedItem]) -> None:
        """Take from these items the tags that a listing does not show. They are the same each time."""
        if self._profile.listed_tags == "all":
            return
        for item in items:
            tags = {} if self._profile.listed_tags == "null" else item.parsed_tags()
            tie_break = tie_break_of(item.id)
            shown = {name: tags[name] for name in tags if fraction(self._seed, tie_break, name) < 0.5}
            item.tags = msgspec.Raw(msgspec.json.encode(shown or None))

    async def page(self, call: Call, listing: Listing[Listed]) -> Page[Listed] | None:
        """Return the page that the call asks for, or None if its store does not exist."""
        paging = call.paging or Paging()
        size = min(paging.limit, self._profile.max_page_size)
        descending = paging.order == "desc"
        # The page just before a cursor is read from the cursor outwards, and then turned round.
        backwards = bool(paging.before) and self._profile.before == "adjacent"
        wanted = Range(
            self.cursor_field(listing),
            below_cursor=descending != bool(paging.before),
            descending=descending != backwards,
        )
        found = await listing.read(wanted, call.cursor, size + 1)
        if found is None:
            return None
        if call.cursor and self._has_vanished(found.cursor_entry, call):
            if self._profile.vanished_cursor == "error":
                raise bad_request("after" if paging.after else "before", "names nothing in this listing")
            return Page([], [], has_more=False)

        if self._profile.short_pages:
            start = found.cursor_entry and tie_break_of(found.cursor_entry.id)
            size = 1 + int(size * fraction(self._seed, without_ids(call.store), start))
        entries = found.entries[:size]
        if backwards:
            entries.reverse()
        cursors = list(map(attrgetter(wanted.cursor_field), entries))
        return Page(entries, cursors, has_more=len(found.entries) > size)

    def _has_vanished(self, cursor_entry: ListedItem | ListedStore | None, call: Call) -> bool:
        if cursor_entry is None:
            return True
        if self._profile.vanished_cursor == "error" or isinstance(cursor_entry, ListedStore):
            return False
        # The SDK's files look for a cursor among the filter's matches only.
        return not self.applied_filter(call).items() <= cursor_entry.parsed_tags().items()

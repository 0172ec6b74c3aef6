"""Cuts listings into pages, in the way that the profile chooses."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...profile import Profile
from ...seed import fraction, without_ids
from ...storage.listings import ItemListing, Range, StoreListing
from ...storage.places import tie_break_of
from ..calls import Call, Paging
from ..wire import Json, bad_request


@dataclass(frozen=True, slots=True)
class Page:
    """`cursors` has the name by which a client may go on from each entry."""

    entries: list[Json]
    cursors: list[str]
    has_more: bool


class Pager:
    """Its choices follow from the seed and from no ID, so they are the same in every run of a graph."""

    def __init__(self, profile: Profile, seed: int) -> None:
        self._profile = profile
        self._seed = seed

    def cursor_field(self, listing: ItemListing | StoreListing) -> str:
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

    def listed_tags(self, entry: Json) -> Json | None:
        """Return the tags that a listing shows of an item. They are the same each time."""
        tags: Json | None = entry["tags"]
        if self._profile.listed_tags == "all":
            return tags
        if self._profile.listed_tags == "null" or not tags:
            return None
        tie_break = tie_break_of(entry["id"])
        shown = {name: value for name, value in tags.items() if fraction(self._seed, tie_break, name) < 0.5}
        return shown or None

    async def page(self, call: Call, listing: ItemListing | StoreListing) -> Page | None:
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
            start = found.cursor_entry and tie_break_of(found.cursor_entry["id"])
            size = 1 + int(size * fraction(self._seed, without_ids(call.store), start))
        entries = found.entries[:size]
        if backwards:
            entries.reverse()
        cursors = [entry[wanted.cursor_field] for entry in entries]
        return Page(entries, cursors, has_more=len(found.entries) > size)

    def _has_vanished(self, cursor_entry: Json | None, call: Call) -> bool:
        if cursor_entry is None:
            return True
        if self._profile.vanished_cursor == "error":
            return False
        # The SDK's files look for a cursor among the filter's matches only.
        required = self.applied_filter(call)
        return bool(required) and not required.items() <= (cursor_entry["tags"] or {}).items()

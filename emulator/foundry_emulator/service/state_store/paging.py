"""Cuts listings into pages, in the way that the profile chooses."""

import json
from collections.abc import Callable, Mapping

from ...profile import Profile
from ...seed import fraction, without_ids
from ...storage.database import Row
from ...storage.listings import Listing
from ..calls import Call, Paging
from ..wire import Json, bad_request, page_shape
from .shapes import key_shape


def applied_filter(call: Call, profile: Profile, seed: int) -> Mapping[str, str]:
    """Return the part of a tag filter that the store honours. It is the same on every page of a listing."""
    tags = {name: value for name, value in call.tags.items() if value or profile.empty_tag_filter == "exact"}
    if tags and profile.tag_filter == "loose":
        draw = fraction(seed, without_ids(f"{call.store} {sorted(tags.items())}"))
        del tags[sorted(tags)[int(len(tags) * draw)]]
    return tags


def listed_key(row: Row, profile: Profile, seed: int) -> Json:
    """Return an entry of a key listing, which shows the same part of an item's tags each time."""
    entry = key_shape(row)
    if profile.listed_tags == "null":
        entry["tags"] = None
    elif profile.listed_tags == "partial":
        tags = entry["tags"] or {}
        entry["tags"] = {name: tags[name] for name in tags if fraction(seed, row["key"], name) < 0.5} or None
    return entry


def page(call: Call, listing: Listing, shape: Callable[[Row], Json], profile: Profile, seed: int) -> Json:
    paging = call.paging or Paging()
    size = min(paging.limit, profile.max_page_size)
    start = None
    if call.cursor:
        start = listing.find(call.cursor, by_id=profile.cursor == "id")
        if start is None and profile.vanished_cursor == "error":
            raise bad_request("after" if paging.after else "before", "names nothing in this listing")
        if start is None or _filtered_out(start, call, profile, seed):
            return _envelope([], profile, has_more=False)

    if profile.short_pages:
        size = 1 + int(size * fraction(seed, without_ids(call.store), start and start["id"][:15]))

    descending = paging.order == "desc"
    backwards = bool(paging.before) and profile.before == "adjacent"
    if start is not None and paging.before and not backwards:
        rows = listing.rows(None, descending=descending, limit=size + 1)
        rows = [row for row in rows if _precedes(row, start, descending)]
    else:
        rows = listing.rows(start, descending=descending != backwards, limit=size + 1)
    data = [shape(row) for row in rows[:size]]
    return _envelope(data[::-1] if backwards else data, profile, has_more=len(rows) > size)


def _filtered_out(start: Row, call: Call, profile: Profile, seed: int) -> bool:
    """The SDK's files look for a cursor among the filter's matches only."""
    if profile.vanished_cursor != "empty":
        return False
    return not applied_filter(call, profile, seed).items() <= (json.loads(start["tags"]) or {}).items()


def _precedes(row: Row, other: Row, descending: bool) -> bool:
    first, second = (other, row) if descending else (row, other)
    return (first["position"], first["pk"]) < (second["position"], second["pk"])


def _envelope(data: list[Json], profile: Profile, *, has_more: bool) -> Json:
    cursors = [entry["id"] if profile.cursor == "id" else entry.get("key") or entry["name"] for entry in data]
    return page_shape(data, cursors, has_more=has_more)

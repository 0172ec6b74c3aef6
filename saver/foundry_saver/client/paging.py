"""A listing is read to its true end.

A cursor names an item, which may vanish before the next page is asked for. The store then answers
400 or, worse, an empty last page. Either way the listing goes back a page, and then to the start.
"""

from collections.abc import AsyncGenerator

from ..errors import StoreUnavailableError
from .connection import Json
from .prefetch import Fetch, Prefetch

MAX_SETBACKS = 12


async def pages(fetch: Fetch, prefetch: Prefetch | None = None) -> AsyncGenerator[list[Json]]:
    """Yield the entries of each page. An entry repeats if the listing had to go back."""
    trail: list[str] = []
    ended_abruptly_after: str | None = None
    setbacks = 0
    in_hand = await prefetch.first_page(fetch) if prefetch else None
    while setbacks <= MAX_SETBACKS:
        cursor = trail[-1] if trail else None
        page, in_hand = in_hand or await fetch(cursor), None
        if page is not None:
            if page["data"] or setbacks:  # Otherwise the pages before it could pass for the whole.
                yield page["data"]
            if not page["has_more"]:
                # An empty page is believed once its cursor has been listed a second time.
                if page["data"] or cursor in (None, ended_abruptly_after):
                    if prefetch:
                        prefetch.last_page(page)
                    return
            elif (following := page.get("last_id")) and following not in trail:
                if prefetch and (ahead := await prefetch.page_after(page, fetch)):
                    following, in_hand = ahead
                trail.append(following)
                continue
        setbacks += 1
        ended_abruptly_after = cursor if page is not None and not page["has_more"] else None
        trail = trail[-2:-1]
    raise StoreUnavailableError(
        "State Store could not finish a listing: its page cursors kept vanishing or did not advance. "
        "Try again when the thread is not being pruned or deleted."
    )

"""A listing is read to its true end.

A cursor names an item, which may vanish before the next page is asked for. The store then answers
400 or, worse, an empty last page. Either way the listing goes back a page, and then to the start.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable

from ..errors import StoreUnavailableError
from .wire import Json

PAGE_SIZE = 100
MAX_SETBACKS = 12

# Gives the page after a cursor, or None if the store refuses the cursor.
Fetch = Callable[[str | None], Awaitable[Json | None]]


async def pages(fetch: Fetch) -> AsyncGenerator[list[Json]]:
    """Yield the entries of each page. An entry repeats if the listing had to go back."""
    trail: list[str] = []
    ended_abruptly_after: str | None = None
    setbacks = 0
    while setbacks <= MAX_SETBACKS:
        cursor = trail[-1] if trail else None
        page = await fetch(cursor)
        if page is not None:
            if page["data"] or setbacks:  # Otherwise the pages before it could pass for the whole.
                yield page["data"]
            following = page.get("last_id")
            if not page["has_more"]:
                # An empty page is believed once its cursor has been listed a second time.
                if page["data"] or cursor in (None, ended_abruptly_after):
                    return
            elif following and following not in trail:
                trail.append(following)
                continue
        setbacks += 1
        ended_abruptly_after = cursor if page is not None and not page["has_more"] else None
        trail = trail[-2:-1]
    raise StoreUnavailableError(
        "State Store could not finish a listing: its page cursors kept vanishing or did not advance. "
        "Try again when the thread is not being pruned or deleted."
    )

"""Keeping a namespace's page cursors, so that its checkpoints are listed in one round trip.

They are remembered from each listing, and stored for other processes. New checkpoints push two cursors
apart, usually at the start of the listing, so another is taken before a page no longer reaches the next.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice

from ..client.concurrency import gather
from ..client.prefetch import FULL, Cursor, Prefetch, Spans
from ..format import cursors
from ..format.entries import Filter, Kind
from .thread import Thread

# These are shares of a page.
SPACING = 0.84
FULL_IN_RUN = 0.96  # A run would rather mend its cursors when it begins, so as not to end before that does.


def prefetch_for(thread: Thread, ns: str | None) -> Prefetch:
    """Prepare a listing of a namespace's checkpoints. One of every namespace borrows the root's cursors."""
    known = thread.memory.last_listing(thread.address, ns or "")

    async def load() -> Sequence[Cursor]:
        found = await thread.client.get_item(thread.store_name, cursors.key(ns or ""))
        known.stored_cursors = [Cursor(*pair) for pair in cursors.parse((found or {}).get("value") or {})]
        thread.memory.keep_listing(thread.address, ns or "", known)
        return known.stored_cursors

    return Prefetch(None if known.spans is None else known.cursors, load, known.page_size)


def remember(thread: Thread, ns: str, finished: Prefetch) -> None:
    """Keep the cursors of a finished listing for the next one."""
    known = thread.memory.last_listing(thread.address, ns)
    known.spans = dict(islice(finished.spans.items(), cursors.MAX_CURSORS))
    known.page_size, known.listed_by = finished.page_size, thread.client.caller
    thread.memory.keep_listing(thread.address, ns, known)


def count_put(thread: Thread, ns: str, checkpoint_id: str, *, starts_run: bool) -> None:
    """Note a new checkpoint, and mend the cursors in the background if they need it."""
    known = thread.memory.last_listing(thread.address, ns)
    known.latest_id = max(known.latest_id, checkpoint_id)
    if known.spans is not None:
        known.spans[None] += 1
        is_full = max(known.spans.values()) > (FULL if starts_run else FULL_IN_RUN) * known.page_size
        if is_full or known.cursors != list(known.stored_cursors):
            thread.in_background("update of page cursors", ns, partial(_update, ns=ns))


async def _update(thread: Thread, ns: str) -> None:
    known = thread.memory.last_listing(thread.address, ns)

    async def cursor_at(start: Cursor | None, count: int) -> Cursor | None:
        tags = Filter(Kind.CHECKPOINT, ns).tags
        count = min(count, known.page_size)
        return await thread.client.cursor_at(thread.store_name, tags, start, count) if count else start

    # A cursor names a checkpoint, so those of another caller's listing must not be stored for this one.
    if known.spans is None or known.listed_by != thread.client.caller:
        return
    wanted = list(respaced(known.spans, known.page_size))
    found = await gather(cursor_at(start, count) for start, count, _ in wanted)
    known.spans, known.listed_by = {None: wanted[0][2]}, thread.client.caller
    known.spans.update((cursor, size) for cursor, (*_, size) in zip(found, wanted, strict=True) if cursor)
    if (current := known.cursors) != list(known.stored_cursors):
        if current:
            await thread.put(cursors.lay_out(ns, current))
        if not current or not await cursor_at(None, 1):  # The thread may have been deleted meanwhile.
            await thread.delete(cursors.key(ns))
        known.stored_cursors = current


def respaced(spans: Spans, page_size: int) -> Iterator[tuple[Cursor | None, int, int]]:
    """Yield where each cursor should be: an old cursor, a count of entries after it, and its new span."""
    spacing = max(1, int(SPACING * page_size))
    for is_full, group in groupby(spans.items(), lambda span: span[1] > max(spacing, FULL * page_size)):
        run = list(group)
        if not is_full:
            yield from ((cursor, 0, size) for cursor, size in run)
            continue
        # The short span comes first, where new checkpoints land.
        distance = sum(size for _, size in run) % spacing or spacing
        yield run[0][0], 0, distance
        for cursor, size in run:
            yield from ((cursor, count, spacing) for count in range(distance, size, spacing))
            distance = (distance - size) % spacing

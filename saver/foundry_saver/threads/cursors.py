"""Keeping a namespace's page cursors, so that its checkpoints are listed in one round trip.

They are remembered from each listing, and stored for other processes. New checkpoints push the first
cursor towards the end of the first page, so a new one is taken before it falls off.
"""

from collections.abc import Sequence

from ..client.prefetch import Cursor, Prefetch
from ..format import cursors
from ..format.entries import Filter, Kind
from .thread import Thread

# Of a page. The room that is left takes the puts that land meanwhile, and backdated items.
SPACING = 0.84
FULL_AT_START, FULL_IN_RUN = 0.88, 0.96  # early in a run if possible, so that the run does not end first


def prefetch_for(thread: Thread, ns: str | None) -> Prefetch:
    """A listing of every namespace borrows the root's cursors."""
    known = thread.caches.namespace(thread.address, ns or "")

    async def load() -> Sequence[Cursor]:
        found = await thread.client.get_item(thread.store_name, cursors.key(ns or ""))
        known.stored_cursors = [Cursor(*pair) for pair in cursors.parse((found or {}).get("value") or {})]
        return known.stored_cursors

    return Prefetch(known.cursors, load)


def remember(thread: Thread, ns: str, finished: Prefetch) -> None:
    known = thread.caches.namespace(thread.address, ns)
    known.cursors, known.first_page_size = finished.cursors[: cursors.MAX_CURSORS], finished.first_page_size
    known.page_size = finished.page_size or known.page_size


def count_put(thread: Thread, ns: str, checkpoint_id: str, *, starts_run: bool) -> None:
    known = thread.caches.namespace(thread.address, ns)
    known.latest_id = max(known.latest_id, checkpoint_id)
    known.first_page_size += 1

    def is_full() -> bool:
        return known.first_page_size > (FULL_AT_START if starts_run else FULL_IN_RUN) * known.page_size

    def is_stored() -> bool:
        return list(known.cursors or ()) == list(known.stored_cursors)

    async def update(thread: Thread) -> None:
        if is_full():
            spacing = max(1, int(SPACING * known.page_size))
            count = max(1, min(known.first_page_size - spacing, known.page_size))
            first = await thread.client.cursor_after(
                thread.store_name, Filter(Kind.CHECKPOINT, ns).tags, count
            )
            known.cursors = list(dict.fromkeys(filter(None, [first, *(known.cursors or ())])))
            known.first_page_size = count
        if not is_stored():
            current = known.cursors or ()
            await (thread.put(cursors.lay_out(ns, current)) if current else thread.delete(cursors.key(ns)))
            known.stored_cursors = current

    if known.cursors is not None and (is_full() or not is_stored()):
        thread.in_background("update of page cursors", ns, update)

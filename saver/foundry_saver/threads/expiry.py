"""A thread is whole, or it is gone.

Items expire one by one, and what a checkpoint needs may be a little older than the checkpoint: by at most
2% of the TTL, as upkeep/renew.py sees to. So near its end a checkpoint can outlast its history, or the state
of a subgraph. Its tag `since` says when that may begin. From then on it is checked before it is believed.
"""

import logging

from ..client.concurrency import gather
from ..client.stores import NEVER_EXPIRES
from ..format.entries import Entry, Kind
from ..format.errors import MissingHistoryError, MissingPartError
from ..format.records import CheckpointRecord
from ..format.tags import REPLACES_EMPTY
from .delta import DeltaReader
from .items import fetch_listed, remove
from .listing import Listing
from .needs import lasting_subgraphs
from .run import Loaded
from .thread import Thread

logger = logging.getLogger("foundry_saver")

# Shares of the TTL.
MAY_HAVE_EXPIRED = 0.9  # A store that is younger than this has never lost a thread to expiry.
RECENT = 0.01  # An item that is younger than this may be another replica's fresh start.


def is_in_doubt(thread: Thread, entry: Entry) -> bool:
    """Tell whether something that a checkpoint needs may have expired."""
    return thread.is_older(entry.fresh_since or thread.created_at, 1)


def may_have_lost_a_thread(thread: Thread) -> bool:
    """Tell whether its store is so old that an earlier thread under its id may have expired."""
    return thread.is_older(thread.created_at, MAY_HAVE_EXPIRED)


async def has_lost_history(thread: Thread, loaded: Loaded) -> bool:
    """Tell whether a checkpoint has outlasted part of its history."""
    return is_in_doubt(thread, loaded.entry) and not await has_history(thread, loaded.entry, loaded.record)


async def has_history(thread: Thread, entry: Entry, record: CheckpointRecord | None = None) -> bool:
    """Tell whether a checkpoint is stored, with all that its delta channels are rebuilt from."""
    record = record or await fetch_listed(thread, entry, CheckpointRecord)
    if record is None:
        return False
    try:
        await DeltaReader(thread, confirm=True).whole_history(entry, record)
    except (MissingHistoryError, MissingPartError):
        return False
    return True


async def ends_thread(thread: Thread, latest: Loaded) -> bool:
    """Tell whether a root checkpoint has outlasted something that it needs, so that it counts as expired.

    One with no `since` was never kept whole by renewal. What it lacks is damage, which a read reports.
    """
    entry, record = latest.entry, latest.record
    if entry.ns or entry.fresh_since is None or not is_in_doubt(thread, entry):
        return False
    if not thread.is_older(entry.updated_at, RECENT):
        return False
    if not await has_history(thread, entry, record):
        return True
    if not record.subgraphs:
        return False
    listing = await Listing.of(thread)
    if not listing.latest.keys() >= set(record.subgraphs.splitlines()):
        return True
    return not all(await gather(has_history(thread, entries[0]) for entries in lasting_subgraphs(listing)))


async def has_expired(listing: Listing) -> bool:
    """Tell whether a thread that still lists a root checkpoint counts as expired."""
    thread, latest = listing.thread, listing.latest.get("")
    if latest is None or not is_in_doubt(thread, latest):
        return False
    record = await fetch_listed(thread, latest, CheckpointRecord)
    return record is not None and await ends_thread(thread, Loaded(latest, record, []))


async def clear_remains(thread: Thread) -> bool:
    """Remove what an earlier thread left under this id, so that none of it shows in the one that starts anew.

    Returns:
        Whether the thread may have expired. If not, no item was deleted.
    """
    may_have_expired = await _remove_expired(thread)
    if thread.store.described:  # Another saver may have replaced it since it was seen.
        await thread.store.look(thread.client)
    await drop_old_ttl(thread)
    return may_have_expired


async def drop_old_ttl(thread: Thread) -> None:
    """A store outlasts its thread, and would give its own TTL to the next under that id."""
    await thread.store.ask_for_ttl(thread.client, REPLACES_EMPTY)
    asked = thread.settings.item_ttl_seconds
    kept = thread.ttl_seconds or NEVER_EXPIRES
    is_welcome = kept == NEVER_EXPIRES and thread.settings.has_default_ttl
    if thread.store.described and kept != asked and not is_welcome:
        logger.warning(
            "Thread %r gets item_ttl_seconds=%d and not %d, since its id was in use before and State Store "
            "cannot change a TTL. To change it, use another id or store_name_prefix.",
            thread.address.thread_id,
            kept,
            asked,
        )


async def _remove_expired(thread: Thread) -> bool:
    if not may_have_lost_a_thread(thread):
        return False
    listing = await Listing.of(thread)
    if listing.markers or ("" in listing.latest and not await has_expired(listing)):
        return False
    logger.warning(
        "Thread %r starts anew. Any state that this user had in it has expired.", thread.address.thread_id
    )
    remains = [entry for entry in listing.entries if thread.is_older(entry.updated_at, RECENT)]
    # The latest goes last. Without it, an interruption would leave an older state to pass for the thread's.
    last = [entry for entry in remains if entry.kind == Kind.CHECKPOINT and entry is listing.latest.get("")]
    await remove(thread, [entry for entry in remains if entry not in last])
    await remove(thread, last)
    return True

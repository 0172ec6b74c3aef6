"""Storing a whole record. Parts are stored before their item, so an item that exists has its parts."""

from dataclasses import replace
from functools import partial

from ..client.concurrency import gather, off_loop
from ..errors import StoreRefusedError
from ..format import items
from ..format.records import CheckpointRecord, Record
from ..format.tags import Tags
from .thread import Thread


async def store(thread: Thread, record: Record, tags: Tags, condition: str | None = None) -> int | None:
    """Gives the store's time, or None when `condition` did not hold."""
    if isinstance(record, CheckpointRecord):
        named = thread.store_name == f"{thread.stores.settings.prefix}/{thread.address.thread_id}"
        record = replace(record, thread_id=None if named else thread.address.thread_id)

    async def attempt(*, pack: bool) -> int | None:
        lay_out = partial(items.lay_out, record, tags, pack=pack)
        *parts, item = await off_loop(lay_out) if items.is_large(record) else lay_out()
        await gather(map(thread.put, parts))
        return await thread.put(item, condition)

    try:
        return await attempt(pack=False)
    except StoreRefusedError as refusal:
        # How the service measures a value is not known to the byte.
        if refusal.status not in (400, 413) or not items.is_large(record):
            raise
    return await attempt(pack=True)

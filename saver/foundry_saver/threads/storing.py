"""Storing a whole record. Parts are stored before their item, so an item that exists has its parts."""

from dataclasses import replace
from functools import partial

from ..client.concurrency import gather, off_loop
from ..errors import StoreRefusedError
from ..format import items
from ..format.entries import Kind
from ..format.records import CheckpointRecord, Record
from ..format.tags import Tags
from .thread import Thread

COMPRESSED_OFF_LOOP_BYTES = 32 << 10  # takes about a millisecond


async def store(
    thread: Thread, record: Record, tags: Tags, condition: str | None = None, *, cache: bool = False
) -> int | None:
    """Gives the store's time, or None when `condition` did not hold."""
    compress = thread.stores.settings.compress
    compressed = compress or record.kind == Kind.ROLLUP
    is_slow = items.is_large(record) or (compressed and record.size_bytes > COMPRESSED_OFF_LOOP_BYTES)
    if isinstance(record, CheckpointRecord):
        named = thread.store_name == f"{thread.stores.settings.prefix}/{thread.address.thread_id}"
        record = replace(record, thread_id=None if named else thread.address.thread_id)

    async def attempt(*, pack: bool) -> int | None:
        lay_out = partial(items.lay_out, record, tags, pack=pack, compress=compress)
        *parts, item = await off_loop(lay_out) if is_slow else lay_out()
        await gather(map(thread.put, parts))
        now = await thread.put(item, condition)
        if cache and now is not None and not (parts and record.kind != Kind.ROLLUP):
            thread.caches.keep(record.digest, record)
        return now

    try:
        return await attempt(pack=False)
    except StoreRefusedError as refusal:
        # How the service measures a value is not known to the byte.
        if refusal.status not in (400, 413) or not items.is_large(record):
            raise
    return await attempt(pack=True)

"""Memories get new vectors a group at a time, so that a reindex which fails keeps what it has done."""

from functools import partial

from ..client.concurrency import gather
from ..client.session import Call
from ..format.memories import Labels, MemoryRecord
from .index import Embedder
from .items import Memories

GROUP_SIZE = 100


async def reindex(memories: Memories, embedder: Embedder, call: Call, prefix: Labels, force: bool) -> int:
    """Return the number of memories whose vectors were stored.

    This runs where its caller does, as the model must. `call` does each request on the connection's loop.
    """

    def is_due(dims: int | None) -> bool:
        return force or dims != embedder.dims

    listing = await call(memories.reading(partial(memories.listed, prefix)))
    due = [listed for listed in listing if is_due(listed.dims)]
    stored = 0
    for start in range(0, len(due), GROUP_SIZE):
        records = await call(memories.read(due[start : start + GROUP_SIZE]))
        old = [record for record in records.values() if is_due(record.dims) and record.name.is_under(prefix)]
        new = await embedder.with_vectors(old)
        changed = [after for before, after in zip(old, new, strict=True) if before.vectors or after.vectors]
        stored += await call(_replace(memories, changed))
    return stored


async def _replace(memories: Memories, records: list[MemoryRecord]) -> int:
    """Store those that nobody has put or deleted since they were read, and count them."""
    were_stored = await memories.writing(lambda: gather(map(memories.put, records)), create=False)
    return sum(were_stored or ())

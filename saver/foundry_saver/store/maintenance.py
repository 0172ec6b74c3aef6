"""The commands reach memories here, whatever settings their store was created with."""

from ..client.api import Client
from ..client.concurrency import gather
from ..client.connection import Connection
from ..client.stores import NEVER_EXPIRES
from ..format import memories as layout
from ..format.memories import Labels, ListedMemory, MemoryName
from .collection import Collection
from .items import Memories


async def find_memories(connection: Connection, client: Client, prefix: str) -> Memories | None:
    """Return None if no memory was ever put under the prefix."""
    described = await client.get_store(layout.store_name(prefix))
    if described is None:
        return None
    is_isolated = bool(described.get("user_isolation"))
    collection = Collection(
        connection, prefix, is_isolated, described.get("item_ttl_seconds") or NEVER_EXPIRES
    )
    collection.store.accept(described)
    await collection.store.check_user(client)
    return Memories(collection, client)


async def names_under(memories: Memories, prefix: Labels) -> list[MemoryName]:
    """List memories in order. Only those whose tags do not name them are read, so damage is no obstacle."""

    async def name_of(listed: ListedMemory) -> MemoryName | None:
        if listed.name:
            return listed.name
        record = await memories.get(listed.item_key)
        return record.name if record else None

    found = await gather(map(name_of, await memories.listed(prefix)))
    return sorted(name for name in found if name and name.is_under(prefix))


async def erase(memories: Memories, *, apply: bool) -> tuple[int, int]:
    """Delete all of the caller's items, in whatever format, or without `apply` only count them.

    Return the number of memories, and that of items, since a failed write may leave parts with no memory.
    """
    entries = await memories.entries({})
    own = [entry["key"] for entry in entries if layout.may_be_memory(entry)]
    others = [entry["key"] for entry in entries if not layout.may_be_memory(entry)]
    if apply:  # In this order, a memory that is left is whole.
        await memories.remove_items(own)
        await memories.remove_items(others)
    return len(own), len(entries)

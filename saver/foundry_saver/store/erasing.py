"""Erasing all of one user's memories, in whatever format they are. It can be run again."""

from typing import NamedTuple

from ..client.api import Client
from ..client.concurrency import gather
from ..format import memories as layout


class Erased(NamedTuple):
    memories: int = 0
    items: int = 0  # with parts, which a failed write may leave without a memory
    shared: bool = False  # the store has no user isolation, so it is nobody's own and is left alone


async def erase(client: Client, prefix: str, *, apply: bool) -> Erased:
    """What goes or, without `apply`, would go."""
    store = layout.store_name(prefix)
    described = await client.get_store(store)
    if described is None or not described.get("user_isolation"):
        return Erased(shared=described is not None)
    listed = [entry async for page in client.list_keys(store, {}) for entry in page]
    own = [entry["key"] for entry in listed if not layout.listed_part(entry)]
    parts = [entry["key"] for entry in listed if layout.listed_part(entry)]
    for keys in (own, parts) if apply else ():  # in this order, so that a memory which is left is whole
        await gather(client.delete_item(store, key) for key in keys)
    return Erased(len(own), len(listed))

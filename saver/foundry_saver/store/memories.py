"""This module makes the requests that read and write memories.

A memory changes in one request, to its own item. A large one stores its parts first, under keys that no
other write has, and then replaces the item on condition that it is still the one seen before. So an item
that exists has its parts, and the parts of a write that can no longer land are safe to delete.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ..client.api import Client, NoSuchStore
from ..client.concurrency import Work, both, gather, off_loop
from ..client.connection import Json
from ..client.stores import get_with_parts
from ..errors import StoreUnavailableError
from ..format import memories as layout
from ..format.memories import Labels, ListedMemory, MemoryPart, MemoryRecord
from .collection import Collection

T = TypeVar("T")

MAX_ATTEMPTS = 20


class Memories:
    """One caller reads and writes their memories through this handle."""

    def __init__(self, collection: Collection, client: Client) -> None:
        self.collection = collection
        self._client = client
        self._store = collection.store.name

    async def reading(self, read: Callable[[], Work[T]]) -> T:
        """Run `read`, and check the store's settings if that has not been done."""
        return await self.collection.store.reading(self._client, read)

    async def writing(self, write: Callable[[], Work[T]], *, create: bool) -> T | None:
        """Check the store's settings, and write. Return None if there is no store and none is to be made."""
        store = self.collection.store
        if create:
            return await store.writing(self._client, lambda _: write())
        if store.described or await store.find(self._client):
            with suppress(NoSuchStore):
                return await write()
        return None

    async def entries(self, tags: Mapping[str, str]) -> list[Json]:
        """List the caller's items of any kind. The service may ignore `tags`."""
        pages = self._client.list_keys(self._store, tags)
        return list({entry["key"]: entry async for page in pages for entry in page}.values())

    async def listed(self, prefix: Labels) -> list[ListedMemory]:
        """List every memory under the prefix, and perhaps a few others whose tags do not tell."""
        tags = layout.tags_under(prefix)
        listed = map(ListedMemory, await self.entries(tags))
        return [each for each in listed if each.may_be_under(prefix, tags)]

    async def get(self, item_key: str) -> MemoryRecord | None:
        """Fetch a memory, or return None if there is none."""
        found = await self._fetch(item_key)
        return found and await _assemble(*found)

    async def read(self, listed: Sequence[ListedMemory]) -> dict[ListedMemory, MemoryRecord]:
        """Return those that still exist, from the cache where the listing shows that it is up to date."""
        cache = self.collection.cache
        records = {
            each: record for each in listed if (record := cache.get(self._cache_key(each.entry, each.write)))
        }

        async def fetch(each: ListedMemory) -> None:
            if found := await self._fetch(each.item_key):
                record = records[each] = await _assemble(*found)
                # The memory may have changed since it was listed, so the key comes from what was fetched.
                self.collection.remember(self._cache_key(found[0], each.write and record.write), record)

        await gather(fetch(each) for each in listed if each not in records)
        return records

    async def put(self, record: MemoryRecord) -> bool:
        """Store a memory. One that came from a read replaces only itself, and gives False if it cannot."""
        key, is_small = record.name.item_key, layout.stored_size(record) <= layout.MAX_TEXT_BYTES
        value, parts = layout.lay_out(record) if is_small else await off_loop(layout.lay_out, record)
        if parts or record.write:
            stored = await self._put_conditionally(record, value, parts)
            await self._remove_unused(key, await self._parts(key))
            return stored
        value["write"] = layout.new_write()
        tags = layout.tags_of(record.name, value)
        await self._replace(key, self._client.put_item(self._store, key, value, tags))
        return True

    async def delete(self, item_key: str) -> None:
        """Delete a memory, and then its parts."""
        await self._replace(item_key, self._client.delete_item(self._store, item_key))

    async def remove_items(self, keys: Iterable[str]) -> None:
        """Delete items of any kind, side by side."""
        await gather(self._client.delete_item(self._store, key) for key in keys)

    def renew_soon(self, record: MemoryRecord, renewed_at: int) -> None:
        """Restart a memory's expiry in the background, unless that was only just done."""

        def renew(client: Client) -> Work[None]:
            return Memories(self.collection, client)._renew(record)

        if self.collection.is_due(renewed_at):
            self._client.in_background(record.write, "renewal of a memory", None, renew)

    def _cache_key(self, entry: Mapping[str, Any], write: str | None) -> Hashable:
        """Identify a version by its write's random id, or else by caller and ETag, as ETags can repeat."""
        version = write or (self._client.caller, entry["etag"], entry["created_at"], entry["updated_at"])
        return entry["key"], version

    async def _fetch(self, item_key: str) -> tuple[Json, list[Json]] | None:
        """Return a memory's item and its parts."""
        get = partial(self._client.get_item, self._store)
        found = await get_with_parts(get, item_key, lambda item: [part.key for part in layout.parts_of(item)])
        if found is None or not layout.is_memory(found[0]):
            return None
        item, parts = found
        if parts is not None:
            return item, parts
        if self.collection.expires:
            return None  # Parts are written first, and so expire first.
        raise layout.damaged(item, "is missing one of its parts")

    async def _replace(self, item_key: str, change: Work[object]) -> None:
        _, parts = await both(change, self._parts(item_key))
        await self._remove_unused(item_key, parts)

    async def _put_conditionally(self, record: MemoryRecord, value: Json, contents: Sequence[Json]) -> bool:
        client, store, key = self._client, self._store, record.name.item_key
        before, old = None, await client.get_item(store, key)
        own: Json = {}
        parts: list[MemoryPart] = []
        for attempt in range(MAX_ATTEMPTS):
            if record.write and (old is None or layout.write_of(old) != record.write):
                return False
            if old is None:
                # A plain create will not do: if its reply were lost, a retry could undo a later delete.
                await client.create_item(store, key, *layout.reservation())
                old = await client.get_item(store, key)
                continue
            # Readers may renew the old memory more often than the parts can be sent, so those are kept.
            if not (before and layout.was_only_renewed(before, old)):
                await self._remove(parts)
                own = value | {"replaces": layout.write_of(old), "write": layout.new_write()}
                parts = layout.parts_of({"key": key, "value": own})
                await gather(
                    client.put_item(store, part.key, content, layout.tags_of_parts(key))
                    for part, content in zip(parts, contents, strict=True)
                )
            if await client.put_item(store, key, own, layout.tags_of(record.name, own), if_match=old["etag"]):
                return True
            await client.pause(attempt, key)
            before, old = old, await client.get_item(store, key)
            if old and layout.write_of(old) == own["write"]:
                return True  # It conflicted with itself, after a lost reply.
        await self._remove(parts)
        raise StoreUnavailableError("Other writers kept replacing this memory. Try again.")

    async def _parts(self, item_key: str) -> list[MemoryPart]:
        listed = map(layout.listed_part, await self.entries(layout.tags_of_parts(item_key)))
        return [part for part in listed if part and part.item_key == item_key]

    async def _remove_unused(self, item_key: str, parts: Sequence[MemoryPart]) -> None:
        """Delete those that no write can still need. `parts` must have been listed before this call."""
        if parts:
            item = await self._client.get_item(self._store, item_key)
            current = item and layout.write_of(item)
            await self._remove([part for part in parts if current not in (part.write, part.replaces)])

    async def _remove(self, parts: Sequence[MemoryPart]) -> None:
        await self.remove_items(part.key for part in parts)

    async def _renew(self, record: MemoryRecord) -> None:
        def rewrite(found: Json, value: Json, tags: dict[str, str]) -> Work[object]:
            return self._client.put_item(self._store, found["key"], value, tags, if_match=found["etag"])

        found = await self._fetch(key := record.name.item_key)
        if found and self.collection.is_due(found[0]["updated_at"]):
            item, parts = found
            await gather(rewrite(part, part["value"], layout.tags_of_parts(key)) for part in parts)
            await rewrite(item, value := layout.renewed(item), layout.tags_of(record.name, value))


async def _assemble(item: Json, parts: Sequence[Json]) -> MemoryRecord:
    values = [part["value"] for part in parts]
    return (
        await off_loop(layout.assemble, item, values)
        if "packed" in item["value"]
        else layout.assemble(item, values)
    )

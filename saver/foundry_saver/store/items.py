"""The requests that read and write memories.

A memory changes in one request, to its own item, on condition that the item is still the one seen before.
A try that timed out may land long after its retry, and without the condition it would undo whatever was put
or deleted since. For the same reason a new memory first takes its key with an item that reads as absent.

A large memory stores its parts first, under keys that no other write has. So an item that exists has its
parts, and the parts of a write that can no longer land are safe to delete.
"""

from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ..client.api import MAX_CONFLICTS, Client, NoSuchStore
from ..client.concurrency import Work, both, gather, off_loop
from ..client.connection import Json
from ..client.stores import get_with_parts
from ..errors import StoreUnavailableError
from ..format import memories as layout
from ..format.memories import Labels, ListedMemory, MemoryName, MemoryPart, MemoryRecord
from .collection import Collection

T = TypeVar("T")


class Memories:
    """One caller's handle on their memories."""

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
        await store.check_user(self._client)
        if store.described or await store.find(self._client):
            with suppress(NoSuchStore):
                return await write()
        return None

    async def entries(self, tags: Mapping[str, str]) -> list[Json]:
        """List the caller's items of any kind. The service may ignore `tags`."""
        pages = self._client.list_keys(self._store, tags)
        by_key = {entry["key"]: entry async for page in pages for entry in page}
        return list(by_key.values())

    async def pages(self, prefix: Labels) -> AsyncIterator[list[ListedMemory]]:
        """Yield each memory under the prefix once, and perhaps a few others whose tags do not tell."""
        tags = layout.tags_under(prefix)
        seen: set[str] = set()
        async for entries in self._client.list_keys(self._store, tags, layout.cursors_key(prefix)):
            page = [ListedMemory.of(entry) for entry in entries if entry["key"] not in seen]
            seen.update(listed.item_key for listed in page)
            yield [listed for listed in page if listed.may_be_under(prefix)]

    async def listed(self, prefix: Labels) -> list[ListedMemory]:
        """Return all that `pages` yields."""
        return [listed async for page in self.pages(prefix) for listed in page]

    def store_cursors(self, prefix: Labels) -> None:
        """Let a new process fetch the pages of the last listing of this prefix side by side."""
        key = layout.cursors_key(prefix)
        self._client.store_cursors(key, self._store, layout.tags_under(prefix), key, layout.CURSORS_TAGS)

    async def get(self, item_key: str) -> MemoryRecord | None:
        """Fetch a memory, or return None if there is none."""
        found = await self._fetch(item_key)
        return await _assemble(*found) if found else None

    async def read(self, wanted: Iterable[ListedMemory]) -> dict[ListedMemory, MemoryRecord]:
        """Return those that still exist, from the cache where the listing shows that it is up to date."""
        records: dict[ListedMemory, MemoryRecord] = {}
        uncached = []
        for listed in wanted:
            try:
                records[listed] = self.collection.cache[self._version(listed.entry, listed.write)]
            except KeyError:
                uncached.append(listed)

        async def fetch(listed: ListedMemory) -> None:
            found = await self._fetch(listed.item_key)
            if found:
                item, parts = found
                record = records[listed] = await _assemble(item, parts)
                # The memory may have changed since it was listed, so the version is of what was fetched.
                self.collection.remember(self._version(item, record.write if listed.write else None), record)

        await gather(map(fetch, uncached))
        return records

    async def put(self, record: MemoryRecord) -> bool:
        """Store a memory. One that came from a read replaces only itself, and gives False if it cannot."""
        is_small = layout.stored_size(record) <= layout.MAX_TEXT_BYTES
        value, contents = layout.lay_out(record) if is_small else await off_loop(layout.lay_out, record)
        key = record.name.item_key
        began = layout.new_write()
        old = await self._client.get_item(self._store, key) if record.write else None
        own = None
        for conflicts in range(MAX_CONFLICTS):
            if record.write and (old is None or layout.write_of(old) != record.write):
                return False
            old = old or await self._reserve(key, began)
            if old is None:
                continue
            own = own or await self._store_parts(key, value, contents, replacing=old)
            key_was_free = layout.write_of(old) == began
            if await self._swap(old, own, record.name, may_have_parts=bool(contents) or not key_was_free):
                return True

            await self._client.pause(conflicts, began)
            before, old = old, await self._client.get_item(self._store, key)
            if old and layout.write_of(old) == layout.write_of(own):
                await self._remove_unused(key, await self._parts(key))
                return True  # It conflicted with itself, after a lost reply.
            # Readers may renew the old memory more often than the parts can be sent, so those are kept.
            if old and layout.was_only_renewed(before, old):
                continue
            await self.remove_items(layout.part_keys(own))
            own = None
            if old and not record.write and layout.has_overtaken(began, before, old):
                return True  # The later put would have replaced it anyway.
        if own:
            await self.remove_items(layout.part_keys(own))
        raise _contended()

    async def delete(self, item_key: str) -> None:
        """Delete a memory, and then its parts."""
        for conflicts in range(MAX_CONFLICTS):
            old, parts = await both(self._client.get_item(self._store, item_key), self._parts(item_key))
            if old is None or await self._client.delete_item(self._store, item_key, if_match=old["etag"]):
                await self._remove_unused(item_key, parts)
                return
            await self._client.pause(conflicts, item_key)
        raise _contended()

    async def remove_items(self, keys: Iterable[str]) -> None:
        """Delete items of any kind, side by side."""
        await gather(self._client.delete_item(self._store, key) for key in keys)

    def renew_soon(self, record: MemoryRecord, renewed_at: int) -> None:
        """Restart a memory's expiry in the background, unless that was only just done."""

        def renew(client: Client) -> Work[None]:
            return Memories(self.collection, client)._renew(record)

        if self.collection.is_due(renewed_at):
            self._client.in_background(record.write, "renewal of a memory", None, renew)

    def _version(self, entry: Mapping[str, Any], write: str | None) -> Hashable:
        """Identify a version by its write's random id, or else by caller and ETag, as ETags can repeat."""
        if write:
            return entry["key"], write
        return entry["key"], self._client.caller, entry["etag"], entry["created_at"], entry["updated_at"]

    async def _fetch(self, item_key: str) -> tuple[Json, list[Json]] | None:
        """Return a memory's item and its parts."""
        found = await get_with_parts(partial(self._client.get_item, self._store), item_key, layout.part_keys)
        if found is None:
            return None
        item, parts = found
        if not layout.is_memory(item):
            return None
        if parts is not None:
            return item, parts
        if self.collection.expires:
            return None  # Parts are written first, and so expire first.
        raise layout.damaged(item, "is missing one of its parts")

    async def _reserve(self, key: str, write: str) -> Json | None:
        """Return the item at a key, which is a new reservation if the key was free, or None after a race."""
        value, tags = layout.reservation(write)
        created, found = await both(
            self._client.create_item(self._store, key, value, tags), self._client.get_item(self._store, key)
        )
        return created | {"value": value} if created else found

    async def _store_parts(self, key: str, value: Json, contents: Sequence[Json], replacing: Json) -> Json:
        """Begin a write, and return the item that would finish it."""
        value = value | {"write": layout.new_write()}
        if contents:
            value["replaces"] = layout.write_of(replacing)
        own = {"key": key, "value": value}
        await gather(
            self._client.put_item(self._store, part_key, content, layout.tags_of_parts(key))
            for part_key, content in zip(layout.part_keys(own), contents, strict=True)
        )
        return own

    async def _swap(self, old: Json, own: Json, name: MemoryName, *, may_have_parts: bool) -> bool:
        """Replace an item if it has not changed, and delete the parts that this leaves unused."""
        key, tags = own["key"], layout.tags_of(name, own["value"])
        storing = self._client.put_item(self._store, key, own["value"], tags, if_match=old["etag"])
        if not may_have_parts:
            return bool(await storing)
        stored, parts = await both(storing, self._parts(key))
        if stored:
            await self._remove_unused(key, parts)
        return bool(stored)

    async def _parts(self, item_key: str) -> list[MemoryPart]:
        """List a memory's parts, with those that failed writes have left."""
        listed = map(layout.listed_part, await self.entries(layout.tags_of_parts(item_key)))
        return [part for part in listed if part and part.item_key == item_key]

    async def _remove_unused(self, item_key: str, parts: Sequence[MemoryPart]) -> None:
        """Delete those that no write can still need. `parts` must have been listed before this call."""
        if parts:
            item = await self._client.get_item(self._store, item_key)
            current = layout.write_of(item) if item else None
            await self.remove_items(part.key for part in parts if current not in (part.write, part.replaces))

    async def _renew(self, record: MemoryRecord) -> None:
        def rewrite(found: Json, value: Json, tags: dict[str, str]) -> Work[object]:
            return self._client.put_item(self._store, found["key"], value, tags, if_match=found["etag"])

        key = record.name.item_key
        found = await self._fetch(key)
        if found is None:
            return
        item, parts = found
        if self.collection.is_due(item["updated_at"]):
            await gather(rewrite(part, part["value"], layout.tags_of_parts(key)) for part in parts)
            value = layout.renewed(item)
            await rewrite(item, value, layout.tags_of(record.name, value))


async def _assemble(item: Json, parts: Sequence[Json]) -> MemoryRecord:
    values = [part["value"] for part in parts]
    if "packed" in item["value"]:
        return await off_loop(layout.assemble, item, values)
    return layout.assemble(item, values)


def _contended() -> StoreUnavailableError:
    return StoreUnavailableError("Other writers kept replacing this memory. Try again.")

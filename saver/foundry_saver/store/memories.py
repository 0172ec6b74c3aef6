"""The requests that read and write memories.

A memory changes in one request, to its own item. A large one stores its parts first, under keys that no
other write has, and then replaces the item on condition that it is still the one seen before. So an item
that exists has its parts, and the parts of a write that can no longer land are safe to delete.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from ..client.api import Client, NoSuchStore
from ..client.concurrency import Work, both, gather, off_loop
from ..client.connection import Connection, Json
from ..errors import ConfigurationError, StoreUnavailableError
from ..format import memories as layout
from ..format.memories import Memory, Name, Namespace, Part

T = TypeVar("T")

NEVER_EXPIRES = -1
MAX_ATTEMPTS = 20


class Found(NamedTuple):
    memory: Memory
    renew: Callable[[], None]  # restarts its expiry, in the background


@dataclass
class Collection:
    """The service's store that holds the memories, for as long as a connection lasts."""

    connection: Connection
    name: str
    user_isolation: bool
    item_ttl_seconds: int
    is_checked: bool = False  # it has been seen, with these settings

    def check(self, described: Json | None) -> None:
        if described is None:
            return
        if (isolated := bool(described.get("user_isolation"))) != self.user_isolation:
            raise _fixed(f"user_isolation={isolated}")
        if (seconds := described.get("item_ttl_seconds") or self.item_ttl_seconds) != self.item_ttl_seconds:
            raise _fixed(
                "no ttl" if seconds == NEVER_EXPIRES else f"a default_ttl of {seconds / 60:g} minutes"
            )
        self.is_checked = True


class Memories:
    """The memories as one call sees them."""

    def __init__(self, collection: Collection, client: Client) -> None:
        self._collection = collection
        self._client = client
        self._store = collection.name
        self._expires = collection.item_ttl_seconds != NEVER_EXPIRES

    async def reading(self, read: Work[T]) -> T:
        """The store's settings are checked beside the read, at no cost in round trips."""
        return await read if self._collection.is_checked else (await both(self._check(), read))[1]

    async def writing(self, write: Callable[[], Work[T]], *, create: bool) -> T | None:
        """The store's settings are checked first. None if there is no store, and none is to be made."""
        collection = self._collection
        for _ in range(3):
            if not collection.is_checked:
                await (self._create() if create else self._check())
            if collection.is_checked:
                with suppress(NoSuchStore):
                    return await write()
                collection.is_checked = False
            if not create:
                return None
        raise StoreUnavailableError("The memories' store was deleted each time it was created. Try again.")

    async def get(self, item_key: str) -> Found | None:
        item = await self._client.get_item(self._store, item_key)
        for _ in range(MAX_ATTEMPTS):
            if item is None or not layout.is_memory(item):
                return None
            wanted = layout.parts_of(item)
            found = await gather(self._client.get_item(self._store, part.key) for part in wanted)
            if len(parts := list(filter(None, found))) == len(wanted):
                assemble = partial(layout.assemble, item, [part["value"] for part in parts])
                memory = await off_loop(assemble) if "packed" in item["value"] else assemble()
                return Found(memory, partial(self._renew_soon, memory.name, item, parts))
            before, item = item, await self._client.get_item(self._store, item_key)
            if item and layout.write_of(item) == layout.write_of(before):
                if self._expires:
                    return None  # parts are written first, and so expire first
                raise layout.damaged(item, "is missing one of its parts")
        raise _contended()

    async def listed(self, prefix: Namespace) -> list[Json]:
        """An entry for every memory under the prefix, and perhaps for a few others."""
        entries = await self._entries(layout.tags_under(prefix))
        return [entry for entry in entries if layout.may_be_under(entry, prefix)]

    async def put(self, name: Name, text: str) -> None:
        is_small = len(text) <= layout.MAX_TEXT_BYTES
        value, parts = layout.lay_out(text) if is_small else await off_loop(layout.lay_out, text)
        if parts:
            await self._put_in_parts(name, value, parts)
            return await self._remove_unused(name.item_key, await self._parts(name.item_key))
        value["write"] = layout.new_write()
        return await self._replace(
            name.item_key, self._client.put_item(self._store, name.item_key, value, layout.tags_of(name))
        )

    async def delete(self, name: Name) -> None:
        await self._replace(name.item_key, self._client.delete_item(self._store, name.item_key))

    async def _replace(self, item_key: str, change: Work[object]) -> None:
        _, parts = await both(change, self._parts(item_key))
        await self._remove_unused(item_key, parts)

    async def _put_in_parts(self, name: Name, value: Json, values: Sequence[Json]) -> None:
        client, store, key = self._client, self._store, name.item_key
        old = await client.get_item(store, key)
        for attempt in range(MAX_ATTEMPTS):
            if old is None:
                # A plain create will not do: if its reply were lost, a retry could undo a later delete.
                await client.create_item(store, key, *layout.reservation())
                old = await client.get_item(store, key)
                continue
            own = value | {"replaces": layout.write_of(old), "write": layout.new_write()}
            parts = layout.parts_of({"key": key, "value": own})
            await gather(
                client.put_item(store, part.key, content, layout.tags_of_parts(key))
                for part, content in zip(parts, values, strict=True)
            )
            if await client.put_item(store, key, own, layout.tags_of(name), if_match=old["etag"]):
                return
            await client.pause(attempt, key)
            old = await client.get_item(store, key)
            if old and layout.write_of(old) == own["write"]:
                return  # it conflicted with itself, after a lost reply
        raise _contended()

    async def _parts(self, item_key: str) -> list[Part]:
        listed = map(layout.listed_part, await self._entries(layout.tags_of_parts(item_key)))
        return [part for part in listed if part and part.item_key == item_key]

    async def _remove_unused(self, item_key: str, parts: Sequence[Part]) -> None:
        """`parts` must have been listed before this call."""
        if parts:
            item = await self._client.get_item(self._store, item_key)
            current = item and layout.write_of(item)
            unused = [part for part in parts if current not in (part.write, part.replaces)]
            await gather(self._client.delete_item(self._store, part.key) for part in unused)

    def _renew_soon(self, name: Name, item: Json, parts: Sequence[Json]) -> None:
        client = self._client.for_background()

        def rewrite(found: Json, value: Json, tags: dict[str, str]) -> Work[object]:
            return client.put_item(self._store, found["key"], value, tags, if_match=found["etag"])

        async def renew() -> None:
            with suppress(NoSuchStore):
                await gather(
                    rewrite(part, part["value"], layout.tags_of_parts(item["key"])) for part in parts
                )
                await rewrite(item, layout.renewed(item), layout.tags_of(name))

        if self._expires:
            self._collection.connection.spawn(renew())

    async def _entries(self, tags: dict[str, str]) -> list[Json]:
        return await entries(self._client, self._store, tags)

    async def _check(self) -> None:
        self._collection.check(await self._client.get_store(self._store))

    async def _create(self) -> None:
        fields = {
            "name": self._store,
            "user_isolation": self._collection.user_isolation,
            "item_ttl_seconds": self._collection.item_ttl_seconds,
            "description": "LangGraph memories",
        }
        self._collection.check(
            await self._client.get_store(self._store) or await self._client.create_store(fields)
        )


async def entries(client: Client, store: str, tags: dict[str, str]) -> list[Json]:
    found = {entry["key"]: entry async for page in client.list_keys(store, tags) for entry in page}
    return list(found.values())


def _fixed(setting: str) -> ConfigurationError:
    return ConfigurationError(
        f"The memories' store was created with {setting}, which cannot be changed. "
        "Give FoundryStore the same, or another store_name_prefix."
    )


def _contended() -> StoreUnavailableError:
    return StoreUnavailableError("Other writers kept replacing this memory. Try again.")

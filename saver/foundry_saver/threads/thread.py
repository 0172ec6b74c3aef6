"""One thread's items, as one caller sees them for the length of one saver call."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

from cachetools import LRUCache
from langgraph.checkpoint.serde.base import SerializerProtocol

from ..client.api import Client, NoSuchStore
from ..client.concurrency import both, gather
from ..client.connection import Json
from ..errors import StoreRefusedError
from ..format import items, names
from ..format.entries import Entry
from ..format.items import Item
from ..format.records import Blob, CheckpointRecord, MissingPartError, Record, unreadable
from .ledger import Ledger
from .stores import Address, Store, Stores, kept_being_deleted

T = TypeVar("T")
R = TypeVar("R", bound=Record)

CREATE = "create"  # a condition for `store`, beside an etag and None


class Fetched(NamedTuple):
    entry: Entry
    value: Json


@dataclass(frozen=True)
class Thread:
    address: Address
    client: Client
    serde: SerializerProtocol
    ledger: Ledger
    stores: Stores
    cache: LRUCache[str, Record]  # by digest, so only a caller who has listed that digest can reach one

    def dump(self, value: object) -> Blob:
        return Blob(*self.serde.dumps_typed(value))

    def undump(self, blob: Blob) -> Any:
        return self.serde.loads_typed((blob.type, blob.data))

    async def pages(
        self, kind: str | None, ns: str | None, checkpoint_id: str | None = None
    ) -> AsyncIterator[list[Entry]]:
        """The entries that match, in no particular order and perhaps repeated. `ns` is as in `Entry.ns`."""
        # A lenient store may hold a long namespace in full, where a filter on the short form would miss it.
        asked = {"kind": kind, "ns": None if names.is_shortened(ns or "") else ns, "ckpt": checkpoint_id}
        tags = {name: value for name, value in asked.items() if value is not None}
        listing: AsyncIterator[list[Json]]

        async def start(store_name: str) -> list[Json] | None:
            nonlocal listing
            listing = self.client.list_keys(store_name, tags)
            return await anext(listing, None)

        page = await self._reading(start)
        while page is not None:
            entries = map(Entry.of, page)
            yield [each for each in entries if tags.items() <= each.tags.items() and ns in (None, each.ns)]
            page = await anext(listing, None)

    async def scan(
        self, kind: str | None = None, ns: str | None = None, checkpoint_id: str | None = None
    ) -> list[Entry]:
        pages = self.pages(kind, ns, checkpoint_id)
        return list({entry.key: entry async for page in pages for entry in page}.values())

    async def get(self, key: str) -> Fetched | None:
        item = await self._reading(lambda store_name: self.client.get_item(store_name, key))
        return Fetched(Entry.of(item), item.get("value") or {}) if item else None

    async def read(self, key: str, kind: type[R]) -> tuple[Entry, R] | None:
        """The whole record, or None when its item is gone."""
        found = await self.get(key)
        while found is not None:
            if "packed" not in found.value:
                return found.entry, kind.from_json(found.value)
            parts = await gather(map(self.get, items.part_keys(found.value)))
            if all(parts):
                values = [part.value for part in parts if part]
                return found.entry, kind.from_bytes(items.unpack(kind.kind, found.value["packed"], values))
            # Parts go after their item is deleted or replaced. Only if it was neither is this damage.
            before, found = found, await self.get(key)
            if found is not None and found.value == before.value:
                raise unreadable(kind.kind, "is missing one of its parts", MissingPartError)
        return None

    async def read_listed(self, entry: Entry, kind: type[R]) -> R | None:
        """The record that a listing showed, from the cache if the listing vouches for it."""
        if isinstance(cached := self.cache.get(entry.tags.get("sum", "")), kind):
            return cached
        found = await self.read(entry.key, kind)
        if found is None or found[0].tags.get("set") != entry.tags.get("set"):
            return None
        if "sum" in found[0].tags:
            self.remember(found[1])
        return found[1]

    def remember(self, record: Record) -> None:
        if record.size_bytes < items.MAX_VALUE_BYTES:
            self.cache[record.digest] = record

    async def read_checkpoint(self, ns: str, checkpoint_id: str) -> tuple[Entry, CheckpointRecord] | None:
        """An exact lookup, with no listing."""
        key = names.checkpoint_key(ns, checkpoint_id)
        found = await self.read(key, CheckpointRecord)
        if found is None and key != (published := names.published_checkpoint_key(ns, checkpoint_id)):
            try:
                found = await self.read(published, CheckpointRecord)
            except StoreRefusedError:
                return None  # this store cannot hold so long a key
        return found if found and found[1].checkpoint_id == checkpoint_id else None

    async def writing(self, write: Callable[[Store], Awaitable[T]]) -> T:
        """Run `write` on a store that exists, from the top if another process deletes the store."""
        for _ in range(3):
            store = self.stores.known(self.address) or await self.stores.ensure(self.client, self.address)
            try:
                return await write(store)
            except NoSuchStore:
                self.stores.forget(self.address)
        raise kept_being_deleted()

    async def store(
        self, record: Record, hints: Mapping[str, str], condition: str | None = None
    ) -> int | None:
        """Store a record, parts first. Gives the store's time, or None when `condition` did not hold."""
        if isinstance(record, CheckpointRecord):
            named = self.store_name == f"{self.stores.settings.prefix}/{self.address.thread_id}"
            record = replace(record, thread_id=None if named else self.address.thread_id)
        try:
            return await self._store(items.lay_out(record, hints), condition)
        except StoreRefusedError as refusal:
            # How the service measures a value is not known to the byte.
            if refusal.status not in (400, 413) or not items.is_large(record):
                raise
        return await self._store(items.lay_out(record, hints, pack=True), condition)

    async def put(self, item: Item, condition: str | None = None) -> int | None:
        if condition == CREATE:
            stored = await self.client.create_item(self.store_name, *item)
        else:
            stored = await self.client.put_item(self.store_name, *item, if_match=condition)
        return cast(int, stored["updated_at"]) if stored else None

    async def delete(self, key: str, if_match: str | None = None) -> None:
        await self.client.delete_item(self.store_name, key, if_match)

    @property
    def store_name(self) -> str:
        store = self.stores.known(self.address)
        return store.name if store else self.address.store_names[-1]

    async def _store(self, layout: list[Item], condition: str | None) -> int | None:
        *parts, item = layout
        await gather(map(self.put, parts))
        return await self.put(item, condition)

    async def _reading(self, read: Callable[[str], Awaitable[T]]) -> T:
        """A store's isolation is checked beside the first read of it, which saves a round trip."""
        if self.stores.known(self.address):
            return await read(self.store_name)
        finding = self.stores.find(self.client, self.address)
        if len(self.address.store_names) == 1:
            return (await both(finding, read(self.store_name)))[1]
        await finding
        return await read(self.store_name)

"""One thread's store, as one caller sees it for the length of one saver call."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from ..client.api import Client, NoSuchStore
from ..client.concurrency import Work, both
from ..format.entries import Entry
from ..format.items import Fetched, Item
from ..format.serializer import Serializer
from .activity import Activity
from .caches import Caches
from .jobs import Jobs
from .stores import Address, Store, Stores, kept_being_deleted

T = TypeVar("T")

CREATE = "create"  # a condition for `put`, beside an etag and None


@dataclass(frozen=True)
class Thread:
    address: Address
    client: Client
    serializer: Serializer
    stores: Stores
    caches: Caches
    jobs: Jobs
    activity: Activity

    @property
    def store_name(self) -> str:
        store = self.stores.known(self.address)
        return store.name if store else self.address.store_names[-1]

    async def get(self, key: str, *, any_format: bool = False) -> Fetched | None:
        item = await self.reading(lambda: self.client.get_item(self.store_name, key))
        if item is None:
            return None
        entry = Entry.of(item)
        if not any_format:
            entry.require_known_format()
        return Fetched(entry, item.get("value") or {})

    async def put(self, item: Item, condition: str | None = None) -> int | None:
        """Gives the store's time, or None when `condition` did not hold."""
        if condition == CREATE:
            stored = await self.client.create_item(self.store_name, *item)
        else:
            stored = await self.client.put_item(self.store_name, *item, if_match=condition)
        return cast(int, stored["updated_at"]) if stored else None

    async def delete(self, key: str, if_match: str | None = None) -> None:
        await self.client.delete_item(self.store_name, key, if_match)

    async def reading(self, read: Callable[[], Awaitable[T]]) -> T:
        """A store's isolation is checked beside the first read of it, which saves a round trip."""
        if self.stores.known(self.address):
            return await read()
        finding = self.stores.find(self.client, self.address)
        if len(self.address.store_names) == 1:
            return (await both(finding, read()))[1]
        await finding
        return await read()

    async def writing(self, write: Callable[[Store], Awaitable[T]]) -> T:
        """Run `write` on a store that exists, from the top if another process deletes the store."""
        for _ in range(3):
            store = self.stores.known(self.address) or await self.stores.ensure(self.client, self.address)
            try:
                return await write(store)
            except NoSuchStore:
                self.stores.forget(self.address)
        raise kept_being_deleted()

    def in_background(self, name: str, key: Hashable, job: Callable[["Thread"], Work[None]]) -> None:
        thread = replace(self, client=self.client.for_background())
        self.jobs.start(self.address, name, (self.client.caller, key), lambda: job(thread))

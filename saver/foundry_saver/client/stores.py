"""A store is found or created on first use, by the saver and by `FoundryStore` alike."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..errors import StoreRefusedError, StoreUnavailableError
from .api import Client, NoSuchStore
from .concurrency import MAX_CONCURRENT_HEAVY_REQUESTS, both, gather
from .endpoint import NEVER_EXPIRES
from .users import require_users_apart
from .wire import Json

__all__ = ["NEVER_EXPIRES", "Store", "find_store", "get_with_parts"]

T = TypeVar("T")

CREATION_TRIES = 3


@dataclass(eq=False, slots=True)
class Store:
    """A store's settings never change, so all callers share one lookup of it.

    Args:
        names: A new store takes the last. One before it is too long, unless the service is lenient.
        fields: What a new store is created with, besides its name.
        check: Raises if an existing store's settings are not the expected ones.
    """

    names: Sequence[str]
    fields: Json
    check: Callable[[Json], None]
    described: Json | None = None  # None until the store has been seen.
    _creating: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def name(self) -> str:
        """The name under which the store exists, or will be created."""
        return str(self.described["name"]) if self.described else self.names[-1]

    def accept(self, described: Json | None) -> Json | None:
        """Check and remember what the service says of the store. None means that there is none."""
        self.described = None
        if described:
            self.check(described)
        self.described = described
        return described

    async def find(self, client: Client) -> Json | None:
        """Look the store up anew."""
        await self.check_user(client)
        return self.accept(await find_store(client, self.names))

    async def reading(self, client: Client, read: Callable[[], Awaitable[T]]) -> T:
        """Run `read`. The store's settings are checked beside the first read, which saves a round trip."""
        await self.check_user(client)
        if self.described:
            return await read()
        if len(self.names) == 1:
            _, result = await both(self.look(client), read())
            return result
        await self.look(client)
        return await read()

    async def writing(self, client: Client, write: Callable[[Json], Awaitable[T]]) -> T:
        """Run `write` on a store that exists, and from the top if another process deletes the store."""
        await self.check_user(client)
        for _ in range(CREATION_TRIES):
            described = self.described or await self._create(client)
            if described:
                try:
                    return await write(described)
                except NoSuchStore:
                    self.described = None
        raise StoreUnavailableError("The store was deleted each time it was created. Try again.")

    async def ask_for_ttl(self, client: Client, tags: Mapping[str, str]) -> None:
        """Try to create the store again, with these further tags, if it has another TTL."""
        if self.described and self.described.get("item_ttl_seconds") != self.fields["item_ttl_seconds"]:
            await self._create_or_get(client, self.fields | {"tags": self.fields["tags"] | tags})

    async def check_user(self, client: Client) -> None:
        """Raise if the caller names a user whom the service would take for someone else."""
        if self.fields["user_isolation"]:
            await require_users_apart(client)

    async def look(self, client: Client) -> None:
        """Look the store up, and remember it if it is there."""
        described = await find_store(client, self.names)
        if described:  # Finding none says nothing, because a write may have created the store meanwhile.
            self.accept(described)

    async def _create(self, client: Client) -> Json | None:
        async with self._creating:
            if not self.described and len(self.names) > 1:
                await self.look(client)
            if self.described:
                return self.described
            return await self._create_or_get(client, self.fields)

    async def _create_or_get(self, client: Client, fields: Json) -> Json | None:
        created = await client.create_store({"name": self.name, **fields})
        return self.accept(created or await client.get_store(self.name))


async def find_store(client: Client, names: Sequence[str]) -> Json | None:
    """Describe the first of these stores that exists. The service may refuse any name but the last."""
    for name in names:
        try:
            described = await client.get_store(name)
        except StoreRefusedError:
            if name == names[-1]:
                raise
            continue
        if described:
            return described
    return None


async def get_with_parts(
    get: Callable[[str], Awaitable[T | None]], key: str, part_keys: Callable[[T], Sequence[str]]
) -> tuple[T, list[T] | None] | None:
    """Fetch an item and its parts, or return None if the item is gone.

    Parts are deleted after their item is deleted or replaced. So when one is missing, the item is fetched
    again. If it still names the same parts, it is damaged, and None stands in place of them.
    """
    turns = asyncio.Semaphore(MAX_CONCURRENT_HEAVY_REQUESTS)

    async def get_part(part_key: str) -> T | None:
        async with turns:
            return await get(part_key)

    item = await get(key)
    while item is not None:
        keys = part_keys(item)
        parts = [part for part in await gather(map(get_part, keys)) if part is not None]
        if len(parts) == len(keys):
            return item, parts
        item = await get(key)
        if item is not None and part_keys(item) == keys:
            return item, None
    return None

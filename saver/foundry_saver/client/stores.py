"""A store is found or created on first use, and the saver and `FoundryStore` both do that here."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..errors import StoreRefusedError, StoreUnavailableError
from .api import Client, NoSuchStore
from .concurrency import both, gather
from .connection import Json

T = TypeVar("T")

NEVER_EXPIRES = -1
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
    described: Json | None = None  # This is None until the store has been seen.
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
        return self.accept(await find_store(client, self.names))

    async def reading(self, client: Client, read: Callable[[], Awaitable[T]]) -> T:
        """Run `read`. The store's settings are checked beside the first read, which saves a round trip."""
        if self.described:
            return await read()
        if len(self.names) == 1:
            return (await both(self._look(client), read()))[1]
        await self._look(client)
        return await read()

    async def writing(self, client: Client, write: Callable[[Json], Awaitable[T]]) -> T:
        """Run `write` on a store that exists, and from the top if another process deletes the store."""
        for _ in range(CREATION_TRIES):
            if described := self.described or await self._create(client):
                try:
                    return await write(described)
                except NoSuchStore:
                    self.described = None
        raise StoreUnavailableError("The store was deleted each time it was created. Try again.")

    async def _look(self, client: Client) -> None:
        # Finding none says nothing, because a write may have created the store meanwhile.
        if described := await find_store(client, self.names):
            self.accept(described)

    async def _create(self, client: Client) -> Json | None:
        async with self._creating:
            if not self.described and len(self.names) > 1:
                await self._look(client)
            return self.described or self.accept(
                await client.create_store({"name": self.name, **self.fields})
                or await client.get_store(self.name)
            )


async def find_store(client: Client, names: Sequence[str]) -> Json | None:
    """Describe the first of these stores that exists. The service may refuse any name but the last."""
    for name in names:
        try:
            if described := await client.get_store(name):
                return described
        except StoreRefusedError:
            if name == names[-1]:
                raise
    return None


async def get_with_parts(
    get: Callable[[str], Awaitable[T | None]], key: str, part_keys: Callable[[T], Sequence[str]]
) -> tuple[T, list[T] | None] | None:
    """Fetch an item and its parts, or return None if the item is gone.

    Parts are deleted after their item is deleted or replaced. So when one is missing, the item is fetched
    again. If it still names the same parts, it is damaged, and None stands in place of them.
    """
    item = await get(key)
    while item is not None:
        keys = part_keys(item)
        parts = [part for part in await gather(map(get, keys)) if part is not None]
        if len(parts) == len(keys):
            return item, parts
        if (item := await get(key)) is not None and part_keys(item) == keys:
            return item, None
    return None

"""The stores under one prefix, and what all callers may share about them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ..client.api import Client
from ..client.connection import Json
from ..errors import ConfigurationError, StoreRefusedError, StoreUnavailableError
from ..format import names, tags

logger = logging.getLogger("foundry_saver")

REMEMBERED_STORES = 10_000
NEVER_EXPIRES = -1


@dataclass(frozen=True)
class Settings:
    prefix: str
    user_isolation: bool
    item_ttl_seconds: int
    keep_last: int | None = None
    compress: bool = False
    require_user: bool = False

    def __post_init__(self) -> None:
        if not self.prefix:
            raise ConfigurationError("store_name_prefix must not be empty.")
        names.require_text("store_name_prefix", self.prefix)
        ttl = self.item_ttl_seconds
        if type(ttl) is not int or not (ttl == NEVER_EXPIRES or 0 < ttl < 2**31):
            raise ConfigurationError("item_ttl_seconds must be a whole number from 1 to 2147483647, or -1.")
        if self.keep_last is not None and (type(self.keep_last) is not int or self.keep_last < 1):
            raise ConfigurationError("keep_last must be a whole number from 1 up, or None to keep all.")
        if not isinstance(self.compress, bool):
            raise ConfigurationError("compress must be True or False.")


class Store(NamedTuple):
    name: str
    item_ttl_seconds: int
    created_at: int


class Address(NamedTuple):
    thread_id: str  # for a hashed store that was found by listing, the hash
    store_names: tuple[str, ...]  # a new store takes the last; one before it needs a lenient service


class Stores:
    """A store's settings never change, so it is looked up once and not on every call."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._known: LRUCache[Address, Store] = LRUCache(REMEMBERED_STORES)
        self._creating: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()

    def known(self, address: Address) -> Store | None:
        return self._known.get(address)

    def forget(self, address: Address) -> None:
        self._known.pop(address, None)

    def address(self, thread_id: str) -> Address:
        return address_of(self.settings.prefix, thread_id)

    async def find(self, client: Client, address: Address) -> Store | None:
        described = await describe(client, address)
        return self.accept(address, described) if described else None

    async def ensure(self, client: Client, address: Address) -> Store:
        async with self._creating.setdefault(address, asyncio.Lock()):
            *lenient, name = address.store_names
            if store := self.known(address) or (await self.find(client, address) if lenient else None):
                return store
            fields = {
                "name": name,
                "user_isolation": self.settings.user_isolation,
                "item_ttl_seconds": self.settings.item_ttl_seconds,
                "description": "LangGraph checkpoints",
                "tags": tags.of_store(self.settings.prefix),
            }
            for _ in range(3):
                if described := await client.create_store(fields) or await client.get_store(name):
                    return self.accept(address, described)
        raise kept_being_deleted()

    async def all(self, client: Client) -> list[Address]:
        found = set()
        async for described in stores_under(client, self.settings.prefix):
            if bool(described.get("user_isolation")) != self.settings.user_isolation:
                logger.warning("Skipped a thread whose store has another user_isolation than this saver.")
                continue
            found.add(address := listed_address(self.settings.prefix, described["name"]))
            self.accept(address, described)
        return sorted(found)

    def accept(self, address: Address, described: Json) -> Store:
        if (isolated := bool(described.get("user_isolation"))) != self.settings.user_isolation:
            raise ConfigurationError(
                f"This thread's store was created with user_isolation={isolated}, which cannot be changed. "
                "Give the saver the same user_isolation, or another store_name_prefix."
            )
        ttl = described.get("item_ttl_seconds") or self.settings.item_ttl_seconds
        store = self._known[address] = Store(described["name"], ttl, described["created_at"])
        return store


def address_of(prefix: str, thread_id: str) -> Address:
    both = (names.published_store_name(prefix, thread_id), names.store_name(prefix, thread_id))
    return Address(thread_id, tuple(dict.fromkeys(both)))


def listed_address(prefix: str, store_name: str) -> Address:
    is_whole = store_name.startswith(f"{prefix}/")  # a hashed name has only the start of a long prefix
    return Address(
        store_name[len(prefix) + 1 :] if is_whole else store_name.rpartition("/")[2], (store_name,)
    )


async def describe(client: Client, address: Address) -> Json | None:
    for name in address.store_names:
        try:
            if described := await client.get_store(name):
                return described
        except StoreRefusedError:
            if names.length(name) <= names.MAX_NAME_LENGTH:
                raise
    return None


async def stores_under(client: Client, prefix: str) -> AsyncIterator[Json]:
    """A store may come more than once."""
    async for page in client.list_stores():
        for described in page:
            if _is_under(prefix, described):
                yield described


def is_surely_under(prefix: str, described: Json) -> bool:
    """Of a store from `stores_under`. If not, it may belong to another prefix that starts like this one."""
    return bool(tags.store_has_prefix(described, prefix)) or described["name"].startswith(f"{prefix}/")


def _is_under(prefix: str, described: Json) -> bool:
    if (tagged := tags.store_has_prefix(described, prefix)) is not None:
        return tagged
    # The published saver cuts a long prefix from a hashed name, and leaves no tag to say what it was.
    start, _, rest = described["name"].rpartition("/")
    is_cut = start == prefix[: names.HASHED_PREFIX_LENGTH] and names.is_hash(rest)
    return is_cut or described["name"].startswith(f"{prefix}/")


def kept_being_deleted() -> StoreUnavailableError:
    return StoreUnavailableError("This thread's store was deleted each time it was created. Try again.")

"""Each thread has one store, whose name is a prefix and the thread's id."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

from ..client.api import Client
from ..client.connection import Json
from ..client.stores import NEVER_EXPIRES, Store, find_store
from ..errors import ConfigurationError
from ..format import names, tags
from ..format.tuning import DEFAULT_TUNING, Tuning


class Address(NamedTuple):
    """A thread's id, and the names that its store may have."""

    thread_id: str  # For a hashed store that was found by listing, this is the hash.
    store_names: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    """How the threads under one prefix are stored."""

    prefix: str
    user_isolation: bool
    item_ttl_seconds: int
    compress: bool = False
    tuning: Tuning = DEFAULT_TUNING
    has_default_ttl: bool = False  # Then the endpoint decides `item_ttl_seconds`.

    def __post_init__(self) -> None:
        if not self.prefix:
            raise ConfigurationError("store_name_prefix must not be empty.")
        names.require_text("store_name_prefix", self.prefix)
        ttl = self.item_ttl_seconds
        if type(ttl) is not int or not (ttl == NEVER_EXPIRES or 0 < ttl < 2**31):
            raise ConfigurationError("item_ttl_seconds must be a whole number from 1 to 2147483647, or -1.")
        if not isinstance(self.compress, bool):
            raise ConfigurationError("compress must be True or False.")

    def store_at(self, address: Address) -> Store:
        """Describe a thread's store, which need not exist yet."""
        fields = {
            "user_isolation": self.user_isolation,
            "item_ttl_seconds": self.item_ttl_seconds,
            "description": "LangGraph checkpoints",
            "tags": tags.of_store(self.prefix) | ({} if self.has_default_ttl else tags.CHOSEN_TTL),
        }
        return Store(address.store_names, fields, self._require_same_isolation)

    def _require_same_isolation(self, described: Json) -> None:
        isolated = bool(described.get("user_isolation"))
        if isolated != self.user_isolation:
            raise ConfigurationError(
                f"This thread's store was created with user_isolation={isolated}, which cannot be changed. "
                "Give the saver the same user_isolation, or another store_name_prefix."
            )


def address_of(prefix: str, thread_id: str) -> Address:
    """Return the address of the thread with this id."""
    both = (names.published_store_name(prefix, thread_id), names.store_name(prefix, thread_id))
    return Address(thread_id, tuple(dict.fromkeys(both)))


def listed_address(prefix: str, store_name: str) -> Address:
    """Return the address of the thread in a store that was found by listing."""
    is_whole = store_name.startswith(f"{prefix}/")  # A hashed name has only the start of a long prefix.
    thread_id = store_name[len(prefix) + 1 :] if is_whole else store_name.rpartition("/")[2]
    return Address(thread_id, (store_name,))


async def describe(client: Client, address: Address) -> Json | None:
    """Look up a thread's store, whatever its settings are."""
    return await find_store(client, address.store_names)


async def stores_under(client: Client, prefix: str) -> AsyncIterator[Json]:
    """Yield the stores of the threads under a prefix. A store may come more than once."""
    async for page in client.list_stores():
        for described in page:
            if _is_under(prefix, described):
                yield described


def is_surely_under(prefix: str, described: Json) -> bool:
    """Tell whether a store from `stores_under` cannot belong to another prefix that starts like this one."""
    return bool(tags.store_has_prefix(described, prefix)) or described["name"].startswith(f"{prefix}/")


def _is_under(prefix: str, described: Json) -> bool:
    tagged = tags.store_has_prefix(described, prefix)
    if tagged is not None:
        return tagged
    # The published saver cuts a long prefix from a hashed name, and leaves no tag to say what it was.
    start, _, rest = described["name"].rpartition("/")
    is_cut = start == prefix[: names.HASHED_PREFIX_LENGTH] and names.is_hash(rest)
    return is_cut or described["name"].startswith(f"{prefix}/")

"""One thread's store, as one caller sees it for the length of one saver call."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from ..client.api import Client
from ..client.concurrency import Work
from ..client.connection import Json
from ..client.stores import NEVER_EXPIRES, Store
from ..format.entries import Entry
from ..format.items import Fetched, Item
from ..format.serializer import Serializer
from .memory import Memory, ReadKey, Tip, keep
from .stores import Address, Settings
from .traffic import Traffic

T = TypeVar("T")

# Conditions of `put`. Any other is an etag.
CREATE = "create"  # The key is free.
REPLACE = "replace"  # No later value has been stored, as one may have when a try that timed out lands.


@dataclass(frozen=True)
class Thread:
    """One caller's handle on one thread. `Threads` makes it."""

    address: Address
    settings: Settings
    store: Store
    client: Client
    serializer: Serializer
    memory: Memory
    keep_last: int | None = None

    @property
    def store_name(self) -> str:
        """The name under which its store exists, or will be created."""
        return self.store.name

    @property
    def ttl_seconds(self) -> int | None:
        """How long its items last. None means for ever, or that its store has not been seen."""
        seconds = (self.store.described or {}).get("item_ttl_seconds")
        return None if seconds in (None, NEVER_EXPIRES) else cast(int, seconds)

    @property
    def created_at(self) -> int:
        """When its store was created. No item is older."""
        return int((self.store.described or {}).get("created_at", 0))

    @property
    def now(self) -> int | None:
        """The store's time at its latest reply, if it has told."""
        now = self.client.now()
        return None if now is None else int(now)

    def is_older(self, time: int, share_of_ttl: float) -> bool:
        """Tell whether so much of its TTL has passed since a time."""
        now, ttl = self.now, self.ttl_seconds
        return now is not None and ttl is not None and now - time >= share_of_ttl * ttl

    @property
    def traffic(self) -> Traffic:
        """What this saver's runs are doing to it."""
        return self.memory.traffic(self.client.caller, self.address)

    def memory_key(self, ns: str, checkpoint_id: str) -> ReadKey:
        """Return the key for what is remembered of a checkpoint for this caller alone."""
        return self.client.caller, self.address, ns, checkpoint_id

    def tip(self, ns: str) -> Tip:
        """Return what this saver last saw of a namespace, perhaps for another call id."""
        return self.memory.tips.get((self.client.caller.user_id, self.address, ns), Tip())

    def note_latest(self, ns: str, checkpoint_id: str) -> None:
        """Remember a namespace's latest checkpoint."""
        self._keep_tip(ns, self.tip(ns)._replace(checkpoint_id=checkpoint_id, seen_by=self.client.caller))

    def note_writes(self, ns: str, checkpoint_id: str, keys: Iterable[str]) -> None:
        """Remember the keys of writes that were just stored, unless their checkpoint is an old one."""
        tip = self.tip(ns)
        if checkpoint_id >= tip.written_on:
            known = tip.write_keys if checkpoint_id == tip.written_on else frozenset()
            self._keep_tip(ns, tip._replace(written_on=checkpoint_id, write_keys=known.union(keys)))

    def _keep_tip(self, ns: str, tip: Tip) -> None:
        keep(self.memory.tips, (self.client.caller.user_id, self.address, ns), tip)

    def forget(self) -> None:
        """Forget the checkpoints that were just read, as the thread is being deleted."""
        for cache in (self.memory.just_read, self.memory.children):
            for key in [key for key in cache if key[1] == self.address]:
                del cache[key]

    async def get(self, key: str, *, any_format: bool = False) -> Fetched | None:
        """Fetch one item. One of a newer format raises, unless `any_format` is set."""
        item = await self.store.reading(self.client, lambda: self.client.get_item(self.store_name, key))
        if item is None:
            return None
        entry = Entry.of(item)
        if not any_format:
            entry.require_known_format()
        return Fetched(entry, item.get("value") or {})

    async def put(self, item: Item, condition: str | None = None) -> int | None:
        """Store one item, and return the store's time. Return None if `condition` did not hold."""
        if condition == CREATE:
            stored = await self.client.create_item(self.store_name, *item)
        elif condition == REPLACE:
            stored = await self.client.replace_item(self.store_name, *item)
        else:
            stored = await self.client.put_item(self.store_name, *item, if_match=condition)
        return cast(int, stored["updated_at"]) if stored else None

    async def delete(self, key: str, if_match: str | None = None) -> None:
        """Delete one item, if it is there."""
        await self.client.delete_item(self.store_name, key, if_match)

    def writing(self, write: Callable[[Json], Awaitable[T]]) -> Work[T]:
        """Run `write` once the store exists, and from the top if another process deletes the store."""
        return self.store.writing(self.client, write)

    def in_background(self, name: str, key: Hashable, job: Callable[["Thread"], Work[None]]) -> None:
        """Start a job for the same caller. It replaces a waiting job with the same name and key."""
        self.client.in_background(self.address, name, key, lambda client: job(replace(self, client=client)))

    async def wait_for_jobs(self, name: str | None = None) -> None:
        """Wait for this process's background jobs on the thread, or only for those of one name."""
        await self.client.jobs.finished(self.address, name)

    async def at_rest(self) -> None:
        """Wait for what this saver's runs are still storing in it, and for the upkeep that follows."""
        await self.traffic.settled()
        await self.wait_for_jobs()

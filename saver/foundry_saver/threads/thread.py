"""One thread's store, as one caller sees it for the length of one saver call."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from ..client.api import Client
from ..client.concurrency import Work
from ..client.connection import Json
from ..client.stores import Store
from ..format.entries import Entry
from ..format.items import Fetched, Item
from ..format.serializer import Serializer
from .memory import Memory
from .runs import Activity, Step
from .stores import Address, Settings

T = TypeVar("T")

CREATE = "create"  # This condition of `put` holds if the key is free. Any other is an etag.

# Other work waits for the background jobs with these names.
ROLLUP_JOB = "rollup"
PRUNE_JOB = "prune"


@dataclass(frozen=True)
class Thread:
    """One caller's handle on one thread. `Threads` makes it."""

    address: Address
    settings: Settings
    store: Store
    client: Client
    serializer: Serializer
    memory: Memory
    activity: Activity
    keep_last: int | None = None

    @property
    def store_name(self) -> str:
        """The name under which its store exists, or will be created."""
        return self.store.name

    def step(self, ns: str, checkpoint_id: str) -> Step:
        """Return what this caller has seen of a checkpoint."""
        return self.memory.step(self.activity, ns, checkpoint_id)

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

"""A harness gives a scenario new savers, new threads, and a view of the store that bypasses the saver."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import TTLConfig

from ...client.concurrency import Work
from ...errors import SaverError
from ...format import memories
from ...format.entries import Entry, Filter
from ...saver import FoundryCheckpointSaver
from ...store.store import FoundryStore
from ...threads import Thread, scan
from .remote import RemoteEmulator
from .savers import AnySaver, SaverType, takes_transport
from .verdicts import Skipped

if TYPE_CHECKING:
    from foundry_emulator import Emulator

SHORT_TTL_SECONDS = 900  # Even a run that is killed leaves no items behind for long.
DAY = 86_400
LONG_TTL_SECONDS = 30 * DAY  # For the scenarios in which an emulator's clock may move far.
SETTLE_SECONDS = 1


@dataclass
class Harness:
    """Everything it makes is under `prefix`, and is removed when its `async with` block ends."""

    saver_type: SaverType
    connection: dict[str, Any]  # These arguments tell a saver where the store is.
    prefix: str
    _emulator: "Emulator | RemoteEmulator | None" = None
    notes: list[str] = field(default_factory=list)

    async def __aenter__(self) -> "Harness":
        self._thread_ids: list[str] = []
        self._has_memories = False
        self._resources = AsyncExitStack()
        self._own = FoundryCheckpointSaver(**self.connection, store_name_prefix=self.prefix)
        await self._resources.enter_async_context(self._own)
        self._resources.push_async_callback(self._remove_stores)
        if isinstance(self._emulator, RemoteEmulator):
            self._resources.callback(self._emulator.rewind)
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._emulator:
            for rule in self._emulator.rules:
                rule.disarm()
        if error_type is asyncio.CancelledError:
            # An abandoned request may still create a store, and must not land after its removal.
            await asyncio.sleep(SETTLE_SECONDS)
        closing = asyncio.ensure_future(self._resources.aclose())
        try:
            await asyncio.shield(closing)
        finally:
            await closing  # Ctrl-C may come during the clean-up.

    @property
    def checks_our_saver(self) -> bool:
        """Whether `--saver` names no other."""
        return self.saver_type is FoundryCheckpointSaver

    def emulator(self, need: str) -> "Emulator | RemoteEmulator":
        """Return the emulator's controls. Without them, skip the scenario and say what it needed."""
        if self._emulator is None:
            raise Skipped(f"needs the emulator's {need}")
        if need == "clock" and self._must_keep_time():
            raise Skipped("moves the clock, which could expire the other data in this emulator")
        return self._emulator

    def outage(self, nth: int, *, after_commit: bool = False) -> Any:
        """Fail every request from the nth write on, in a way that the saver does not wait out."""
        # Ours gives up when it is asked to wait an hour. azure-core would wait, but does not retry a 507.
        refusal = {"retry_after_seconds": 3600} if self.checks_our_saver else {"status": 507}
        emulator = self.emulator("faults")
        return emulator.fault("outage", nth=nth, after_commit=after_commit, required=False, **refusal)

    def saver(self, **options: Any) -> AnySaver:
        """Return a saver that remembers nothing, as in a new process."""
        arguments = {
            **self.connection,
            "store_name_prefix": self.prefix,
            "item_ttl_seconds": SHORT_TTL_SECONDS,
        }
        arguments.update(options)
        if not takes_transport(self.saver_type):
            arguments.pop("transport", None)  # The Azure SDK is redirected instead.
        saver = self.saver_type(**arguments)
        if hasattr(saver, "aclose"):
            self._resources.push_async_callback(saver.aclose)
        return saver

    def store(self) -> FoundryStore:
        """Return a store of long-term memories that remembers nothing."""
        if not self.checks_our_saver:
            raise Skipped("checks FoundryStore, and not this saver")
        ttl = TTLConfig(default_ttl=SHORT_TTL_SECONDS / 60, refresh_on_read=False)
        store = FoundryStore(**self.connection, store_name_prefix=self.prefix, ttl=ttl)
        self._has_memories = True
        self._resources.push_async_callback(store.aclose)
        return store

    def thread(self, suffix: str = "") -> RunnableConfig:
        """Return the config of a new thread."""
        self._thread_ids.append(f"{len(self._thread_ids)}{suffix}")
        return {"configurable": {"thread_id": self._thread_ids[-1]}}

    async def next_second(self) -> None:
        """Let the store's clock reach a later second."""
        if self._emulator and not self._must_keep_time():
            self._emulator.clock.advance(1)
        else:
            await asyncio.sleep(1.1)

    async def directly(self, config: RunnableConfig, action: Callable[[Thread], Work[Any]]) -> Any:
        """Act on a thread's store without the saver under test."""
        return await self._own._arun(lambda threads: action(threads.named(thread_id(config))))

    async def listed(self, config: RunnableConfig, kind: str | None = None) -> list[Entry]:
        """List a thread's items in the store's own order, newest first."""
        entries: list[Entry] = await self.directly(config, lambda thread: scan(thread, Filter(kind)))
        return entries

    async def has_store(self, config: RunnableConfig) -> bool:
        """Tell whether the thread's store exists."""
        return bool(await self.directly(config, lambda thread: thread.client.get_store(thread.store_name)))

    async def delete_item(self, config: RunnableConfig, key: str) -> None:
        """Delete an item without the knowledge of the saver under test."""
        await self.directly(config, lambda thread: thread.delete(key))

    async def delete_store(self, config: RunnableConfig) -> None:
        """Delete a thread's store without the knowledge of the saver under test."""
        await self.directly(config, lambda thread: thread.client.delete_store(thread.store_name))

    def _must_keep_time(self) -> bool:
        return isinstance(self._emulator, RemoteEmulator) and not self._emulator.api.may_move_clock

    async def _remove_stores(self) -> None:
        removals = [self.delete_store({"configurable": {"thread_id": name}}) for name in self._thread_ids]
        if self._has_memories:
            name = memories.store_name(self.prefix)
            anywhere = RunnableConfig(configurable={"thread_id": "any"})
            removals.append(self.directly(anywhere, lambda thread: thread.client.delete_store(name)))
        for result in await asyncio.gather(*removals, return_exceptions=True):
            if isinstance(result, BaseException):
                raise SaverError(f"Could not clean up: stores named {self.prefix}/* may be left. {result}")


def thread_id(config: RunnableConfig) -> str:
    """Return the thread id in a config."""
    return str(config["configurable"]["thread_id"])

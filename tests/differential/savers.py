"""Each class here keeps threads in one kind of storage, and opens the savers under test on it."""

import asyncio
import sqlite3

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

import foundry_saver
from foundry_emulator import Clock, Emulator, Profile
from foundry_saver.simulation import coverage

from .cases import TTL_DAYS

DAY = 86_400


class Foundry:
    """This saver, or an earlier release of it, on an emulator of its own."""

    is_async = expires = prunes = copies = keeps_last_answer = True

    def __init__(self, settings, package=foundry_saver):
        profile = Profile.load(settings.profile).but(max_page_size=settings.page_size)
        self.emulator = Emulator(profile=profile, clock=Clock.manual(), own_thread=False)
        self.saver_class = package.FoundryCheckpointSaver
        self.errors = package.SaverError
        self.renews = hasattr(self.saver_class, "renew")
        self.transfers = package is foundry_saver
        self._options = {"keep_last": settings.keep_last, "compress": settings.compress}
        if settings.low_thresholds and package is foundry_saver:
            self.saver_class = type("Saver", (self.saver_class,), {"_tuning": coverage.LOW})
        self._loop = None
        self._passing = asyncio.Event()
        self._passing.set()

    def open(self, saver_class):
        transport = self.emulator.transport()
        send = transport.send

        async def send_unless_held(request, **options):
            self._loop = asyncio.get_running_loop()
            await self._passing.wait()
            return await send(request, **options)

        transport.send = send_unless_held
        return saver_class(transport=transport, item_ttl_seconds=TTL_DAYS * DAY, **self._options)

    def hold(self):
        """Keep the background work's next requests waiting."""
        self._passing.clear()

    def release(self):
        if self._loop and not self._passing.is_set():
            self._loop.call_soon_threadsafe(self._passing.set)

    def settle(self):
        """Wait for background work. Closing the saver would too, but would also empty its memory."""

        async def others():
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(tasks)

        self.release()
        if self._loop:
            asyncio.run_coroutine_threadsafe(others(), self._loop).result(60)

    def advance(self, seconds):
        self.emulator.clock.advance(seconds)

    def reached(self):
        created = [each.tags.get("kind") for each in self.emulator.journal if each.status == 201]
        return {"requests": len(self.emulator.journal), "rollups": created.count("rollup")}

    def close(self, savers):
        self.release()
        for saver in savers:
            saver.close()
        self.emulator.close()


class Sqlite:
    """LangGraph's `SqliteSaver`, which shows that the check raises no false alarm."""

    is_async = expires = prunes = copies = renews = transfers = False
    keeps_last_answer = False  # It ignores a second answer that comes together with the task's results.
    saver_class = SqliteSaver
    errors = ()

    def __init__(self, settings):
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)

    def open(self, saver_class):
        return saver_class(self._connection)

    def hold(self):
        pass

    release = settle = hold

    def advance(self, seconds):
        pass

    def reached(self):
        return {}

    def close(self, savers):
        self._connection.close()


class Forwarding(BaseCheckpointSaver):
    """Like LangGraph's server, this forwards only what every saver must have, and makes its own versions."""

    get_next_version = InMemorySaver.get_next_version

    def __init__(self, saver):
        super().__init__(serde=saver.serde)
        for name in ("get_tuple", "list", "put", "put_writes", "delete_thread"):
            setattr(self, name, getattr(saver, name))
            setattr(self, f"a{name}", getattr(saver, f"a{name}"))

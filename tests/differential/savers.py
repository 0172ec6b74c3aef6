"""Each class here keeps threads in one kind of storage, and opens the savers under test on it."""

import asyncio
import itertools
import random
import sqlite3
from contextlib import nullcontext
from functools import wraps

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

import foundry_saver
from foundry_emulator import Clock, Emulator, Profile
from foundry_saver.format.names import DEFAULT_PREFIX
from tests.simulation import coverage

from .cases import TTL_DAYS

DAY = 86_400
LAG_SECONDS = 120
HIDDEN_FAULTS = (
    {"effect": "status", "status": 429},
    {"effect": "status", "status": 503, "after_commit": True},
    {"effect": "lose_reply"},
)


class Foundry:
    """This saver, or an earlier release of it, on an emulator of its own."""

    is_async = expires = prunes = copies = keeps_last_answer = has_users = True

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
        self._package, self._settings = package, settings
        self._rng, self._calls, self._looked_at = random.Random(0), itertools.count(), 0
        for fault in HIDDEN_FAULTS if settings.faults else ():
            self.emulator.fault(**fault, probability=0.02, required=False)
        self._loop = None
        self._passing = asyncio.Event()
        self._passing.set()

    def open(self, saver_class):
        transport = self.emulator.transport()
        send = transport.send

        async def send_unless_held(request, **options):
            self._loop = asyncio.get_running_loop()
            await self._passing.wait()
            if self._settings.latency_ms:
                await asyncio.sleep(self._rng.uniform(0, self._settings.latency_ms / 1000))
            return await send(request, **options)

        transport.send = send_unless_held
        return saver_class(
            self.emulator.credential, transport=transport, item_ttl_seconds=TTL_DAYS * DAY, **self._options
        )

    def acting_for(self, user):
        if self._settings.users == "call_id":
            self.emulator.map_user(user, call_id := f"call-{next(self._calls)}")
            return self._package.acting_as(call_id=call_id)
        return self._package.acting_as(user_id=user) if self._settings.users else nullcontext()

    def callers(self):
        """Return the users for whom requests about threads were made, since this was last called."""
        new = [entry for entry in self.emulator.journal if entry.number > self._looked_at]
        self._looked_at = max([self._looked_at, *(entry.number for entry in new)])
        return {entry.user for entry in new if entry.store.startswith(DEFAULT_PREFIX)}

    def lagging(self):
        return self.emulator.fault("lag", seconds=LAG_SECONDS, required=False)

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
                _, stuck = await asyncio.wait(tasks, timeout=60)
                assert not stuck, [task.get_stack() or task for task in stuck]

        self.release()
        if self._loop:
            asyncio.run_coroutine_threadsafe(others(), self._loop).result()

    def advance(self, seconds):
        self.emulator.clock.advance(seconds)

    def reached(self):
        created = [each.tags.get("kind") for each in self.emulator.journal if each.status == 201]
        return {"requests": len(self.emulator.journal), "segments": created.count("segment")}

    def close(self, savers):
        self.release()
        for saver in savers:
            saver.close()
        self.emulator.close()


class Sqlite:
    """LangGraph's `SqliteSaver`, which shows that the check raises no false alarm."""

    is_async = expires = prunes = copies = renews = transfers = has_users = False
    keeps_last_answer = False  # It ignores a second answer that comes together with the task's results.
    saver_class = SqliteSaver
    errors = ()

    def __init__(self, settings):
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)

    def open(self, saver_class):
        return saver_class(self._connection)

    def acting_for(self, user):
        return nullcontext()

    def lagging(self):
        return nullcontext()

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


class Stringifying(Forwarding):
    """This also makes each config that it returns anew, with IDs that have been through `str`."""

    def __init__(self, saver):
        super().__init__(saver)

        async def aget_tuple(config):
            return _with_plain_ids(await saver.aget_tuple(config))

        async def alist(config, **options):
            async for found in saver.alist(config, **options):
                yield _with_plain_ids(found)

        self.get_tuple = lambda config: _with_plain_ids(saver.get_tuple(config))
        self.list = lambda config, **options: map(_with_plain_ids, saver.list(config, **options))
        self.aget_tuple, self.alist = aget_tuple, alist


class Copying(Stringifying):
    """This also gives the saver only a copy of each config."""

    def __init__(self, saver):
        super().__init__(saver)
        for name in ("get_tuple", "list", "put", "put_writes"):
            for method in (name, f"a{name}"):
                setattr(self, method, _given_a_copy(getattr(self, method)))


def _given_a_copy(method):
    @wraps(method)  # LangGraph looks for `task_path` in the signature.
    def call(config, *args, **options):
        return method({**config, "configurable": dict(config["configurable"])}, *args, **options)

    return call


def _with_plain_ids(found):
    def plain(config):
        names = ("thread_id", "checkpoint_ns", "checkpoint_id")
        return config and {"configurable": {name: str(config["configurable"][name]) for name in names}}

    return found and found._replace(config=plain(found.config), parent_config=plain(found.parent_config))


WRAPPERS = {"": lambda saver: saver, "walks": Forwarding, "strings": Stringifying, "copies": Copying}

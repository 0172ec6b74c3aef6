"""Counting round trips, and a long chat whose round trips are counted."""

import asyncio

from azure.core.pipeline.transport import AsyncHttpTransport

from benchmarks import chat
from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.format.langgraph import RUNTIME
from foundry_saver.format.tuning import DEFAULT_TUNING
from foundry_saver.threads import Listing

QUIET_TICKS = 120  # of the event loop, which is more than LangGraph needs between two calls


def in_run(config):
    """Return the config as LangGraph would pass it from a run."""
    return {"configurable": {**config["configurable"], RUNTIME: object()}, "metadata": {}}


class Waves(AsyncHttpTransport):
    """Holds requests until the saver goes quiet, and then answers them together.

    Its savers run on the test's own loop, so that quiet can be told without a timer.
    """

    def __init__(self, emulator):
        self.holding = False
        self.round_trips = self.requests = self.sent_bytes = 0
        self._emulator, self._inner = emulator, emulator.transport()
        self._held, self._releasing = [], None
        self.sleep, self.open, self.close = self._inner.sleep, self._inner.open, self._inner.close

    def saver(self, tuning=DEFAULT_TUNING, **options):
        # With its own credential, since a test may have set a hosted environment.
        credential, endpoint = self._emulator.credential, self._emulator.endpoint
        saver = type("Saver", (FoundryCheckpointSaver,), {"_tuning": tuning})(
            credential, endpoint, transport=self, store_name_prefix="test", require_user=False, **options
        )
        saver._session.uses_callers_loop = True
        return saver

    async def count(self, work):
        """Gives the round trips. Background work is counted for as long as `work` lasts."""
        self.holding, self.round_trips, self.requests, self.sent_bytes = True, 0, 0, 0
        try:
            await work
            return self.round_trips
        finally:
            self.holding = False

    async def send(self, request, **options):
        self.requests += 1
        self.sent_bytes += len(request.content or b"")
        if not self.holding:
            return await self._inner.send(request)
        self._held.append((request, reply := asyncio.Future()))
        self._releasing = self._releasing or asyncio.create_task(self._release())
        return await reply

    async def _release(self):
        while self._held:
            seen = None
            while seen != (seen := len(self._held)):
                for _ in range(QUIET_TICKS):
                    await asyncio.sleep(0)
            wave, self._held = self._held, []
            self.round_trips += 1
            responses = [await self._inner.send(request) for request, _ in wave]
            for (_, reply), response in zip(wave, responses, strict=True):
                if not reply.cancelled():
                    reply.set_result(response)
        self._releasing = None

    open = close = __aexit__ = None


class Conversation:
    """The chat of `benchmarks.chat` on one thread, with a new call id for each turn, as under a host."""

    def __init__(self, emulator, kind, thread_id="t", **options):
        self.kind, self.turns, self.seconds_between_turns = kind, 0, 1
        self.config = {"configurable": {"thread_id": thread_id}}
        self.waves = Waves(emulator)
        self._emulator, self._options = emulator, options
        self.saver = self.new_saver()

    def new_saver(self):
        return self.waves.saver(**self._options)

    async def restart(self, **options):
        await self.saver.aclose()
        self._options |= options
        self.saver = self.new_saver()

    async def turn(self, saver=None):
        self.turns += 1
        self._emulator.clock.advance(self.seconds_between_turns)
        with acting_as(call_id=f"call-{self.turns}"):
            state = await chat.turn(chat.agent(saver or self.saver, self.kind), self.config, self.turns)
        assert state == self.expected

    async def talk(self, turns, saver=None):
        for _ in range(turns):
            await self.turn(saver)
            await self.settle()

    async def round_trips(self, turns=1):
        return [await self.waves.count(self.turn()) for _ in range(turns)]

    @property
    def expected(self):
        return chat.state_after(self.turns, self.kind)

    async def state(self, saver=None):
        """As a new process reads it."""
        return (await chat.agent(saver or self.new_saver(), self.kind).aget_state(self.config)).values

    async def history(self, **options):
        graph = chat.agent(self.new_saver(), self.kind)
        return [each async for each in graph.aget_state_history(self.config, **options)]

    async def settle(self):
        await self.directly(lambda thread: thread.wait_for_jobs())

    async def listing(self):
        await self.settle()
        return await self.directly(Listing.of)

    async def delete(self, *entries):
        for entry in entries:
            await self.directly(lambda thread, key=entry.key: thread.delete(key))

    async def directly(self, action):
        thread_id = self.config["configurable"]["thread_id"]
        return await self.saver._arun(lambda threads: action(threads.named(thread_id)))

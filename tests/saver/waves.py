"""Counting round trips: requests are held until the saver goes quiet, and then answered together."""

import asyncio

from azure.core.pipeline.transport import AsyncHttpTransport

from foundry_saver import FoundryCheckpointSaver

QUIET_TICKS = 120  # of the event loop, which is more than LangGraph needs between two calls


class Waves(AsyncHttpTransport):
    """Its savers run on the test's own loop, so that quiet can be told without a timer."""

    def __init__(self, emulator):
        self.holding = False
        self.round_trips = self.requests = self.sent_bytes = 0
        self._emulator, self._inner = emulator, emulator.transport()
        self._held, self._releasing = [], None
        self.sleep, self.open, self.close = self._inner.sleep, self._inner.open, self._inner.close

    def saver(self, **options):
        saver = FoundryCheckpointSaver(transport=self, store_name_prefix="test", **options)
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

import asyncio

from azure.core.pipeline.transport import AsyncHttpTransport


class Spy(AsyncHttpTransport):
    """An emulator's transport that records requests, and lets a test change the replies."""

    def __init__(self, emulator, tamper=lambda request, response: None):
        self.requests = []
        self._inner = emulator.transport()
        self._tamper = tamper
        self.sleep, self.open, self.close = self._inner.sleep, self._inner.open, self._inner.close

    async def send(self, request, **options):
        self.requests.append(request)
        response = await self._inner.send(request)
        await asyncio.to_thread(self._tamper, request, response)  # It may use a control that blocks.
        return response

    open = close = __aexit__ = None

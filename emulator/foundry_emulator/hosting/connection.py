"""Connects the gateway to the agent, which may be starting, restarting, or on either loopback address."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import aiohttp
from yarl import URL

from ..service.wire import Refusal

PROTOCOL_ROUTES = ("/responses", "/invocations")
WAIT_SECONDS = 120
POLL_SECONDS = 0.1
POLL_TIMEOUT = aiohttp.ClientTimeout(total=5)


class AgentConnection:
    """Sends requests to the agent. `watch` must be running on the loop from which `request` is called."""

    def __init__(self, port: int) -> None:
        self._urls = (f"http://127.0.0.1:{port}", f"http://[::1]:{port}")
        self.url = self._urls[0]
        self.route: str | None = None  # One of PROTOCOL_ROUTES, once the agent has been ready.
        self.has_been_ready = False
        self.has_ended: Callable[[], bool] = lambda: False  # If so, no process is coming to wait for.
        self._ready = asyncio.Event()
        self._lost = asyncio.Event()

    @property
    def ready(self) -> bool:
        """Whether the agent has answered `/readiness`, and no request has since found it gone."""
        return self._ready.is_set()

    async def watch(self, session: aiohttp.ClientSession) -> None:
        """Wait until the agent is ready, and do so again whenever a request finds it gone."""
        self._session = session
        while True:
            while not await self._find():  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            for route in PROTOCOL_ROUTES:
                if await self._status("OPTIONS", self.url + route) not in (None, 404):
                    self.route = route
                    break
            self._lost.clear()
            self._ready.set()
            self.has_been_ready = True
            await self._lost.wait()

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | aiohttp.StreamReader | None
    ) -> aiohttp.ClientResponse:
        """Send a request once the agent is ready. Only `/readiness` does not wait for that."""
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        while True:
            if not self.ready:
                await self._wait_until_ready(path, deadline)
            try:
                url = URL(self.url + path, encoded=True)
                return await self._session.request(
                    method, url, headers=headers, data=body, allow_redirects=False
                )
            except aiohttp.ClientConnectorError:  # Nothing was sent, so the request cannot run twice.
                self._ready.clear()
                self._lost.set()
            except (aiohttp.ClientError, ValueError) as error:
                raise Refusal(502, f"The agent at {self.url} did not answer: {error}") from None

    async def _wait_until_ready(self, path: str, deadline: float) -> None:
        if path == "/readiness":
            raise Refusal(503, "The agent is not ready yet.")
        if await asyncio.to_thread(self.has_ended):
            raise Refusal(503, "The agent is not running.")
        try:
            async with asyncio.timeout_at(deadline):
                await self._ready.wait()
        except TimeoutError:
            raise Refusal(503, f"The agent at {self.url} was not ready within {WAIT_SECONDS} s.") from None

    async def _find(self) -> bool:
        for url in self._urls:
            if await self._status("GET", f"{url}/readiness") == 200:
                self.url = url
                return True
        return False

    async def _status(self, method: str, url: str) -> int | None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.request(
                method, url, timeout=POLL_TIMEOUT, allow_redirects=False
            ) as reply:
                return reply.status
        return None

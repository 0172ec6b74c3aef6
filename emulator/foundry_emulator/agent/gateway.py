"""The platform's gateway. It gives each request a user and a new call id, and changes nothing else."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from typing import Self

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from ..server.listening import ServingThread
from ..service.calls import DEFAULT_USER
from ..service.users import CALL_ID, new_call_id
from ..service.wire import Refusal, bad_request

USER_ID = "x-agent-user-id"
MAX_USER_LENGTH = 256
PROTOCOL_ROUTES = ("/responses", "/invocations")
POLL_SECONDS = 0.1
POLL_TIMEOUT = aiohttp.ClientTimeout(total=5)

# These belong to one connection.
_NOT_FORWARDED = frozenset(
    ("connection", "expect", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade")
)


class Gateway:
    """Serves from construction until `close()`. A request that comes before the agent is ready waits."""

    def __init__(self, listener: socket.socket, agent_url: str) -> None:
        self.url = "http://{}:{}".format(*listener.getsockname())
        self.agent_url = agent_url
        self.route: str | None = None  # the protocol's route that the agent has, known once it is ready
        self._ready = asyncio.Event()
        app = web.Application()
        app.cleanup_ctx.append(self._connected)
        app.add_routes([web.route("*", "/{path:(?s:.*)}", self._handle)])
        with ExitStack() as stack:
            # A host cancels a response whose caller has left, so the agent must see the caller leave.
            ServingThread(stack).serve(app, listener, handler_cancellation=True, auto_decompress=False)
            self._resources = stack.pop_all()

    @property
    def ready(self) -> bool:
        return self._ready.is_set()

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _connected(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),  # an idle connection may be stale
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        ) as self._session:
            waiting = asyncio.create_task(self._wait_for_agent())
            yield
            waiting.cancel()

    async def _wait_for_agent(self) -> None:
        while await self._status("GET", "/readiness") != 200:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        for route in PROTOCOL_ROUTES:
            if await self._status("OPTIONS", route) not in (None, 404):
                self.route = route
                break
        self._ready.set()

    async def _status(self, method: str, path: str) -> int | None:
        with suppress(aiohttp.ClientError, TimeoutError):
            url = self.agent_url + path
            async with self._session.request(
                method, url, timeout=POLL_TIMEOUT, allow_redirects=False
            ) as reply:
                return reply.status
        return None

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        try:
            return await self._forward(request)
        except Refusal as refusal:
            reply = refusal.response
            return web.Response(status=reply.status or 500, body=reply.body, headers=reply.headers)

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise Refusal(
                501, f"The gateway carries no WebSockets. Connect to the agent at {self.agent_url}."
            )
        if request.path == "/readiness" and not self.ready:
            raise Refusal(503, "The agent is not ready yet.")
        headers, user = _forwarded(request.headers), _user(request)
        headers.update({USER_ID: user, CALL_ID: new_call_id(user)})
        await self._ready.wait()
        try:
            answer = await self._session.request(
                request.method,
                URL(self.agent_url + request.rel_url.raw_path_qs, encoded=True),
                headers=headers,
                data=request.content if request.body_exists else None,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, ValueError) as error:
            raise Refusal(502, f"The agent at {self.agent_url} did not answer: {error}") from None
        async with answer:
            reply = web.StreamResponse(status=answer.status, headers=_forwarded(answer.headers))
            try:
                await reply.prepare(request)
                async for chunk in answer.content.iter_any():
                    await reply.write(chunk)
            except (aiohttp.ClientError, ConnectionError):
                if request.transport:
                    request.transport.abort()  # a stream that was cut must not look whole
            return reply


def _forwarded(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _NOT_FORWARDED)


def _user(request: web.Request) -> str:
    user = request.headers.get(USER_ID) or request.headers.get("x-ms-user-id") or DEFAULT_USER
    # A host reads headers as Latin-1, so in any other text it and the emulator would see different users.
    if not (user.isascii() and user.isprintable() and len(user) <= MAX_USER_LENGTH):
        raise bad_request(USER_ID, f"must be printable ASCII, of at most {MAX_USER_LENGTH} characters")
    return user

"""The gateway stands between callers and an agent, as the platform's does.

The front door has the platform's routes and rules. Every other path is a direct route: its request goes to
the agent with a user and a new call id, and is otherwise unchanged.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack
from typing import Self

from aiohttp import web

from ..server.app import LocalAgent, Server
from ..server.forwarding import PROJECT_PATH
from ..server.listening import serve
from ..server.relay import body_stream, deliver, end_to_end, relay_session, streamed
from ..service.users import CALL_ID, STORAGE_USER, USER_IDENTITY, user_of_call
from ..service.wire import Refusal, Request, Response
from .callers import USER_ID, platform_headers, user_named_in
from .connection import AgentConnection
from .front_door import FrontDoor, no_such_route
from .invocations import Invocations
from .sessions import SESSION_FIELD

# A turn stores a response, or items of State Store.
_STORES_A_TURN = re.compile(r"POST .*/(?:storage/responses|items)|PUT .*/items/[^/]+")
_BARE_404_LENGTHS = ("0", str(len("Not Found")))


class Gateway:
    """Serves on `listener`, and has `server` pass the platform's routes on to it, until `close()`."""

    def __init__(
        self,
        listener: socket.socket,
        agent_port: int,
        agent_name: str,
        server: Server,
        drop_session: Callable[[], None] | None = None,
    ) -> None:
        self.url = "http://{}:{}".format(*listener.getsockname())
        self.agent = AgentConnection(agent_port)
        self._server = server
        self._invocations = Invocations(self.agent, drop_session, server.warn_once)
        self._front_door = FrontDoor(server.emulator, self.agent, self._invocations, server.warn_once)
        app = web.Application()
        app.cleanup_ctx.append(self._connected)
        app.add_routes([web.route("*", "/{path:(?s:.*)}", self._handle)])
        with ExitStack() as stack:
            serve(app, listener, stack, auto_decompress=False)
            server.agent = LocalAgent(agent_name, self.url, self._warn_if_bypassed)
            stack.callback(setattr, server, "agent", None)
            self._resources = stack.pop_all()

    def close(self) -> None:
        """Stop serving. The agent's process is left alone."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _connected(self, _: web.Application) -> AsyncIterator[None]:
        async with relay_session() as session:
            watching = asyncio.create_task(self.agent.watch(session))
            yield
            watching.cancel()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        async with AsyncExitStack() as until_sent:
            try:
                response = await self._answer(request, until_sent)
            except Refusal as refusal:
                response = refusal.response
            return await deliver(request, response)

    async def _answer(self, request: web.Request, until_sent: AsyncExitStack) -> Response:
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise Refusal(
                501, f"The gateway carries no WebSockets. Connect to the agent at {self.agent.url}."
            )
        if request.path.startswith(f"{PROJECT_PATH}/"):
            return await self._front_door.answer(request, until_sent)
        headers = end_to_end(request.headers)
        user = user_named_in(request, USER_IDENTITY, USER_ID, STORAGE_USER)
        headers.update(platform_headers(user))
        if request.method == "POST" and request.path == "/invocations":
            session = request.query.get(SESSION_FIELD)
            response = await self._invocations.post(request, headers, session, until_sent)
        else:
            path = request.rel_url.raw_path_qs
            answer = await self.agent.request(request.method, path, headers, body_stream(request))
            response = streamed(await until_sent.enter_async_context(answer))
        # A 404 in which the agent explains itself is passed on.
        if response.status == 404 and response.headers.get("Content-Length") in _BARE_404_LENGTHS:
            raise no_such_route("The agent has nothing at this path.")
        return response

    def _warn_if_bypassed(self, request: Request) -> None:
        """Look at a request to storage for signs of a turn that did not come through the gateway."""
        call_id = request.headers.get(CALL_ID, "")
        if STORAGE_USER in request.headers or user_of_call(call_id, self._server.emulator._users):
            return
        if self.agent.ready and _STORES_A_TURN.fullmatch(f"{request.method} {request.url.partition('?')[0]}"):
            self._server.warn_once(
                "Storage was written without a call id from the gateway, as happens when a client calls the"
                " agent's own port. Such a call names no user, so either the saver refuses it, or all such"
                f" callers share one user's data. Call {self.url} instead."
                " For `azd ai agent invoke --local`, start with --gateway-port 8088."
            )

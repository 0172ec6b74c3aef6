"""Passes an invocation to the agent, in the session that its caller named.

On the platform each session has a process of its own, which reads its id from FOUNDRY_AGENT_SESSION_ID. Here
one process serves all. Agent Framework's Invocations host does so only if that variable is empty, while its
Responses host needs it. Nothing tells the hosts apart until one refuses a session. So that refusal restarts
the agent without the variable, and the invocation, which has not run, is sent again.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from aiohttp import web

from ..server.relay import end_to_end, streamed, whole_body
from ..service.wire import Response
from .connection import AgentConnection
from .environment import LOCAL_SESSION, SESSION_VARIABLE
from .sessions import SESSION_FIELD

_REFUSES_THE_SESSION = b"agent_session_id does not match the platform session ID"


class Invocations:
    """`drop_session` restarts the agent without a session. It is None if the user has chosen one."""

    def __init__(
        self, agent: AgentConnection, drop_session: Callable[[], None] | None, warn: Callable[[str], None]
    ) -> None:
        self._agent = agent
        self._drop_session = drop_session
        self._warn = warn
        self._unnamed_session: str | None = None  # It stands in for the variable, once that is empty.

    async def post(
        self,
        request: web.Request,
        headers: Mapping[str, str],
        session: str | None,
        until_sent: AsyncExitStack,
    ) -> Response:
        """Send an invocation. Closing `until_sent` ends the request to the agent."""
        session = session or self._unnamed_session
        url = request.rel_url.update_query({SESSION_FIELD: session}) if session else request.rel_url
        path = f"/invocations?{url.raw_query_string}".removesuffix("?")
        body = await whole_body(request)
        response = await self._send(path, headers, body, until_sent)
        if not (self._drop_session and _REFUSES_THE_SESSION in response.body):
            return response
        self._warn(
            f"This agent serves many sessions only if {SESSION_VARIABLE} is empty, so it is being started"
            " again that way. Set the variable empty yourself to save the wait."
        )
        self._unnamed_session = LOCAL_SESSION
        await asyncio.to_thread(self._drop_session)
        return await self._send(path, headers, body, until_sent)

    async def _send(
        self, path: str, headers: Mapping[str, str], body: bytes, until_sent: AsyncExitStack
    ) -> Response:
        answer = await self._agent.request("POST", path, headers, body)
        await until_sent.enter_async_context(answer)
        if answer.status == 500:
            return Response(500, await answer.read(), end_to_end(answer.headers))
        return streamed(answer)

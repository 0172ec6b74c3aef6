"""Serves the routes by which production's clients call a hosted agent, under the platform's rules."""

import json
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from urllib.parse import quote

from aiohttp import ClientResponse, web

from ..base import BaseEmulator
from ..server.forwarding import PROJECT_PATH
from ..server.relay import body_stream, end_to_end, lower_case, streamed, whole_body
from ..service.calls import bearer_token, json_object, query_of, validated
from ..service.responses.calls import InConversation
from ..service.responses.ids import new_id
from ..service.users import USER_IDENTITY
from ..service.wire import Refusal, Request, Response
from .callers import USER_ID, platform_headers, user_named_in
from .connection import AgentConnection
from .invocations import Invocations
from .sessions import SESSION_FIELD, in_session, named_or_new, with_session_header

RESPONSE_ID = "x-agent-response-id"

_ID = r"(?!\.+(?:/|$))[A-Za-z0-9_.:-]+"
_ROUTE = re.compile(
    rf"{PROJECT_PATH}/agents/[^/]+/endpoint/protocols(?:/openai/conversations(?:/.*)?"
    rf"|/openai(?P<responses>/responses(?:/(?P<response_id>{_ID})(?:/cancel|/input_items)?)?)"
    rf"|(?P<invocations>/invocations(?:/{_ID}(?:/cancel)?|/docs/{_ID})?))"
)
_PASSED = re.compile(
    r"x-client-.*|accept|content-(?:type|length|encoding)|user-agent|traceparent|tracestate|baggage"
    r"|x-request-id|x-ms-client-request-id"
)


def protocols_path(agent_name: str) -> str:
    """Return the path under which the platform serves an agent's protocols."""
    return f"{PROJECT_PATH}/agents/{quote(agent_name, safe='')}/endpoint/protocols"


def no_such_route(problem: str) -> Refusal:
    """Return a 404 that lists the routes which do exist."""
    return Refusal(
        404,
        f"{problem} The platform's routes are openai/responses, openai/conversations and invocations, under"
        f" {protocols_path('NAME')}/, with ?api-version=v1."
        f" A path outside {PROJECT_PATH}/, such as /responses or /invocations, goes to the agent as it is.",
    )


class FrontDoor:
    """Every agent name leads to the one agent, so that a client keeps the name that it has in production."""

    def __init__(
        self,
        emulator: BaseEmulator,
        agent: AgentConnection,
        invocations: Invocations,
        warn: Callable[[str], None],
    ) -> None:
        self._emulator = emulator
        self._agent = agent
        self._invocations = invocations
        self._warn = warn

    async def answer(self, request: web.Request, until_sent: AsyncExitStack) -> Response:
        """Answer a request, or raise a `Refusal`. Closing `until_sent` ends the request to the agent."""
        route = _ROUTE.fullmatch(request.rel_url.raw_path)
        if route is None:
            raise no_such_route("There is no such route.")
        url, headers = request.rel_url.raw_path_qs, lower_case(request.headers)
        bearer_token(headers)
        query = query_of(Request(request.method, url, headers, b""))
        user = user_named_in(request, USER_IDENTITY)
        if USER_ID in headers:
            self._warn(f"The platform's routes ignore {USER_ID}. Name the user in {USER_IDENTITY}.")
        exchange = _Exchange(self._agent, request, user, until_sent)
        if route["invocations"] == "/invocations" and request.method == "POST":
            session = named_or_new(query.get(SESSION_FIELD))
            response = await self._invocations.post(request, exchange.headers, session, until_sent)
            return with_session_header(response, session)
        if route["invocations"]:
            return streamed(await exchange.send(route["invocations"]))
        if route["responses"] == "/responses" and request.method == "POST":
            return await self._create_response(exchange)
        if route["responses"]:
            return await self._existing_response(exchange, route["responses"], route["response_id"] or "")
        headers = {"authorization": headers["authorization"], USER_IDENTITY: user}
        return await self._emulator._handle(Request(request.method, url, headers, await whole_body(request)))

    async def _create_response(self, exchange: "_Exchange") -> Response:
        fields = json_object(await whole_body(exchange.request))
        conversation = validated(InConversation, fields).conversation_id
        response_id = new_id("caresp", beside=str(fields.get("previous_response_id") or conversation))
        offered = named_or_new(fields.pop(SESSION_FIELD, None))
        conversations = self._emulator._service.conversations
        session = await self._emulator._database.run(
            conversations.begin_turn(exchange.user, conversation, response_id, offered)
        )
        exchange.headers[RESPONSE_ID] = response_id
        exchange.headers.popall("Content-Length", None)
        return in_session(await exchange.send("/responses", json.dumps(fields).encode()), session)

    async def _existing_response(self, exchange: "_Exchange", path: str, response_id: str) -> Response:
        records = self._emulator._service.conversations.records
        session = await self._emulator._database.run(records.session(exchange.user, response_id))
        answer = await exchange.send(path)
        return in_session(answer, session) if session else streamed(answer)


class _Exchange:
    """Holds a caller's request as the platform would pass it to the agent."""

    def __init__(
        self, agent: AgentConnection, request: web.Request, user: str, until_sent: AsyncExitStack
    ) -> None:
        self.request = request
        self.user = user
        self.headers = end_to_end(request.headers, lambda name: bool(_PASSED.fullmatch(name)))
        self.headers.update(platform_headers(user, front_door=True))
        self._agent = agent
        self._until_sent = until_sent

    async def send(self, path: str, body: bytes | None = None) -> ClientResponse:
        content = body or body_stream(self.request)
        query = self.request.rel_url.raw_query_string
        answer = await self._agent.request(self.request.method, f"{path}?{query}", self.headers, content)
        return await self._until_sent.enter_async_context(answer)

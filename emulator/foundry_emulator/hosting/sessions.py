"""Gives callers of the front door the sessions that they would see on the platform.

On the platform each session has a process of its own, which reads its id from FOUNDRY_AGENT_SESSION_ID. Here
one process serves all. Given another id in a Responses request, Agent Framework's host refuses the turn, and
a resilient host does not recover it after a crash. So the agent is not told the caller's id for Responses,
and the gateway writes it into the replies.
"""

import json
import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace

import aiohttp
from multidict import CIMultiDict

from ..server.relay import streamed
from ..service.wire import Response, bad_request

SESSION_FIELD = "agent_session_id"
SESSION_HEADER = "x-agent-session-id"

# A host puts an id of its own in the place of any other.
_SESSION_ID = re.compile(r"[A-Za-z0-9_.:-]{1,256}")
_DATA_LINE = re.compile(rb"^(?P<field>data: ?)(?P<data>[^\r\n]+)", re.MULTILINE)


def named_or_new(named: object) -> str:
    """Return the session that a caller named, or else a new one."""
    if named is None or named == "":
        return secrets.token_hex(16)
    if not (isinstance(named, str) and _SESSION_ID.fullmatch(named)):
        raise bad_request(SESSION_FIELD, "must have 1 to 256 letters, digits and characters of _.:-")
    return named


def with_session_header(response: Response, session: str) -> Response:
    """Return the response with the header that tells a caller its session."""
    headers = CIMultiDict(response.headers)
    headers[SESSION_HEADER] = session
    return replace(response, headers=headers)


def in_session(answer: aiohttp.ClientResponse, session: str) -> Response:
    """Return a reply of the Responses protocol, with `session` in its header and its response objects."""
    rewrite = {"text/event-stream": _events, "application/json": _document}.get(answer.content_type)
    chunks = rewrite(answer, session) if rewrite else None
    return with_session_header(streamed(answer, chunks), session)


async def _document(answer: aiohttp.ClientResponse, session: str) -> AsyncIterator[bytes]:
    yield _renamed(await answer.read(), session)


async def _events(answer: aiohttp.ClientResponse, session: str) -> AsyncIterator[bytes]:
    unfinished = bytearray()
    async for chunk in answer.content.iter_any():
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            whole = bytes(unfinished) + lines + newline
            yield _DATA_LINE.sub(lambda line: line["field"] + _renamed(line["data"], session), whole)
            unfinished.clear()
        unfinished += rest
    yield bytes(unfinished)


def _renamed(text: bytes, session: str) -> bytes:
    """Set the session of a response or of an event's response, and leave any other text as it is."""
    try:
        document = json.loads(text)
    except ValueError:
        return text
    match document:
        case {"response": {"object": "response"} as response} | ({"object": "response"} as response):
            response[SESSION_FIELD] = session
            return json.dumps(document).encode()
    return text

"""Passes a request to another server, and its reply back as it comes."""

from collections.abc import AsyncIterable, Callable, Mapping

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ..service.wire import Refusal, Response
from .listening import MAX_HEADER_BYTES

CONNECT_SECONDS = 30
MAX_JSON_BYTES = 64 << 20

# These headers belong to one connection.
_HOP_BY_HOP = frozenset(
    ("connection", "expect", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade")
)


def relay_session() -> aiohttp.ClientSession:
    """Return a session that adds nothing to a request, and waits for its reply as long as the caller does."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),  # An idle connection may be stale.
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=MAX_HEADER_BYTES,
    )


def end_to_end(headers: Mapping[str, str], keep: Callable[[str], bool] = bool) -> CIMultiDict[str]:
    """Return the headers that a proxy may pass on, and whose lower-case names `keep` accepts."""
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _HOP_BY_HOP and keep(name.lower())
    )


def lower_case(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers with their names in lower case, as the services expect them."""
    return {name.lower(): value for name, value in headers.items()}


def body_stream(request: web.Request) -> aiohttp.StreamReader | None:
    """Return the body to pass on unread. Without one, a stream would make the request chunked."""
    return request.content if request.body_exists else None


async def whole_body(request: web.Request) -> bytes:
    """Read a body that has to be changed before it is passed on."""
    try:
        return await request.clone(client_max_size=MAX_JSON_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"The body has more than {MAX_JSON_BYTES} bytes.") from None
    except web.RequestPayloadError:
        raise Refusal(400, "The body could not be read.") from None


def streamed(answer: aiohttp.ClientResponse, chunks: AsyncIterable[bytes] | None = None) -> Response:
    """Return another server's answer with its body still to come, or with `chunks` in place of that."""
    headers = end_to_end(answer.headers, lambda name: not (chunks and name == "content-length"))
    return Response(answer.status, headers=headers, stream=chunks or answer.content.iter_any())


async def deliver(request: web.Request, response: Response) -> web.StreamResponse:
    """Send a response, or as much of it as a fault rule lets through."""
    status, connection = response.status or 500, request.transport
    if connection and response.delivery == "reset":
        connection.abort()
    if connection is None or response.delivery == "reset":
        return web.Response(status=status)
    if response.stream is None and response.delivery == "whole":
        return web.Response(status=status, body=response.body, headers=response.headers)
    reply = web.StreamResponse(status=status, headers=response.headers)
    if response.stream is None:
        reply.content_length = len(response.body)
    try:
        await reply.prepare(request)
        if response.delivery == "cut":
            first = await anext(aiter(response.stream), b"") if response.stream else response.body
            await reply.write(first[: len(first) // 2])
            connection.close()
        elif response.stream:
            async for chunk in response.stream:
                await reply.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        connection.close()  # A stream that was cut must not look whole.
    return reply

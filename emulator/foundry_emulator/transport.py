"""Lets azure-core clients reach an emulator without a socket."""

from collections.abc import AsyncIterator, Awaitable, Callable
from http.client import responses
from json import loads
from typing import Any, Self

from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError, IncompleteReadError, ServiceResponseError
from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import AsyncHttpResponse, HttpRequest
from multidict import CIMultiDict

from .clock import LATEST, Clock
from .service.wire import Request, Response


class AnyToken:
    """Stands in for an async credential, since the emulator accepts any token."""

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return AccessToken("emulator", LATEST)

    async def close(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class InProcessTransport(AsyncHttpTransport[HttpRequest, AsyncHttpResponse]):
    """Hands requests straight to an emulator. Closing it leaves the emulator running."""

    def __init__(self, handle: Callable[[Request], Awaitable[Response]], clock: Clock) -> None:
        self._handle = handle
        self._clock = clock

    async def send(self, request: HttpRequest, **options: Any) -> AsyncHttpResponse:
        content = request.content or b""
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = content.encode() if isinstance(content, str) else content
        response = await self._handle(Request(request.method, request.url, headers, body))
        if response.status is None or response.delivery == "reset":
            raise ServiceResponseError("Connection reset by a fault rule.")
        if response.delivery == "cut":
            raise IncompleteReadError("Response body cut off by a fault rule.")
        return _Reply(request, response.status, response)

    async def sleep(self, duration: float) -> None:
        # Retry policies sleep through here, so a back-off costs no real time on a frozen clock.
        await self._clock.sleep(duration)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass


class _Reply(AsyncHttpResponse):
    """Holds a response that has been read to its end."""

    # These replace abstract properties.
    request: Any = None
    url = reason = ""
    status_code = 0
    headers: Any = None
    content = b""
    content_type = "application/json; charset=utf-8"
    encoding: str | None = "utf-8"
    is_closed = is_stream_consumed = True

    def __init__(self, request: HttpRequest, status: int, response: Response) -> None:
        self.request, self.url = request, request.url
        self.status_code, self.reason = status, responses.get(status, "")
        self.headers, self.content = CIMultiDict(response.headers), response.body

    def text(self, encoding: str | None = None) -> str:
        return self.content.decode()

    def json(self) -> Any:
        return loads(self.content)

    def raise_for_status(self) -> None:
        if self.status_code >= 400:
            raise HttpResponseError(response=self)

    async def read(self) -> bytes:
        return self.content

    async def iter_bytes(self, **options: Any) -> AsyncIterator[bytes]:
        yield self.content

    iter_raw = iter_bytes

    async def close(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass

"""A connection sends JSON and retries. Every failure leaves it as a `SaverError`."""

import asyncio
import json
import uuid
from collections.abc import Hashable
from functools import partial
from typing import Self

from azure.core.rest import HttpRequest
from cachetools import LRUCache

from ..errors import SaverError
from . import failures
from .concurrency import off_loop
from .embedded import mention_sdk_files
from .endpoint import Endpoint
from .jobs import Jobs
from .pipeline import Pipeline
from .prefetch import LastListing
from .retries import Retries
from .wire import Json, Reply, Request

__all__ = ["Connection", "Json"]

CURSORS_BYTES = 4 << 20

_ENCODER = json.JSONEncoder(separators=(",", ":"))
HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",  # aiohttp would offer more encodings than azure-core can decode.
    "User-Agent": "foundry-statestore",
}


class Connection:
    """A connection is used on one event loop. Its first request opens it."""

    def __init__(self, endpoint: Endpoint, *, repeatable: bool = False) -> None:
        self.endpoint = endpoint
        self.loop: asyncio.AbstractEventLoop | None = None  # If this is set, work on another is refused.
        self.date: str | None = None  # The Date header of the latest reply tells the service's time.
        self.jobs = Jobs()
        self.listings: LRUCache[Hashable, LastListing] = LRUCache(CURSORS_BYTES, LastListing.size_bytes)
        self._headers = HEADERS | endpoint.headers
        self._retries = Retries(self.sleep, repeatable=repeatable)
        self.pause = self._retries.pause
        self._opening: asyncio.Task[Pipeline] | None = None
        self._sdk_prefix: str | None = None
        self._closed = False

    def warn_of_sdk_files(self, start_of_names: str) -> None:
        """On opening an embedded database, log if the Azure SDK's files hold such stores and it does not."""
        self._sdk_prefix = start_of_names

    async def send(self, request: Request) -> Reply:
        """Send a request until the store answers it, or the retries are used up."""
        pipeline = await self._pipeline()
        request_id = str(uuid.uuid4())
        url = f"{self.endpoint.url}{request.path}?api-version={self.endpoint.api_version}{request.query}"
        headers = {**self._headers, **request.headers, "x-ms-client-request-id": request_id}
        content = None
        if request.body is not None:
            headers["Content-Type"] = "application/json"
            content = _ENCODER.encode(request.body).encode()
        prepare = partial(HttpRequest, request.method, url, headers=headers, content=content)
        try:
            status, answer, self.date = await self._retries.run(
                lambda timeout_seconds: _attempt(pipeline, prepare(), timeout_seconds),
                scope=request.scope,
                writes=request.method != "GET",
                salt=request.path,
                label=f"{request.method} request {request_id}",
            )
        except SaverError as error:
            failures.with_request_id(error, request_id)
            raise
        return Reply(status, answer, request_id)

    async def release(self) -> None:
        """Wait for background work, and close what was opened. A later request opens it again."""
        await self.jobs.all_finished()
        opening, self._opening = self._opening, None
        if opening:
            (opened,) = await asyncio.gather(opening, return_exceptions=True)
            if isinstance(opened, Pipeline):
                await opened.aclose()

    async def aclose(self) -> None:
        """Wait for background work, and close for good."""
        await self.jobs.all_finished()
        self._closed = True
        await self.release()
        if self.endpoint.transport:
            await self.endpoint.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _pipeline(self) -> Pipeline:
        if self._closed or self.loop not in (None, asyncio.get_running_loop()):
            raise failures.closed()
        opening = self._opening
        if opening is None or (opening.done() and (opening.cancelled() or opening.exception())):
            opening = self._opening = asyncio.create_task(off_loop(self._open))
        return opening.result() if opening.done() else await asyncio.shield(opening)

    def _open(self) -> Pipeline:
        pipeline = Pipeline(self.endpoint)
        if self.endpoint.database and self._sdk_prefix:
            mention_sdk_files(self.endpoint.database, self._sdk_prefix)
        return pipeline

    async def sleep(self, seconds: float) -> None:
        """Wait on the transport's clock. An emulator's manual clock moves on, and no real time passes."""
        await (await self._pipeline()).transport.sleep(seconds)


async def _attempt(
    pipeline: Pipeline, request: HttpRequest, timeout_seconds: float | None
) -> tuple[int, Json, str | None]:
    try:
        async with asyncio.timeout(timeout_seconds):
            response = await pipeline.run(request)
        status, content = response.http_response.status_code, response.http_response.content
    except failures.NETWORK_ERRORS as error:
        raise failures.from_exception(error) from None
    body = _decode(content)
    if failure := failures.from_status(response, body or {}):
        raise failure
    if body is None and status < 300:
        raise failures.Transient("a reply that is not a JSON object")
    return status, body or {}, response.http_response.headers.get("Date")


def _decode(content: bytes) -> Json | None:
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) else None

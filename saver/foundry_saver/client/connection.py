"""A connection sends JSON and retries. Every failure leaves it as a `SaverError`."""

import asyncio
import random
import uuid
from collections.abc import Hashable
from contextlib import nullcontext
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from typing import Self

import msgspec
from azure.core.rest import HttpRequest
from cachetools import LRUCache

from ..errors import SaverError
from . import failures
from .concurrency import Limits, has_failed, off_loop
from .embedded import mention_sdk_files
from .endpoint import Endpoint
from .jobs import Jobs
from .pipeline import Pipeline
from .prefetch import LastListing
from .retries import Retries
from .wire import Json, Reply, Request

__all__ = ["Connection", "Json"]

CURSORS_BYTES = 4 << 20
LARGE_BODY_BYTES = 128 << 10

_ENCODER = msgspec.json.Encoder(enc_hook=str.__str__)  # An ID or a name may be of a subclass of `str`.
HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",  # aiohttp would offer more encodings than azure-core can decode.
    "User-Agent": "foundry-statestore",
}


class Connection:
    """A connection is used on one event loop. Its first request opens it."""

    def __init__(self, endpoint: Endpoint, *, repeatable: bool = False) -> None:
        self.endpoint = endpoint
        self.loop: asyncio.AbstractEventLoop | None = None  # Work on another, as after a fork, is refused.
        self.date: str | None = None  # The Date header of the latest reply.
        self.has_found_endpoint = False
        # The embedded emulator is our own, and needs no check.
        self.keeps_users_apart = endpoint.database is not None
        self.checking_users = asyncio.Lock()
        self.jobs = Jobs()
        self.listings: LRUCache[Hashable, LastListing] = LRUCache(CURSORS_BYTES, LastListing.size_bytes)
        self._random = random.Random()  # uuid4 makes a system call, which hands the GIL to another thread.
        self._headers = HEADERS | endpoint.headers
        self._retries = Retries(self.sleep, repeatable=repeatable)
        self.pause = self._retries.pause
        self._opening: asyncio.Task[Pipeline] | None = None
        self._sdk_prefix: str | None = None
        self._closed = False

    def now(self) -> float | None:
        """Return the service's time at its latest reply, in Unix seconds, or None if it has not told."""
        return _unix_seconds(self.date or "")

    def warn_of_sdk_files(self, start_of_names: str) -> None:
        """On opening an embedded database, log if the Azure SDK's files hold such stores and it does not."""
        self._sdk_prefix = start_of_names

    async def send(self, request: Request, limits: Limits) -> Reply:
        """Send a request until the store answers it, or the retries are used up."""
        pipeline = await self._pipeline()
        request_id = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        url = f"{self.endpoint.url}{request.path}?api-version={self.endpoint.api_version}{request.query}"
        headers = {**self._headers, **request.headers, "x-ms-client-request-id": request_id}
        content = None
        if request.body is not None:
            headers["Content-Type"] = "application/json"
            content = _ENCODER.encode(request.body)
        prepare = partial(HttpRequest, request.method, url, headers=headers, content=content)
        is_large = content is not None and len(content) > LARGE_BODY_BYTES
        try:
            async with limits.large_bodies if is_large else nullcontext():
                status, answer, self.date = await self._retries.run(
                    lambda timeout_seconds: _attempt(pipeline, prepare(), timeout_seconds),
                    turns=limits.retries,
                    scope=request.scope,
                    writes=request.method != "GET",
                    salt=request.path,
                    label=f"{request.method} request {request_id}",
                )
        except SaverError as error:
            failures.with_request_id(error, request_id)
            raise
        if status < 300:
            self.has_found_endpoint = True
        return Reply(status, answer, request_id)

    async def release(self) -> None:
        """Wait for background work, and close the sockets. A later request opens new ones."""
        await self.jobs.all_finished()
        # The embedded emulator stays open, since Python may refuse it a new thread while it exits.
        if not self.endpoint.database:
            await self._close_pipeline()

    async def aclose(self) -> None:
        """Wait for background work, and close for good."""
        await self.jobs.all_finished()
        self._closed = True
        await self._close_pipeline()
        if self.endpoint.transport:
            await self.endpoint.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _close_pipeline(self) -> None:
        opening, self._opening = self._opening, None
        if opening:
            (opened,) = await asyncio.gather(opening, return_exceptions=True)
            if isinstance(opened, Pipeline):
                await opened.aclose()

    async def _pipeline(self) -> Pipeline:
        if self._closed or self.loop not in (None, asyncio.get_running_loop()):
            raise failures.closed()
        if self._opening is None or has_failed(self._opening):
            self._opening = asyncio.create_task(off_loop(self._open))
        if self._opening.done():
            return self._opening.result()
        return await asyncio.shield(self._opening)  # One caller's cancellation must not fail the others.

    def _open(self) -> Pipeline:
        pipeline = Pipeline(self.endpoint)
        if self.endpoint.database and self._sdk_prefix:
            mention_sdk_files(self.endpoint.database, self._sdk_prefix)
        return pipeline

    async def sleep(self, seconds: float) -> None:
        """Wait on the transport's clock. An emulator's manual clock moves on, and no real time passes."""
        pipeline = await self._pipeline()
        await pipeline.transport.sleep(seconds)


@lru_cache(1)
def _unix_seconds(http_date: str) -> float | None:
    try:
        return parsedate_to_datetime(http_date).timestamp()
    except ValueError:
        return None


async def _attempt(
    pipeline: Pipeline, request: HttpRequest, timeout_seconds: float | None
) -> tuple[int, Json, str | None]:
    try:
        response = await pipeline.run(request, timeout_seconds)
        content = response.http_response.content
    except failures.NETWORK_ERRORS as error:
        raise failures.from_exception(error) from None
    status = response.http_response.status_code
    body = _decode(content)
    failure = failures.from_status(response, body or {})
    if failure:
        raise failure
    if body is None and status < 300:
        raise failures.Transient("a reply that is not a JSON object")
    return status, body or {}, response.http_response.headers.get("Date")


def _decode(content: bytes) -> Json | None:
    try:
        body = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return body if isinstance(body, dict) else None

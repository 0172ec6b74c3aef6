"""A store of the probe's own at any endpoint. Nothing outside it is read or written."""

import asyncio
import base64
import json
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError
from azure.core.pipeline import AsyncPipeline, policies
from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import AsyncHttpResponse, HttpRequest
from pydantic import BaseModel, ValidationError

from ..errors import EmulatorError, invalid
from ..service.wire import Json

MAX_REQUESTS = 400
RETRIES = 3
ITEM_TTL_SECONDS = 3600
SCOPE = "https://ai.azure.com/.default"

_ENDPOINT = re.compile(
    r"(?P<project>https://[^/?#\s]+(?:/api/projects/[^/?#\s]+|[^?#\s]*?))"
    r"(?:(?P<agent>/agents/[^/?#\s]+)(?:/endpoint(?:/[^?#\s]*)?)?|/storage(?:/state_stores)?)?/*(?:\?\S*)?",
    re.IGNORECASE,
)


class Entry(BaseModel):
    id: str
    key: str
    created_at: int
    updated_at: int
    tags: dict[str, str] | None = None


class Page(BaseModel):
    data: list[Entry]
    last_id: str | None = None
    has_more: bool


Shape = TypeVar("Shape", Entry, Page)


class Refused(EmulatorError):
    """The store found a request itself at fault. For some questions, that is the answer."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def stores_url(endpoint: str) -> str:
    """Where the stores of a project, or of one of its agents, are."""
    parts = _ENDPOINT.fullmatch(endpoint.strip())
    if parts is None:
        raise EmulatorError(f"{endpoint!r} is not the https:// URL of a project or of an agent.")
    try:
        _ = urlsplit(parts["project"]).port
    except ValueError as error:
        raise EmulatorError(f"{endpoint!r} is not a URL: {error}.") from None
    return (
        parts["project"] + (f"{parts['agent']}/endpoint" if parts["agent"] else "/storage") + "/state_stores"
    )


class ScratchStore:
    def __init__(
        self,
        url: str,
        credential: AsyncTokenCredential,
        transport: AsyncHttpTransport[HttpRequest, AsyncHttpResponse],
    ) -> None:
        self.name = f"foundry-emulator-probe/{secrets.token_hex(8)}"
        self.requests = 0
        self.left_behind = False
        self.sleep = transport.sleep
        self._url = url
        self._path = f"/{_segment(self.name)}"
        self._headers = {"Content-Type": "application/json; charset=utf-8"}
        if url.endswith("/endpoint/state_stores"):
            self._headers["Foundry-Features"] = "StateStores=V1Preview"
        self._pipeline: AsyncPipeline[Any, Any] = AsyncPipeline(
            transport,
            [
                policies.UserAgentPolicy(sdk_moniker="foundry-emulator-probe"),
                policies.AsyncRetryPolicy(retry_total=RETRIES, retry_backoff_factor=0.25),
                policies.AsyncBearerTokenCredentialPolicy(credential, SCOPE),
            ],
        )

    @asynccontextmanager
    async def existing(self) -> AsyncIterator[None]:
        """Create the store, and delete it however the block ends. `left_behind` tells if that failed."""
        async with self._pipeline:
            creation = asyncio.create_task(self._create())
            try:
                await asyncio.shield(creation)
                yield
            finally:
                # A deletion must not overtake the creation, which may have landed even if it failed.
                await asyncio.gather(creation, return_exceptions=True)
                with suppress(EmulatorError):
                    await self.delete_store()

    async def add(self, key: str) -> None:
        """Create an item with its key in the body, where no limit on URLs can be mistaken for the key's."""
        await self._ask("POST", "/items", body={"key": key, "value": {}})

    async def put(self, key: str, value: Json | None = None, tags: Mapping[str, str] | None = None) -> Entry:
        body = {"value": value or {}, "tags": tags or {}}
        return _parsed(Entry, await self._ask("PUT", f"/items/{_segment(key)}", body=body))

    async def delete(self, key: str) -> None:
        await self._ask("DELETE", f"/items/{_segment(key)}")

    async def page(self, limit: int, **query: str) -> Page:
        """One page, oldest first."""
        query |= {"order": "asc", "limit": str(limit)}
        return _parsed(Page, await self._ask("GET", "/items:keys", query=query))

    async def pages(self, limit: int, **query: str) -> AsyncIterator[Page]:
        while True:
            yield (page := await self.page(limit, **query))
            if not page.has_more:
                return
            if page.last_id is None:
                raise EmulatorError("The store says that a listing has more, but gives no cursor.")
            query["after"] = page.last_id

    async def delete_store(self) -> None:
        await self._send("DELETE", self._path)
        self.left_behind = False

    async def _create(self) -> None:
        await self._send("POST", "", body={"name": self.name, "item_ttl_seconds": ITEM_TTL_SECONDS})
        self.left_behind = True

    async def _ask(self, method: str, path: str, **request: Any) -> bytes:
        if self.requests >= MAX_REQUESTS - 1:  # the last one deletes the store
            raise EmulatorError(f"The probe stopped at its limit of {MAX_REQUESTS} requests.")
        return await self._send(method, self._path + path, **request)

    async def _send(
        self, method: str, path: str, *, query: Mapping[str, str] | None = None, body: Json | None = None
    ) -> bytes:
        self.requests += 1
        url = f"{self._url}{path}?{urlencode({'api-version': 'v1', **(query or {})})}"
        content = None if body is None else json.dumps(body, separators=(",", ":"))
        request = HttpRequest(method, url, headers=self._headers, content=content)
        try:
            # Every request here is safe to repeat, a POST too.
            reply = (await self._pipeline.run(request, retry_on_methods=[method])).http_response
        except (AzureError, ValueError) as error:
            raise EmulatorError(f"Cannot use {self._url}: {' '.join(str(error).split())}") from None
        # The names are unique, so a conflict is a retry meeting its own first attempt.
        if reply.status_code in (200, 201) or (method, reply.status_code) == ("POST", 409):
            return bytes(reply.content)
        said = reply.content[:300].decode(errors="replace")
        message = f"{self._url} answered a {method} with {reply.status_code}: {said}"
        if reply.status_code in (400, 404, 410, 413, 422):
            raise Refused(message, reply.status_code)
        raise EmulatorError(message)


def _segment(text: str) -> str:
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _parsed(shape: type[Shape], body: bytes) -> Shape:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        raise invalid("The reply is not State Store's", error) from None

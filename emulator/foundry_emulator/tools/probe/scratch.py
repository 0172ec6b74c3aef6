"""Keeps a store of the probe's own at any endpoint. Nothing outside it is read or written."""

import asyncio
import base64
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from azure.core.credentials_async import AsyncTokenCredential
from pydantic import BaseModel, ValidationError

from ...errors import EmulatorError, invalid
from ...service.endpoints import project_storage_url
from ...service.users import CALL_ID, STORAGE_USER
from ...service.wire import Json
from .client import Client, Refused, Transport

ITEM_TTL_SECONDS = 3600


class ListedKey(BaseModel):
    """The fields of an item that the questions look at."""

    id: str
    key: str
    created_at: int
    updated_at: int
    tags: dict[str, str] | None = None


class KeyPage(BaseModel):
    """One page of a listing."""

    data: list[ListedKey]
    last_id: str | None = None
    has_more: bool


Shape = TypeVar("Shape", ListedKey, KeyPage)


class ScratchStore:
    """The store that most questions are asked in. It exists within `existing()`."""

    def __init__(self, url: str, credential: AsyncTokenCredential, transport: Transport) -> None:
        self.name = f"foundry-emulator-probe/{secrets.token_hex(8)}"
        self.client = Client(credential, transport)
        self.left_behind: set[str] = set()  # These stores were made and are not yet deleted.
        self.sleep = transport.sleep
        self._url = url
        self._headers = {} if project_storage_url(url) else {"Foundry-Features": "StateStores=V1Preview"}

    @asynccontextmanager
    async def existing(self) -> AsyncIterator[None]:
        """Create the store, and delete it however the block ends."""
        async with self.client.pipeline, self._store(self.name):
            yield

    async def accepts_name_of(self, length: int) -> bool:
        """Tell whether a store can have a name of this length."""
        try:
            async with self._store(self.name.ljust(length, "-")):
                return True
        except Refused:
            return False

    async def users_who_can_read(self, writer: str, other: str, call_id: str | None) -> list[str]:
        """Store an item as `writer`, in a store that isolates users. Return who of the two then finds it."""

        def naming(user: str) -> dict[str, str]:
            return {STORAGE_USER: user, CALL_ID: call_id} if call_id else {STORAGE_USER: user}

        name = f"{self.name}-users"
        path = f"/{_segment(name)}/items/{_segment('item')}"
        readers = []
        async with self._store(name, user_isolation=True):
            await self._send("PUT", path, naming(writer), body={"value": {}})
            for user in (writer, other):
                try:
                    await self._send("GET", path, naming(user))
                    readers.append(user)
                except Refused as refusal:
                    if refusal.status != 404:
                        raise
        return readers

    async def get(self, key: str) -> None:
        """Fetch an item, or raise `Refused` if it is absent."""
        await self._ask("GET", f"/items/{_segment(key)}")

    async def add(self, key: str) -> None:
        """Create an item with its key in the body, where no limit on URLs can be mistaken for the key's."""
        await self._ask("POST", "/items", body={"key": key, "value": {}})

    async def put(
        self, key: str, value: Json | None = None, tags: Mapping[str, str] | None = None
    ) -> ListedKey:
        """Create or replace an item, and return what the store says of it."""
        body = {"value": value or {}, "tags": tags or {}}
        return _parsed(ListedKey, await self._ask("PUT", f"/items/{_segment(key)}", body=body))

    async def delete(self, key: str) -> None:
        """Delete an item."""
        await self._ask("DELETE", f"/items/{_segment(key)}")

    async def page(self, limit: int, **query: str) -> KeyPage:
        """Return one page, oldest first."""
        query |= {"order": "asc", "limit": str(limit)}
        return _parsed(KeyPage, await self._ask("GET", "/items:keys", query=query))

    async def pages(self, limit: int, **query: str) -> AsyncIterator[KeyPage]:
        """Yield each page of the listing, oldest first."""
        while True:
            page = await self.page(limit, **query)
            yield page
            if not page.has_more:
                return
            if page.last_id is None:
                raise EmulatorError("The store says that a listing has more, but gives no cursor.")
            query["after"] = page.last_id

    async def delete_store(self, name: str) -> None:
        """Delete one of the probe's stores, so that it is not reported as left behind."""
        await self._send("DELETE", f"/{_segment(name)}")
        self.left_behind.discard(name)

    @asynccontextmanager
    async def _store(self, name: str, **fields: object) -> AsyncIterator[None]:
        """Create a store, and delete it however the block ends."""

        async def create() -> None:
            await self._send("POST", "", body={"name": name, "item_ttl_seconds": ITEM_TTL_SECONDS, **fields})
            self.left_behind.add(name)

        creation = asyncio.create_task(create())
        try:
            await asyncio.shield(creation)
            yield
        finally:
            # A deletion must not overtake the creation, which may have landed even if it failed.
            await asyncio.gather(creation, return_exceptions=True)
            with suppress(EmulatorError):
                await self.delete_store(name)

    async def _ask(self, method: str, path: str, **request: Any) -> bytes:
        return await self._send(method, f"/{_segment(self.name)}{path}", **request)

    async def _send(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **request: Any
    ) -> bytes:
        all_headers = {**self._headers, **(headers or {})}
        return await self.client.send(method, self._url, path, all_headers, **request)


def _segment(text: str) -> str:
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _parsed(shape: type[Shape], body: bytes) -> Shape:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        raise invalid("The reply is not State Store's", error) from None

"""The contract's operations, made for one caller."""

import asyncio
import re
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Collection, Mapping
from functools import partial
from urllib.parse import quote, urlencode

from ..errors import StoreRefusedError
from .caller import Caller
from .connection import Connection, Json, Reply, Request
from .failures import with_request_id
from .paging import pages
from .prefetch import PAGES_AT_ONCE, Cursor, Prefetch

MAX_CONCURRENT_REQUESTS = 16  # for items; more would cost a new saver more in TLS handshakes than it gains
PAGE_SIZE = 100


class NoSuchStore(Exception):
    """An item was written to a store that does not exist."""


class Client:
    """Lives for one saver call, whose concurrency it bounds. A conflict or an absence returns None."""

    def __init__(self, connection: Connection, caller: Caller, *, background: bool = False) -> None:
        self.caller = caller
        self.pause = connection.pause
        self.sleep = connection.sleep
        self._connection = connection
        self._background = background
        self._turns = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
        self._page_turns = asyncio.Semaphore(PAGES_AT_ONCE + 2)  # and a first page, and one listing beside it

    def for_background(self) -> "Client":
        """For the same caller. Its requests neither delay this one's nor, by failing, shorten its retries."""
        return Client(self._connection, self.caller, background=True)

    async def create_store(self, fields: Json) -> Json | None:
        return _body(await self._send("POST", "", body=fields), unless=[409])

    async def get_store(self, store: str) -> Json | None:
        return _body(await self._send("GET", _path(store)), unless=[404])

    async def delete_store(self, store: str) -> None:
        _body(await self._send("DELETE", _path(store)), unless=[404])

    def list_stores(self) -> AsyncIterator[list[Json]]:
        return pages(partial(self._page, "", {}))

    async def create_item(self, store: str, key: str, value: Json, tags: Mapping[str, str]) -> Json | None:
        body = {"key": key, "value": value, "tags": tags}
        return _written(await self._send("POST", f"{_path(store)}/items", body=body), unless=[409])

    async def put_item(
        self, store: str, key: str, value: Json, tags: Mapping[str, str], if_match: str | None = None
    ) -> Json | None:
        reply = await self._send(
            "PUT", _path(store, key), body={"value": value, "tags": tags}, if_match=if_match
        )
        return _written(reply, unless=[412] if if_match else [])

    async def get_item(self, store: str, key: str) -> Json | None:
        return _body(await self._send("GET", _path(store, key)), unless=[404])

    async def delete_item(self, store: str, key: str, if_match: str | None = None) -> None:
        _body(await self._send("DELETE", _path(store, key), if_match=if_match), unless=[404, 412])

    def list_keys(
        self, store: str, tags: Mapping[str, str], prefetch: Prefetch | None = None
    ) -> AsyncIterator[list[Json]]:
        """Pages in which an entry may repeat, or lack the tags asked for."""
        return pages(partial(self._page, f"{_path(store)}/items:keys", tags), prefetch)

    async def cursor_at(
        self, store: str, tags: Mapping[str, str], start: Cursor | None, count: int
    ) -> Cursor | None:
        """The cursor that is `count` entries on from `start`, up to a page."""
        page = await self._page(f"{_path(store)}/items:keys", tags, start and start.after, count)
        return Cursor.ending(page) if page else None

    async def _page(
        self, path: str, tags: Mapping[str, str], cursor: str | None, size: int = PAGE_SIZE
    ) -> Json | None:
        filters = {f"tags.{name}": value for name, value in tags.items()}
        # Descending, so that a cursor key which was deleted and made again repeats entries and skips none.
        query = {**filters, "limit": size, "order": "desc", **({"after": cursor} if cursor else {})}
        for _ in range(3):  # the store may have been created between its listing and the look at it
            reply = await self._send("GET", path, query="&" + urlencode(query, quote_via=quote))
            if not path or cursor or reply.status not in (400, 404):
                break
            if await self._is_absent(path, reply):
                return {"data": [], "has_more": False}
        return _body(reply, unless=[400, 404] if cursor else [])

    async def _is_absent(self, keys_path: str, listing: Reply) -> bool:
        """Whether a listing failed for want of its store. The contract leaves open which status says so."""
        if listing.status == 404:
            return True
        return (await self._send("GET", keys_path.removesuffix("/items:keys"))).status == 404

    async def _send(
        self,
        method: str,
        path: str,
        *,
        query: str = "",
        body: Json | None = None,
        if_match: str | None = None,
    ) -> Reply:
        headers = self.caller.headers | ({"If-Match": if_match} if if_match else {})
        store = _path(body["name"]) if body and not path else path.partition("/items")[0]
        request = Request(method, path, query, headers, body, scope=(self.caller, store, self._background))
        async with self._page_turns if query else self._turns:
            return await self._connection.send(request)


def _path(store: str, key: str | None = None) -> str:
    return "/items".join(
        "/" + urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in (store, key) if part
    )


def _written(reply: Reply, unless: Collection[int]) -> Json | None:
    if reply.status == 404:
        raise NoSuchStore
    return _body(reply, unless)


def _body(reply: Reply, unless: Collection[int]) -> Json | None:
    if reply.status < 300:
        return reply.body
    if reply.status in unless:
        return None
    # The store's own message may quote the request, so only the name of the field is passed on.
    error = reply.body.get("error")
    param = str(error.get("param") or "") if isinstance(error, dict) else ""
    field = f", field {param}" if re.fullmatch(r"[\w.-]{1,80}", param) else ""
    refusal = StoreRefusedError(
        f"State Store refused a request (HTTP {reply.status}{field}). "
        "Check the endpoint and api_version; `foundry-emulator probe` shows the store's limits.",
        reply.status,
    )
    raise with_request_id(refusal, reply.request_id)

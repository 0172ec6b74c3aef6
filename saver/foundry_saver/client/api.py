"""A client makes State Store's requests for one caller."""

import asyncio
import re
from base64 import urlsafe_b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Hashable, Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlencode

from ..errors import StoreRefusedError
from .caller import Caller
from .concurrency import Work
from .connection import Connection
from .failures import with_request_id
from .paging import PAGE_SIZE, pages
from .prefetch import PAGES_AT_ONCE, Cursors, LastListing, Prefetch, parse_cursors
from .wire import Json, Reply, Request

__all__ = ["MAX_CONCURRENT_REQUESTS", "PAGE_SIZE", "Client", "NoSuchStore"]

MAX_CONCURRENT_REQUESTS = 16  # More would cost a new saver more in TLS handshakes than they would gain.


class NoSuchStore(Exception):
    """An item was written to a store that does not exist."""


class Client:
    """A client lasts for one saver call, and bounds its concurrency. A conflict or an absence gives None."""

    def __init__(self, connection: Connection, caller: Caller, *, background: bool = False) -> None:
        self.caller = caller
        self.jobs = connection.jobs
        self.pause = connection.pause
        self.sleep = connection.sleep
        self._connection = connection
        self._background = background
        self._turns = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
        # The two are a first page, and one other listing.
        self._page_turns = asyncio.Semaphore(PAGES_AT_ONCE + 4)

    def in_background(
        self, subject: Hashable, name: str, key: Hashable, job: Callable[["Client"], Work[None]]
    ) -> None:
        """Start a job for the same caller. Its requests and failures do not hold this client up."""

        async def run() -> None:
            with suppress(NoSuchStore):  # What it was to work on has been deleted.
                await job(Client(self._connection, self.caller, background=True))

        self.jobs.start(subject, name, (self.caller, key), run)

    async def create_store(self, fields: Json) -> Json | None:
        """Create a store, unless one has its name."""
        return _body(await self._send("POST", "", body=fields), unless=[409])

    async def get_store(self, store: str) -> Json | None:
        """Return a store's description."""
        return _body(await self._send("GET", _path(store)), unless=[404])

    async def delete_store(self, store: str) -> None:
        """Delete a store, with every user's items in it."""
        _body(await self._send("DELETE", _path(store)), unless=[404])

    def list_stores(self) -> AsyncIterator[list[Json]]:
        """Yield pages of stores, in which one may repeat."""
        return pages(partial(self._page, "", {}))

    async def create_item(self, store: str, key: str, value: Json, tags: Mapping[str, str]) -> Json | None:
        """Store an item, unless its key is taken. Raise `NoSuchStore` if the store is gone."""
        body = {"key": key, "value": value, "tags": tags}
        return _written(await self._send("POST", f"{_path(store)}/items", body=body), unless=[409])

    async def put_item(
        self, store: str, key: str, value: Json, tags: Mapping[str, str], if_match: str | None = None
    ) -> Json | None:
        """Store an item, unless `if_match` is given and is not its etag. This may raise `NoSuchStore`."""
        reply = await self._send(
            "PUT", _path(store, key), body={"value": value, "tags": tags}, if_match=if_match
        )
        return _written(reply, unless=[412] if if_match else [])

    async def get_item(self, store: str, key: str) -> Json | None:
        """Return an item with its value."""
        return _body(await self._send("GET", _path(store, key)), unless=[404])

    async def delete_item(self, store: str, key: str, if_match: str | None = None) -> None:
        """Delete an item, if it is there and has the given etag."""
        _body(await self._send("DELETE", _path(store, key), if_match=if_match), unless=[404, 412])

    async def list_keys(
        self, store: str, tags: Mapping[str, str], cursors_key: str | None = None
    ) -> AsyncGenerator[list[Json]]:
        """Yield pages of entries, in which one may repeat or lack the tags that were asked for.

        A listing that this connection has made before fetches its pages side by side. So does a first one,
        if `cursors_key` names the item that `store_cursors` wrote.
        """

        async def load() -> list[str]:
            item = await self.get_item(store, cursors_key or "")
            return parse_cursors(item.get("value") or {}) if item else []

        listing = self._listing(store, tags)
        last = self._connection.listings.get(listing)
        fetch = partial(self._page, f"{_path(store)}/items:keys", tags)
        prefetch = Prefetch(fetch, last.cursors if last else None, load if cursors_key else None)
        async for page in pages(prefetch.page):
            yield page
        cursors = prefetch.cursors()
        if cursors.values or last or cursors_key:
            self._connection.listings[listing] = LastListing(cursors, self.caller)

    def store_cursors(
        self, subject: Hashable, store: str, tags: Mapping[str, str], key: str, item_tags: Mapping[str, str]
    ) -> None:
        """Store the cursors of the caller's last listing by `tags`, in the background, if they are new."""
        listing = self._listing(store, tags)
        last = self._connection.listings.get(listing)
        # A cursor names an item, so one caller's must not be stored for another.
        if last is None or last.cursors.is_stored or last.caller != self.caller:
            return
        cursors = Cursors(last.cursors.values, is_stored=True)
        self._connection.listings[listing] = LastListing(cursors, self.caller)

        async def job(client: Client) -> None:
            if cursors.values:
                await client.put_item(store, key, {"cursors": cursors.values}, item_tags)
                page = await client._page(f"{_path(store)}/items:keys", tags, None, size=1)
                if page and page["data"]:  # Otherwise all was deleted meanwhile, and this must not be left.
                    return
            await client.delete_item(store, key)

        self.in_background(subject, "update of page cursors", key, job)

    def _listing(self, store: str, tags: Mapping[str, str]) -> Hashable:
        """Identify a listing. A host gives each turn a new call id, so that is left out."""
        return store, tuple(tags.items()), self.caller.user_id

    async def _page(
        self, path: str, tags: Mapping[str, str], cursor: str | None, size: int = PAGE_SIZE
    ) -> Json | None:
        filters = {f"tags.{name}": value for name, value in tags.items()}
        # In descending order, a cursor whose key was deleted and made again repeats entries and skips none.
        query = {**filters, "limit": size, "order": "desc", **({"after": cursor} if cursor else {})}
        for _ in range(3):  # The store may have been created between its listing and the look at it.
            reply = await self._send("GET", path, query="&" + urlencode(query, quote_via=quote))
            if not path or cursor or reply.status not in (400, 404):
                break
            if await self._is_absent(path, reply):
                return {"data": [], "has_more": False}
        return _body(reply, unless=[400, 404] if cursor else [])

    async def _is_absent(self, keys_path: str, listing: Reply) -> bool:
        """Tell whether a listing failed because its store is gone. The contract names no status for that."""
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
    return f"/{_encoded(store)}/items/{_encoded(key)}" if key else f"/{_encoded(store)}"


def _encoded(name: str) -> str:
    return urlsafe_b64encode(name.encode()).decode().rstrip("=")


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

"""A client makes State Store's requests for one caller."""

import re
from base64 import urlsafe_b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Hashable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from urllib.parse import quote, urlencode

from ..errors import ConfigurationError, StoreRefusedError, StoreUnavailableError
from .caller import Caller
from .concurrency import MAX_CONCURRENT_REQUESTS, Limits, Work, both
from .connection import Connection
from .failures import with_request_id
from .paging import PAGE_SIZE, pages
from .prefetch import Cursors, LastListing, Prefetch, parse_cursors
from .wire import Json, Reply, Request

__all__ = ["MAX_CONCURRENT_REQUESTS", "MAX_CONFLICTS", "PAGE_SIZE", "Client", "NoSuchStore"]

MAX_CONFLICTS = 20

Tags = Mapping[str, str]


class NoSuchStore(Exception):
    """An item was written to a store that does not exist."""


class Client:
    """A client lasts for one saver call, and bounds its concurrency. A conflict or an absence gives None."""

    def __init__(self, connection: Connection, caller: Caller, *, background: bool = False) -> None:
        self.connection = connection
        self.caller = caller
        self.jobs = connection.jobs
        self.now = connection.now
        self.pause = connection.pause
        self.sleep = connection.sleep
        self._background = background
        self._limits = Limits()

    def in_background(
        self, subject: Hashable, name: str, key: Hashable, job: Callable[["Client"], Work[None]]
    ) -> None:
        """Start a job for the same caller. Its requests and failures do not hold this client up."""

        async def run() -> None:
            with suppress(NoSuchStore):  # What it was to work on has been deleted.
                await job(Client(self.connection, self.caller, background=True))

        self.jobs.start(subject, name, (self.caller, key), run)

    async def create_store(self, fields: Json) -> Json | None:
        """Create a store, unless one has its name."""
        reply = await self._send("POST", "", body=fields)
        _require_endpoint(reply)
        return _body(reply, unless=[409])

    async def get_store(self, store: str) -> Json | None:
        """Return a store's description.

        A wrong project or agent name gives 404 too, and must not pass for a store that is not there. So
        until the endpoint has answered something else, a 404 is followed by a listing of stores.
        """
        reply = await self._send("GET", _path(store))
        if reply.status == 404 and not self.connection.has_found_endpoint:
            _require_endpoint(await self._send("GET", "", query="&limit=1"))
        return _body(reply, unless=[404])

    async def delete_store(self, store: str) -> None:
        """Delete a store, with every user's items in it."""
        _body(await self._send("DELETE", _path(store)), unless=[404])

    def list_stores(self) -> AsyncIterator[list[Json]]:
        """Yield pages of stores, in which one may repeat."""
        return pages(self._page_of_stores)

    async def create_item(self, store: str, key: str, value: Json, tags: Tags) -> Json | None:
        """Store an item, unless its key is taken. Raise `NoSuchStore` if the store is gone."""
        body = {"key": key, "value": value, "tags": tags}
        return _written(await self._send("POST", f"{_path(store)}/items", body=body), unless=[409])

    async def put_item(
        self, store: str, key: str, value: Json, tags: Tags, if_match: str | None = None
    ) -> Json | None:
        """Store an item, unless `if_match` is given and is not its etag. This may raise `NoSuchStore`."""
        body = {"value": value, "tags": tags}
        reply = await self._send("PUT", _path(store, key), body=body, if_match=if_match)
        return _written(reply, unless=[412] if if_match else [])

    async def replace_item(self, store: str, key: str, value: Json, tags: Tags) -> Json:
        """Store an item whose value changes over time. This may raise `NoSuchStore`.

        A try that timed out may still land, long after its retry. After `put_item` it would bring an old
        value back. Here every try has a condition, which stops holding once any of them has landed.
        """
        for conflicts in range(MAX_CONFLICTS):
            stored, old = await both(self.create_item(store, key, value, tags), self.get_item(store, key))
            if old and not stored:
                stored = await self.put_item(store, key, value, tags, if_match=old["etag"])
            if stored:
                return stored
            await self.pause(conflicts, key)
        raise StoreUnavailableError("Other writers kept replacing an item. Try again.")

    async def get_item(self, store: str, key: str) -> Json | None:
        """Return an item with its value."""
        return _body(await self._send("GET", _path(store, key)), unless=[404])

    async def delete_item(self, store: str, key: str, if_match: str | None = None) -> bool:
        """Delete an item, if it is there. Return False if `if_match` is given and is not its etag."""
        reply = await self._send("DELETE", _path(store, key), if_match=if_match)
        _body(reply, unless=[404, 412])
        return reply.status != 412

    async def list_keys(
        self, store: str, tags: Tags, cursors_key: str | None = None, *, expects_one_page: bool = False
    ) -> AsyncGenerator[list[Json]]:
        """Yield pages of entries, in which one may repeat or lack the tags that were asked for.

        A listing that this connection has made before fetches its pages side by side. So does a first one,
        if `cursors_key` names the item that `store_cursors` wrote. That is fetched beside the first page or,
        with `expects_one_page`, beside the second.
        """
        listing = self._listing(store, tags)
        last = self.connection.listings.get(listing)
        unknown = Cursors([], is_stored=True) if expects_one_page else None
        prefetch = Prefetch(
            fetch=partial(self._page_of_keys, store, tags),
            remembered=last.cursors if last else unknown,
            load=partial(self._load_cursors, store, cursors_key) if cursors_key else None,
        )
        async with aclosing(pages(prefetch.page)) as listed:
            async for page in listed:
                yield page
        cursors = prefetch.cursors()
        if cursors.values or last or cursors_key:
            self.connection.listings[listing] = LastListing(cursors, self.caller)

    def store_cursors(self, subject: Hashable, store: str, tags: Tags, key: str, item_tags: Tags) -> None:
        """Store the cursors of the caller's last listing by `tags`, in the background, if they are new."""
        listing = self._listing(store, tags)
        last = self.connection.listings.get(listing)
        # A cursor names an item, so one caller's must not be stored for another.
        if last is None or last.cursors.is_stored or last.caller != self.caller:
            return
        cursors = Cursors(last.cursors.values, is_stored=True)
        self.connection.listings[listing] = LastListing(cursors, self.caller)

        async def job(client: Client) -> None:
            if cursors.values:
                await client.put_item(store, key, {"cursors": cursors.values}, item_tags)
                page = await client._page_of_keys(store, tags, None, size=1)
                if page and page["data"]:  # Otherwise all was deleted meanwhile, and this must not be left.
                    return
            await client.delete_item(store, key)

        self.in_background(subject, "update of page cursors", key, job)

    async def _load_cursors(self, store: str, key: str) -> list[str]:
        item = await self.get_item(store, key)
        return parse_cursors(item.get("value") or {}) if item else []

    def _listing(self, store: str, tags: Tags) -> Hashable:
        """Identify a listing. A host gives each turn a new call id, so that is left out."""
        return store, tuple(tags.items()), self.caller.user_id

    async def _page_of_stores(self, cursor: str | None) -> Json | None:
        reply = await self._send("GET", "", query=_page_query({}, cursor, PAGE_SIZE))
        if cursor:
            return _body(reply, unless=[400, 404])
        _require_endpoint(reply)
        return _body(reply, unless=[])

    async def _page_of_keys(
        self, store: str, tags: Tags, cursor: str | None, size: int = PAGE_SIZE
    ) -> Json | None:
        path, query = f"{_path(store)}/items:keys", _page_query(tags, cursor, size)
        if cursor:
            return _body(await self._send("GET", path, query=query), unless=[400, 404])
        # The contract names no status for the listing of an absent store, so after a 400 it is looked up.
        for _ in range(3):  # It may have been created between the two.
            reply = await self._send("GET", path, query=query)
            if reply.status == 404 or (reply.status == 400 and await self.get_store(store) is None):
                return {"data": [], "has_more": False}
            if reply.status != 400:
                break
        return _body(reply, unless=[])

    async def _send(
        self,
        method: str,
        path: str,
        *,
        query: str = "",
        body: Json | None = None,
        if_match: str | None = None,
    ) -> Reply:
        headers = self.caller.headers
        if if_match:
            headers["If-Match"] = if_match
        store = _path(body["name"]) if body and not path else path.partition("/items")[0]
        request = Request(method, path, query, headers, body, scope=(self.caller, store, self._background))
        async with self._limits.requests:
            return await self.connection.send(request, self._limits)


def _path(store: str, key: str | None = None) -> str:
    return f"/{_encoded(store)}/items/{_encoded(key)}" if key else f"/{_encoded(store)}"


def _encoded(name: str) -> str:
    return urlsafe_b64encode(name.encode()).decode().rstrip("=")


def _page_query(tags: Tags, cursor: str | None, size: int) -> str:
    query = {f"tags.{name}": value for name, value in tags.items()}
    # In descending order, a cursor whose key was deleted and made again repeats entries and skips none.
    query |= {"limit": str(size), "order": "desc"}
    if cursor:
        query["after"] = cursor
    return "&" + urlencode(query, quote_via=quote)


def _require_endpoint(reply: Reply) -> None:
    """Raise if a request for the collection of stores found none, as only a wrong address can."""
    if reply.status == 404:
        error = ConfigurationError(
            "There is no State Store at this endpoint (HTTP 404). Check its project's name, and its agent's."
        )
        raise with_request_id(error, reply.request_id)


def _written(reply: Reply, unless: Collection[int]) -> Json | None:
    if reply.status == 404:
        raise NoSuchStore
    return _body(reply, unless)


def _body(reply: Reply, unless: Collection[int]) -> Json | None:
    """Return a reply's body, or None for a status in `unless`. Raise for any other refusal."""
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

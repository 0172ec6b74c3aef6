"""Serves the inspector's own pages: stores, items, requests and fault rules."""

import asyncio
import json
from dataclasses import replace
from typing import Any, Literal, get_args

import msgspec
from aiohttp import web
from pydantic import BaseModel, PositiveInt

from ...base import BaseEmulator
from ...faults.spec import Effect
from ...service.calls import compacted
from ...service.wire import Json, Refusal
from ...storage.database import Row
from .contents import Contents, Item, Page
from .requests import STATUS_WORDS, RequestFilter, requests_to
from .text import SHOWN_CHARACTERS, users_meant
from .view import ViewRequest, read

TIMELINE_REQUESTS = 200
RECENT_REQUESTS = 10

# The form offers one of these as a start for each effect.
EXAMPLE_RULES: dict[Effect, Json] = {
    "status": {"status": 503, "operation": "write", "first": 2},
    "latency": {"seconds": 0.1},
    "reset": {"probability": 0.1},
    "cut_body": {"operation": "read", "nth": 1},
    "lose_reply": {"nth": 1},
    "outage": {"nth": 3},
    "vanish": {"nth": 1},
    "rate_limit": {"per_second": 10},
    "hold": {"nth": 1},
    "backfill": {"created_at": 0, "nth": 1},
    "lag": {"seconds": 5},
}


class DataQuery(BaseModel):
    """The address asks for all stores, with `store` for its items, and with `key` too for one item."""

    stores_like: str = ""
    stores_page: PositiveInt = 1
    store: str = ""
    user: str = ""
    keys_like: str = ""
    order: Literal["asc", "desc"] = "desc"
    items_page: PositiveInt = 1
    key: str = ""
    all_users: bool = False  # The item was opened from a list of all users' items.
    download: bool = False


class RulesQuery(BaseModel):
    """`edit` is the number of the rule with which the form starts."""

    edit: PositiveInt | None = None


class Pages:
    """Each public method answers one path."""

    def __init__(self, emulator: BaseEmulator) -> None:
        self._emulator = emulator

    async def data(self, request: ViewRequest) -> web.Response:
        """Show all stores, the items of one, or one item."""
        query = request.query(DataQuery)
        if query.store:
            return await (self._item if query.key else self._items)(request, query)
        stores = await read(self._emulator, lambda data: data.stores(query.stores_like, query.stores_page))
        return await request.render("stores.html", stores=stores, query=query)

    async def requests(self, request: ViewRequest) -> web.Response:
        """Show the requests that match a filter, newest first."""
        query, journal = request.query(RequestFilter), self._emulator.journal
        entries, waiting = list(journal), journal.waiting
        users = users_meant(query.user, (entry.user for entry in [*entries, *waiting]))
        found = [entry for entry in reversed(entries) if query.matches(entry, users, waiting=False)]
        return await request.render(
            "requests.html",
            query=query,
            waiting=[entry for entry in reversed(waiting) if query.matches(entry, users, waiting=True)],
            entries=Page.of(found, query.page),
            timeline=entries[-TIMELINE_REQUESTS:],
            effects=get_args(Effect),
            statuses=STATUS_WORDS,
        )

    async def rules(self, request: ViewRequest) -> web.Response:
        """Show the fault rules, with a form to arm or edit one."""
        number, journal = request.query(RulesQuery).edit, self._emulator.journal
        edited = next((rule for rule in self._emulator.rules if rule.number == number), None)
        if number and not edited:
            raise Refusal(404, f"There is no rule {number}.")
        return await request.render(
            "rules.html",
            edited=edited,
            draft=json.dumps(edited.fault.as_written(), ensure_ascii=False) if edited else "",
            examples={name: json.dumps({"effect": name, **fields}) for name, fields in EXAMPLE_RULES.items()},
            waiting=journal.waiting[::-1],
            recent=[entry for entry in journal if entry.faults][::-1][:RECENT_REQUESTS],
        )

    async def _items(self, request: ViewRequest, query: DataQuery) -> web.Response:
        found = await read(self._emulator, lambda contents: _listing(contents, query))
        if found is None:
            return await request.render("absent.html", query=query)
        writes = request.writes(query.store, found["items"].rows)
        waiting = request.waiting(query.store, "")
        return await request.render("items.html", **found, writes=writes, waiting=waiting, query=query)

    async def _item(self, request: ViewRequest, query: DataQuery) -> web.Response:
        def find(contents: Contents) -> tuple[Row | None, Item | None, str]:
            store = contents.store(query.store)
            if store is None:
                return None, None, ""
            found = contents.items(store, contents.find(store, query.user, [query.key]))
            return (store, found[0], contents.value(found[0])) if found else (store, None, "")

        store, item, value = await read(self._emulator, find)
        if store and store["user_isolation"] and not query.user:  # Any user may have this key.
            raise web.HTTPFound(request.link("", store=query.store, keys_like=query.key))
        if query.download and item:
            return request.download(value, f"{item.id}.json")
        if query.download:
            raise Refusal(404, "This item does not exist.")
        if store is None:
            return await request.render("absent.html", query=query)
        user = query.user if store["user_isolation"] else ""
        requests = requests_to(self._emulator.journal, query.store, user)
        return await request.render(
            "item.html",
            query=query,
            store=store,
            item=item,
            value=item and await asyncio.to_thread(indented, value),
            writes=item and request.writes(query.store, [item])[0],
            waiting=[entry for entry in request.waiting(query.store, user) if entry.key == query.key],
            recent=[entry for entry in reversed(requests) if entry.key == query.key][:RECENT_REQUESTS],
        )


def _listing(contents: Contents, query: DataQuery) -> dict[str, Any] | None:
    store = contents.store(query.store)
    if store is None:
        return None
    users, chosen = contents.users(store), None
    if store["user_isolation"] and query.user.strip():
        chosen = sorted(users_meant(query.user, users))
    found = contents.search(store, chosen, query.keys_like, descending=query.order == "desc")
    others = [] if found or chosen is None else contents.search(store, None, query.keys_like, descending=True)
    page = Page.of(found, query.items_page)
    items = replace(page, rows=contents.items(store, page.rows))
    return {"store": store, "users": users, "items": items, "of_other_users": len(others)}


def indented(json_text: str) -> str:
    """Indent JSON, unless it would then be too long to show whole. Indenting can multiply its size."""
    if len(json_text) > SHOWN_CHARACTERS:
        return json_text
    size = 0
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(json.loads(json_text)):
        size += len(piece)
        if size > SHOWN_CHARACTERS:
            return json_text
    return msgspec.json.format(compacted(json_text.encode()), indent=2).decode()  # It rounds no number.

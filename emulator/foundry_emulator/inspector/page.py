"""The inspector's one page. Its query says what to show, and its buttons call the control routes."""

import secrets
import sqlite3
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel, PositiveInt

from ..faults.spec import Effect
from ..profile import PROFILES
from ..service.calls import DEFAULT_USER, validated
from ..service.wire import Json, Refusal
from .contents import PAGE_ROWS, Contents, Window

if TYPE_CHECKING:
    from ..emulator import Emulator

TIMELINE_REQUESTS = 200

# What the form offers as a start for each effect.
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


class View(BaseModel):
    stores_like: str = ""
    stores_page: PositiveInt = 1
    store: str = ""
    user: str = ""
    keys_like: str = ""
    order: Literal["asc", "desc"] = "desc"
    items_page: PositiveInt = 1
    key: str = ""
    faults_only: bool = False
    journal_page: PositiveInt = 1
    token: str = ""

    def link(self, **changes: object) -> str:
        return "?" + urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


class Inspector:
    def __init__(self, emulator: "Emulator", control_path: str) -> None:
        self._emulator = emulator
        self._templates = Environment(
            loader=PackageLoader("foundry_emulator.inspector"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters.update(moment=_moment, duration=_duration, number="{:,}".format)
        self._templates.globals.update(control_path=control_path, page_rows=PAGE_ROWS, examples=EXAMPLE_RULES)

    async def page(self, request: web.Request) -> web.Response:
        view, emulator = validated(View, dict(request.query)), self._emulator
        try:
            contents = await emulator._database.call(partial(_contents, view))
        except sqlite3.DatabaseError as error:
            raise Refusal(500, f"The emulator's database failed: {error}.") from None
        nonce = secrets.token_urlsafe()
        html = self._templates.get_template("page.html").render(
            **contents,
            **self._journal(view),
            view=view,
            emulator=emulator,
            profile=next((name for name, each in PROFILES.items() if each == emulator.profile), "custom"),
            now=int(emulator.clock.now()),
            nonce=nonce,
        )
        return web.Response(
            body=html.encode(errors="backslashreplace"),
            content_type="text/html",
            charset="utf-8",
            headers={
                "Content-Security-Policy": (
                    f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}';"
                    " connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
                ),
                "Cache-Control": "no-store",
                "Referrer-Policy": "same-origin",  # the address may hold the control token
            },
        )

    def _journal(self, view: View) -> dict[str, Any]:
        entries = list(self._emulator.journal)
        shown = [entry for entry in reversed(entries) if entry.faults or not view.faults_only]
        start = Window.start(view.journal_page, len(shown))
        journal = Window(shown[start : start + PAGE_ROWS], start // PAGE_ROWS + 1, len(shown))
        return {"timeline": entries[-TIMELINE_REQUESTS:], "journal": journal}


def _contents(view: View, connection: sqlite3.Connection) -> dict[str, Any]:
    contents = Contents(connection)
    with connection:
        connection.execute("BEGIN")  # one state of the file, whatever other processes write
        stores = contents.stores(view.stores_like, view.stores_page)
        store = contents.store(view.store) if view.store else next(iter(stores.rows), None)
        if store is None:
            return {"stores": stores, "store": None}
        users = contents.users(store) if store["user_isolation"] else []
        owner = (view.user or next(iter(users), DEFAULT_USER)) if store["user_isolation"] else ""
        return {
            "stores": stores,
            "store": store,
            "users": users,
            "owner": owner,
            "items": contents.items(
                store, owner, view.keys_like, view.items_page, descending=view.order == "desc"
            ),
            "opened": contents.item(store, owner, view.key),
        }


def _moment(unix_seconds: float) -> str:
    return f"{datetime.fromtimestamp(unix_seconds, UTC):%Y-%m-%d %H:%M:%S}"


def _duration(seconds: int) -> str:
    """In its largest unit of which there are two."""
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length):,} {unit}"
    return f"{seconds} s"

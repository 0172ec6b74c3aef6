"""Gives a view the address that was asked for, the stored data, and the means to answer."""

import asyncio
import secrets
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
from aiohttp import web
from jinja2 import Environment, FunctionLoader, StrictUndefined
from pydantic import BaseModel

from ...base import BaseEmulator
from ...clock import LATEST
from ...errors import EmulatorError
from ...journal import Entry
from ...profile import PROFILES, Profile
from ...service.calls import WRITES, validated
from ...service.routing import parse
from ...service.wire import Json, Refusal, Request, Response, bad_request, stamped
from ...storage.database import Row
from ...storage.listings import ItemListing, Range
from ...transport import InProcessTransport
from . import text
from .contents import PAGE_ROWS, Contents, Item, Page, Partition
from .requests import STORING, Writes, requests_to, writes_of

T = TypeVar("T")
QueryModel = TypeVar("QueryModel", bound=BaseModel)

_PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # The address may hold the control token.
    "X-Content-Type-Options": "nosniff",
}


def template_environment() -> Environment:
    """Load templates by the name `PACKAGE/FILE`, or just `FILE` for the inspector's own."""

    def source(name: str) -> str:
        package, _, file = name.rpartition("/")
        return (files(package or __package__) / "templates" / file).read_text(encoding="utf-8")

    environment = Environment(
        loader=FunctionLoader(source),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters.update(
        moment=text.moment,
        duration=text.duration,
        unit_seconds=text.unit_seconds,
        count=text.count,
        blocks=text.blocks,
        isolate_strings=text.isolate_strings,
        number="{:,}".format,
    )
    environment.globals.update(page_rows=PAGE_ROWS, shown_characters=text.SHOWN_CHARACTERS, latest=LATEST)
    return environment


async def read(emulator: BaseEmulator, work: Callable[[Contents], T]) -> T:
    """Run `work` in one transaction, on a thread of its own."""

    def in_transaction() -> T:
        with emulator._database.borrowed() as connection, connection:
            connection.execute("BEGIN")  # Other processes may write to the file meanwhile.
            return work(Contents(connection, int(emulator.clock.now())))

    try:
        return await asyncio.to_thread(in_transaction)
    except EmulatorError as error:
        raise Refusal(500, str(error)) from None


@dataclass(frozen=True)
class Site:
    """A site holds what all pages share."""

    emulator: BaseEmulator
    prefix: str
    sections: Mapping[str, str]  # The menu's labels, by path.
    variables: Callable[[], Mapping[str, str]]  # They point a client at this server.
    templates: Environment = field(default_factory=template_environment)

    def exports(self) -> str:
        """Return the shell lines that point a client at this server."""
        return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in self.variables().items())


class ViewRequest:
    """A view is given this request for a page. docs/inspector.md tells how a package adds a view.

    `path` is the page's path within the inspector, and `now` is the emulator's time in Unix seconds.
    """

    folded = staticmethod(text.folded)
    users_meant = staticmethod(text.users_meant)

    def __init__(self, site: Site, request: web.Request) -> None:
        self._site, self._emulator, self._query = site, site.emulator, request.query
        self.path = request.path.removeprefix(site.prefix).strip("/")
        self.now = int(self._emulator.clock.now())
        self.profile: Profile = self._emulator.profile
        self._reading_profile = self.profile.model_copy(update={"user_header": "honoured"})

    def query(self, model: type[QueryModel]) -> QueryModel:
        """Parse the query into a pydantic model, and treat an empty parameter as absent.

        A parameter that is wrong ends the request with a page that names it.
        """
        given = {name: value for name, value in self._query.items() if value and name != "token"}
        for name in given:
            if name not in model.model_fields:
                raise bad_request(
                    name[:100], f"is not one of {', '.join(model.model_fields) or 'its parameters'}"
                )
            if len(set(self._query.getall(name))) > 1:
                raise bad_request(name, "is given twice, with different values")
        return validated(model, given)

    def link(self, path: str | None = None, /, **query: object) -> str:
        """Return the address of a page or, without a path, this address with some parameters changed."""
        kept = dict(self._query) if path is None else {}
        query = {**kept, **query, "token": self._query.get("token")}
        encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self._site.prefix}/{self.path if path is None else path}{'?' * bool(encoded)}{encoded}"

    def page(self, rows: Sequence[Any], number: int) -> Page:
        """Cut one page from a list, counting from 1. A number past the end gives the last page."""
        return Page.of(rows, number)

    def transport(self) -> InProcessTransport:
        """Return an azure-core transport that only reads. It finds expired items too, and leaves them."""
        return InProcessTransport(self._answer, self._emulator.clock)

    async def partitions(self, store: str | None = None) -> list[Partition]:
        """Count each user's items in one store or in all. Whoever has the newest item comes first."""
        return await read(self._emulator, lambda contents: contents.partitions(store))

    async def listing(self, store: str, user: str, **tags: str) -> list[Json]:
        """List a user's keys that have these tags, newest first, in one step and with the expired ones."""
        database = self._emulator._database
        listing = ItemListing(database, store, user, self.now, tags)
        newest_first = Range("key", below_cursor=True, descending=True)
        found = await database.run(listing.read(newest_first, cursor=None, limit=-1))
        return msgspec.json.decode(msgspec.json.encode(found.entries if found else []), type=list[Json])

    async def items(self, store: str, user: str, keys: Sequence[str]) -> dict[str, Item]:
        """Describe a user's items by key, and leave out the keys that do not exist."""
        found = await self._items(store, lambda contents, row: contents.find(row, user, keys))
        return {item.key: item for item in found}

    async def unlisted(self, store: str, user: str) -> list[Item]:
        """Describe the newest of the items that lagging listings do not show yet."""
        return await self._items(store, lambda contents, row: contents.unlisted(row, user, self.now))

    async def expired(self, store: str, user: str) -> set[str]:
        """Return the keys of the items that the inspector still finds, and that no client would."""
        return await read(self._emulator, lambda contents: contents.expired_keys(store, user))

    def writes(self, store: str, items: Sequence[Item]) -> list[Writes]:
        """Tell how each item was written, as far as the journal remembers."""
        journal = [
            entry for entry in requests_to(self._emulator.journal, store, "") if entry.operation in STORING
        ]
        by_user = {user: requests_to(journal, store, user) for user in {item.user for item in items}}
        return [writes_of(item.key, by_user[item.user]) for item in items]

    def waiting(self, store: str, user: str) -> list[Entry]:
        """Return a user's unanswered requests to a store, or everyone's if `user` is empty."""
        return requests_to(self._emulator.journal.waiting, store, user)

    async def render(self, template: str, /, *, status: int = 200, **context: object) -> web.Response:
        """Answer with the Jinja template `PACKAGE/FILE`, which is in that package's `templates` folder."""
        file, expired = await read(self._emulator, lambda data: (data.file(), data.expired()))
        emulator = self._emulator
        server = {
            "emulator": emulator,
            "file": file,
            "embedded": emulator._database.file.is_embedded,
            "expired": expired,
            "real_time": time.time(),
            "profile": next((name for name, own in PROFILES.items() if own == emulator.profile), "custom"),
            "exports": self._site.exports(),
        }
        return self._html(template, status, {**context, "server": server})

    def error(self, status: int, message: str) -> web.Response:
        """Answer with a page that tells nothing but the message, and so may go to anyone."""
        return self._html("error.html", status, {"status": status, "message": message, "server": None})

    def download(self, json_text: str, file_name: str) -> web.Response:
        """Answer with JSON that the browser saves as a file."""
        return web.Response(
            body=json_text.encode(errors="backslashreplace"),
            content_type="application/json",
            headers={**_PRIVATE, "Content-Disposition": f'attachment; filename="{file_name}"'},
        )

    async def _items(self, store: str, choose: Callable[[Contents, Row], list[int]]) -> list[Item]:
        def find(contents: Contents) -> list[Item]:
            row = contents.store(store)
            return contents.items(row, choose(contents, row)) if row else []

        return await read(self._emulator, find)

    def _html(self, template: str, status: int, context: Mapping[str, object]) -> web.Response:
        nonce = secrets.token_urlsafe()
        html = self._site.templates.get_template(template).render(
            **context, request=self, asked=self._query, sections=self._site.sections, nonce=nonce
        )
        policy = (
            f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}';"
            " connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'"
        )
        return web.Response(
            status=status,
            body=html.encode(errors="backslashreplace"),
            content_type="text/html",
            charset="utf-8",
            headers={**_PRIVATE, "Content-Security-Policy": policy},
        )

    async def _answer(self, request: Request) -> Response:
        try:
            call = parse(request, {}, self._reading_profile)
            if call.operation in WRITES:
                raise Refusal(403, "The inspector only reads.")
            emulator = self._emulator
            response = await emulator._database.run(emulator._service.run(call, expire=False))
        except Refusal as refusal:
            response = refusal.response
        return stamped(response, request.headers, self.now)

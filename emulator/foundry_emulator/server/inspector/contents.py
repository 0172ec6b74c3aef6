"""Reads what the database holds, a page at a time."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

from sqlalchemy import ClauseElement, ColumnElement, and_, bindparam, func, select

from ...service.calls import DEFAULT_USER
from ...service.state_store.shapes import store_shape
from ...service.wire import Json
from ...storage import maintenance
from ...storage.database import Row
from ...storage.schema import items, responses, stores
from .text import ItemSearch, count, folded

PAGE_ROWS = 50

_TTL = stores.c.item_ttl_seconds
_ITEMS_TTL = select(_TTL).where(stores.c.pk == items.c.store, _TTL > 0).correlate(items).scalar_subquery()
_EXPIRES_AT = items.c.updated_at + _ITEMS_TTL  # NULL for an item that never expires.


@dataclass(frozen=True)
class Page:
    """A page holds some rows of a list that has `total` in all. Pages are numbered from 1."""

    rows: Sequence[Any]
    number: int
    total: int

    @classmethod
    def of(cls, rows: Sequence[Any], number: int) -> Self:
        """Cut one page from a list. A number past the end, as after a reset, gives the last page."""
        start = max(0, min(number - 1, (len(rows) - 1) // PAGE_ROWS)) * PAGE_ROWS
        return cls(rows[start : start + PAGE_ROWS], start // PAGE_ROWS + 1, len(rows))


class Amount(NamedTuple):
    """An amount counts State Store's items and stored responses, and prints as a phrase."""

    items: int
    responses: int

    def __str__(self) -> str:
        parts = [
            count(number, noun) for number, noun in zip(self, ("item", "response"), strict=True) if number
        ]
        return " and ".join(parts) or "no item"


@dataclass(frozen=True)
class Partition:
    """A partition is one user's items in a store, or all those of a store without user isolation."""

    store: Json  # The store as the service describes it.
    user: str  # Empty without user isolation.
    items: int


@dataclass(frozen=True)
class Item:
    """This describes a stored item, without its value."""

    key: str
    user: str  # Empty without user isolation.
    tags: dict[str, str]
    id: str
    etag: str
    version: int  # 1 until the item is replaced.
    created_at: int
    updated_at: int
    listed_at: int  # In the future while listings lag.
    expires_at: int | None
    arrival: int  # Items are numbered as they are stored.
    tied: int  # This many of the user's items, itself included, were created in its second.
    backfilled: bool  # It was stored after an item with a later creation time.


class Contents:
    """These queries only read, and they find expired items too."""

    def __init__(self, connection: sqlite3.Connection, now: int) -> None:
        self._connection = connection
        self._now = now

    def file(self) -> str:
        """Return the database's path, which is empty for a database in memory."""
        return str(self._connection.execute("PRAGMA database_list").fetchone()["file"])

    def store_count(self) -> int:
        """Count all stores."""
        return int(self._column(select(func.count(stores.c.pk)))[0])

    def size(self) -> Amount:
        """Count all items and responses, of every user."""
        return Amount(*(self._column(select(func.count(table.c.pk)))[0] for table in (items, responses)))

    def expired(self, at: float | None = None) -> Amount:
        """Count what has expired by the emulator's clock, now or at another time."""
        now = self._now if at is None else int(at)
        of_store = select(func.count()).where(items.c.store == stores.c.pk, items.c.updated_at <= now - _TTL)
        [item_count] = self._column(select(func.sum(of_store.scalar_subquery())).where(_TTL > 0))
        [response_count] = self._column(select(func.count()).where(responses.c.expires_at <= now))
        return Amount(item_count or 0, response_count)

    def expired_keys(self, name: str, user: str) -> set[str]:
        """Return the keys of a user's items that have expired, and that no request has deleted yet."""
        store = self.store(name)
        if store is None:
            return set()
        query = select(items.c.key).where(_scope(store, user), self._now >= _EXPIRES_AT)
        return set(self._column(query))

    def stores(self, search: str, page: int) -> Page:
        """Return a page of the stores whose names match, newest first, each with its number of items."""
        order = (stores.c.position.desc(), stores.c.pk.desc())
        named, search = self._rows(select(stores.c.pk, stores.c.name).order_by(*order)), folded(search)
        found = Page.of([pk for pk, name in named if search in folded(name)], page)
        size = select(func.count()).where(items.c.store == stores.c.pk).scalar_subquery()
        query = select(stores, size.label("size")).where(_among(stores.c.pk, found.rows)).order_by(*order)
        return Page(self._rows(query), found.number, found.total)

    def store(self, name: str) -> Row | None:
        """Return the row of the store with this name, if there is one."""
        return next(iter(self._rows(select(stores).where(stores.c.name == name))), None)

    def partitions(self, name: str | None) -> list[Partition]:
        """Count each user's items in one store or in all. Whoever has the newest item comes first."""
        chosen = select(stores) if name is None else select(stores).where(stores.c.name == name)
        shapes = {row["pk"]: store_shape(row) for row in self._rows(chosen)}
        query = select(items.c.store, items.c.owner, func.count()).group_by(items.c.store, items.c.owner)
        if name is not None:
            query = query.where(_among(items.c.store, list(shapes)))
        rows = self._rows(query.order_by(func.max(items.c.pk).desc()))
        return [Partition(shapes[store], user, size) for store, user, size in rows]

    def users(self, store: Row) -> list[str]:
        """Name the users who have items in an isolated store, the default user first."""
        users = self._column(select(items.c.owner).distinct().where(items.c.store == store["pk"]))
        return sorted(filter(None, users), key=lambda user: (user != DEFAULT_USER, user))

    def search(self, store: Row, users: Sequence[str] | None, search: str, *, descending: bool) -> list[int]:
        """Return the matching items' arrival numbers in listing order. `users=None` searches all users."""
        order = [column.desc() if descending else column for column in (items.c.position, items.c.pk)]
        query = select(items.c.pk).where(items.c.store == store["pk"]).order_by(*order)
        if users is not None:
            query = query.where(_among(items.c.owner, users))
        if not folded(search):
            return self._column(query)
        self._connection.create_function("matches", 2, ItemSearch(search))
        return self._column(query.where(func.matches(items.c.key, items.c.tags)))

    def find(self, store: Row, user: str, keys: Sequence[str]) -> list[int]:
        """Return the arrival numbers of the items that have these keys."""
        return self._column(select(items.c.pk).where(_scope(store, user), _among(items.c.key, keys)))

    def unlisted(self, store: Row, user: str, now: int) -> list[int]:
        """Return the arrival numbers of the newest items that lagging listings do not show yet."""
        query = select(items.c.pk).where(_scope(store, user), items.c.listed_at > now)
        return self._column(query.order_by(items.c.pk.desc()).limit(PAGE_ROWS))

    def items(self, store: Row, arrivals: Sequence[int]) -> list[Item]:
        """Describe the items that have these arrival numbers, in the same order."""
        columns = [column for column in items.c if column.name not in ("value", "expires_at")]
        rows = self._rows(
            select(*columns, _EXPIRES_AT.label("expires_at")).where(_among(items.c.pk, arrivals))
        )
        marked = {
            item.arrival: item
            for user in {row["owner"] for row in rows}
            for item in self._marked([row for row in rows if row["owner"] == user], _scope(store, user))
        }
        return [marked[arrival] for arrival in arrivals]

    def value(self, item: Item) -> str:
        """Return an item's value as the JSON text that was stored."""
        return str(self._column(select(items.c.value).where(items.c.pk == item.arrival))[0])

    def _marked(self, rows: list[Row], scope: ColumnElement[bool]) -> list[Item]:
        """Ties and backfills are judged against all of a user's items, not only those of the page."""
        times = [row["created_at"] for row in rows]
        # All the seconds after the page's last are counted as one.
        second = func.min(items.c.created_at, bindparam("later", max(times) + 1))
        query = select(second, func.count(), func.min(items.c.pk)).where(
            scope, items.c.created_at >= min(times)
        )
        seconds, counts, first_pks = zip(
            *self._rows(query.group_by(second).order_by(second.desc())), strict=True
        )
        tied = dict(zip(seconds, counts, strict=True))
        first_later_pk = dict(zip(seconds[1:], accumulate(first_pks, min), strict=False))
        copied = ("key", "id", "etag", "version", "created_at", "updated_at", "listed_at", "expires_at")
        return [
            Item(
                **{name: row[name] for name in copied},
                user=row["owner"],
                tags=json.loads(row["tags"]) or {},
                arrival=row["pk"],
                tied=tied[time],
                backfilled=first_later_pk.get(time, row["pk"]) < row["pk"],
            )
            for row, time in zip(rows, times, strict=True)
        ]

    def _column(self, query: ClauseElement) -> list[Any]:
        return [row[0] for row in self._rows(query)]

    def _rows(self, query: ClauseElement) -> list[Row]:
        return maintenance.query(self._connection, query)


def _scope(store: Row, user: str) -> ColumnElement[bool]:
    return and_(items.c.store == store["pk"], items.c.owner == (user if store["user_isolation"] else ""))


def _among(column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
    return column.in_([bindparam(None, value) for value in values] or [bindparam(None, -1)])

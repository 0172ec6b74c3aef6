"""What the database holds, a screenful at a time.

Looking changes nothing: these reads bypass the service, so they meet no fault, leave no journal
entry and remove no expired item.
"""

import json
import sqlite3
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Table, and_, bindparam, func, select

from ..service.calls import DEFAULT_USER
from ..storage.database import Row, Statement
from ..storage.schema import items, stores

PAGE_ROWS = 50
SUGGESTED_USERS = 100
SHOWN_VALUE_CHARACTERS = 1_048_576
INDENTED_VALUE_CHARACTERS = 65_536  # indentation can multiply a nested value's size by hundreds


@dataclass(frozen=True)
class Window:
    """One page of a longer list."""

    rows: list[Any]
    page: int
    total: int

    @staticmethod
    def start(page: int, total: int) -> int:
        """A page past the end, as after a reset, is the last page."""
        return max(0, min(page - 1, (total - 1) // PAGE_ROWS)) * PAGE_ROWS


@dataclass(frozen=True)
class Listed:
    row: Row
    tags: dict[str, str]
    sharing_second: int  # how many items were created in its second, itself included
    late: bool  # it arrived after an item with a later creation time


@dataclass(frozen=True)
class Opened:
    row: Row
    tags: dict[str, str]
    value: str
    cut: bool


class Contents:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def stores(self, containing: str, page: int) -> Window:
        """Newest first, each with its number of items."""
        size = select(func.count()).where(items.c.store == stores.c.pk).scalar_subquery()
        matching = _contains(stores.c.name, containing)
        return self._window(stores, [*stores.c, size.label("size")], matching, page, descending=True)

    def store(self, name: str) -> Row | None:
        return self._first(select(stores).where(stores.c.name == name))

    def users(self, store: Row) -> list[str]:
        """Some users with items in an isolated store, the default user first."""
        owners = select(items.c.owner).distinct().where(items.c.store == store["pk"]).subquery()
        query = select(owners).order_by(owners.c.owner != DEFAULT_USER, owners.c.owner)
        return [row["owner"] for row in self._rows(query.limit(SUGGESTED_USERS))]

    def items(self, store: Row, owner: str, containing: str, page: int, *, descending: bool) -> Window:
        """In the order of the store's listings."""
        scope = _scope(store, owner)
        matching = scope & _contains(items.c.key, containing) if containing else scope
        window = self._window(items, _WITHOUT_VALUE, matching, page, descending=descending)
        return Window(self._marked(window.rows, scope) if window.rows else [], window.page, window.total)

    def item(self, store: Row, owner: str, key: str) -> Opened | None:
        start = func.substr(items.c.value, 1, SHOWN_VALUE_CHARACTERS + 1).label("value")
        row = self._first(select(*_WITHOUT_VALUE, start).where(_scope(store, owner), items.c.key == key))
        if row is None:
            return None
        text = row["value"]
        if len(text) <= INDENTED_VALUE_CHARACTERS:
            return Opened(row, _tags(row), json.dumps(json.loads(text), indent=2, ensure_ascii=False), False)
        return Opened(row, _tags(row), text[:SHOWN_VALUE_CHARACTERS], len(text) > SHOWN_VALUE_CHARACTERS)

    def _marked(self, rows: list[Row], scope: ColumnElement[bool]) -> list[Listed]:
        """Ties and late arrivals are judged against the whole store. A pk tells the order of arrival."""
        times = [row["created_at"] for row in rows]
        second = func.min(items.c.created_at, bindparam("later", max(times) + 1))  # all later ones as one
        query = select(second, func.count(), func.min(items.c.pk)).where(
            scope, items.c.created_at >= min(times)
        )
        seconds, counts, first_pks = zip(
            *self._rows(query.group_by(second).order_by(second.desc())), strict=True
        )
        sharing = dict(zip(seconds, counts, strict=True))
        first_later_pk = dict(zip(seconds[1:], accumulate(first_pks, min), strict=False))
        return [
            Listed(row, _tags(row), sharing[time], late=first_later_pk.get(time, row["pk"]) < row["pk"])
            for row, time in zip(rows, times, strict=True)
        ]

    def _window(
        self, table: Table, columns: list[Any], matching: ColumnElement[bool], page: int, *, descending: bool
    ) -> Window:
        [(total,)] = self._rows(select(func.count()).select_from(table).where(matching))
        start = Window.start(page, total)
        order = [column.desc() if descending else column for column in (table.c.position, table.c.pk)]
        query = select(*columns).where(matching).order_by(*order).limit(PAGE_ROWS).offset(start)
        return Window(self._rows(query), start // PAGE_ROWS + 1, total)

    def _first(self, query: ClauseElement) -> Row | None:
        return next(iter(self._rows(query)), None)

    def _rows(self, query: ClauseElement) -> list[Row]:
        statement = Statement(query)
        return self._connection.execute(statement.sql, statement.constants).fetchall()


_WITHOUT_VALUE = [column for column in items.c if column.name != "value"]


def _scope(store: Row, owner: str) -> ColumnElement[bool]:
    return and_(items.c.store == store["pk"], items.c.owner == owner)


def _contains(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    return func.instr(column, text) > 0


def _tags(row: Row) -> dict[str, str]:
    return json.loads(row["tags"]) or {}

"""Reads ordered ranges of stores and items. Each is an index seek, whatever the store's size or the depth."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

from sqlalchemy import ColumnElement, FromClause, Select, Text, bindparam, exists, func, select, tuple_

from .database import Database, Row, Statement
from .records import term
from .schema import items, stores, tagged

RARITY_SAMPLE = 300  # This many matches of each tag are counted, to find the rarest in a filter.


class Listing(Protocol):
    def find(self, cursor: str, *, by_id: bool) -> Row | None:
        """Find the row that a cursor names."""

    def rows(self, start: Row | None, *, descending: bool, limit: int) -> list[Row]:
        """Return the rows past `start`."""


@dataclass(frozen=True)
class StoreListing:
    database: Database

    def find(self, cursor: str, *, by_id: bool) -> Row | None:
        return self.database.row(_find_store("id" if by_id else "name"), cursor=cursor)

    def rows(self, start: Row | None, *, descending: bool, limit: int) -> list[Row]:
        return self.database.rows(_store_range(descending), limit=limit, **_past(start, descending))


@dataclass(frozen=True)
class ItemListing:
    database: Database
    store: Row
    user: str
    now: int
    tags: Mapping[str, str] = field(default_factory=dict)
    hidden_until: int = -1  # `Expiry.hidden_until` gives this.

    def find(self, cursor: str, *, by_id: bool) -> Row | None:
        return self.database.row(_find_item("id" if by_id else "key"), cursor=cursor, **self._scope())

    def rows(self, start: Row | None, *, descending: bool, limit: int) -> list[Row]:
        terms = [term(*tag) for tag in self.tags.items()]
        if len(terms) > 1:
            counts = self.database.rows(_term_counts(len(terms)), **self._scope(), **_numbered(terms))
            terms = [each for _, each in sorted(zip(counts[0], terms, strict=True))]
        return self.database.rows(
            _item_range(len(terms), descending),
            now=self.now,
            limit=limit,
            **self._scope(),
            **_numbered(terms),
            **_past(start, descending),
        )

    def _scope(self) -> dict[str, Any]:
        owner = self.user if self.store["user_isolation"] else ""
        return {"store": self.store["pk"], "owner": owner, "hidden_until": self.hidden_until}


def _numbered(terms: list[int]) -> dict[str, int]:
    return {f"term{number}": each for number, each in enumerate(terms)}


def _past(start: Row | None, descending: bool) -> dict[str, Any]:
    if start is None:
        return {"position": "~" if descending else "", "pk": 0}
    return {"position": start["position"], "pk": start["pk"]}


def _in_scope(table: FromClause) -> ColumnElement[bool]:
    return (table.c.store == bindparam("store")) & (table.c.owner == bindparam("owner"))


def _has_term(table: FromClause, number: int) -> ColumnElement[bool]:
    return _in_scope(table) & (table.c.term == bindparam(f"term{number}"))


def _range(query: Select[Any], table: FromClause, descending: bool) -> Statement:
    place = (table.c.position, table.c.pk)
    # Without a collation SQLite does not seek on a rowid, and walks every row that ties on position.
    start = tuple_(bindparam("position"), bindparam("pk", type_=Text).collate("binary"))
    return Statement(
        query.where(tuple_(*place) < start if descending else tuple_(*place) > start)
        .order_by(*(column.desc() if descending else column for column in place))
        .limit(bindparam("limit"))
    )


_WITHOUT_VALUE = [column for column in items.c if column.name not in ("value", "terms")]
_VISIBLE = select(*_WITHOUT_VALUE).where(items.c.updated_at > bindparam("hidden_until"))


@cache
def _find_store(column: str) -> Statement:
    return Statement(select(stores).where(stores.c[column] == bindparam("cursor")))


@cache
def _find_item(column: str) -> Statement:
    return Statement(_VISIBLE.where(_in_scope(items), items.c[column] == bindparam("cursor")))


@cache
def _store_range(descending: bool) -> Statement:
    return _range(select(stores), stores, descending)


@cache
def _term_counts(term_count: int) -> Statement:
    samples = (
        select(tagged.c.pk).where(_has_term(tagged, n)).limit(RARITY_SAMPLE) for n in range(term_count)
    )
    return Statement(
        select(*(select(func.count()).select_from(s.subquery()).scalar_subquery() for s in samples))
    )


@cache
def _item_range(term_count: int, descending: bool) -> Statement:
    """Walk the first term's index, and test each item for the other terms."""
    query = _VISIBLE.where(items.c.listed_at <= bindparam("now"))
    if term_count == 0:
        return _range(query.where(_in_scope(items)), items, descending)
    query = query.join_from(tagged, items, items.c.pk == tagged.c.pk).where(_has_term(tagged, 0))
    for number in range(1, term_count):
        other = tagged.alias()
        same_item = (other.c.position == tagged.c.position) & (other.c.pk == tagged.c.pk)
        query = query.where(exists().where(_has_term(other, number), same_item))
    return _range(query, tagged, descending)

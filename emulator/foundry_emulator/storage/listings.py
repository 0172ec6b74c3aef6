"""Reads ordered ranges of stores and items. Each is an index seek, whatever the store's size or the depth.

One statement finds the store, the cursor and the range, so they are all of one moment. It returns them as a
single row of JSON.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from sqlalchemy import (
    ColumnElement,
    FromClause,
    Integer,
    Select,
    Table,
    bindparam,
    exists,
    func,
    literal,
    literal_column,
    select,
    tuple_,
)

from .database import Database, Statement, json_object
from .records import OWNER, STORE_PK, term
from .schema import items, stores, tagged

RARITY_SAMPLE = 300  # This many matches of each tag are counted, to find the rarest in a filter.


class ListedItem(msgspec.Struct, tag_field="object", tag="state_store.item", gc=False):
    """An item as a listing shows it. Its tags stay JSON, as they mostly go into the reply unread."""

    id: str
    key: str
    etag: str
    created_at: int
    updated_at: int
    tags: msgspec.Raw

    def parsed_tags(self) -> dict[str, str]:
        """Return its tags."""
        return msgspec.json.decode(self.tags) or {}


class ListedStore(msgspec.Struct):
    """A store's row, without what gives it its place."""

    id: str
    name: str
    user_isolation: int
    item_ttl_seconds: int
    description: str | None
    tags: str
    created_at: int
    updated_at: int


Listed = TypeVar("Listed", ListedItem, ListedStore)

_ITEM_FIELDS = ListedItem.__struct_fields__
_ITEMS = msgspec.json.Decoder(list[ListedItem])
_STORES = msgspec.json.Decoder(list[ListedStore])


class Range(NamedTuple):
    """Says which rows are wanted: those on one side of a cursor's row, read from one end."""

    cursor_field: str  # The column that a cursor is looked up in.
    below_cursor: bool
    descending: bool


@dataclass(frozen=True, slots=True)
class Slice(Generic[Listed]):
    """`cursor_entry` is None if no cursor was given, or if it names nothing."""

    cursor_entry: Listed | None
    entries: list[Listed]


@dataclass(frozen=True, slots=True)
class StoreListing:
    """All stores, in the order of their positions."""

    database: Database
    key_field = "name"

    async def read(self, wanted: Range, cursor: str | None, limit: int) -> Slice[ListedStore] | None:
        """Return up to `limit` stores of the range."""
        return await _read(self.database, _store_range(wanted), _STORES, cursor=cursor, limit=limit)


@dataclass(frozen=True, slots=True)
class ItemListing:
    """A user's items in one store that have all these tags, and that a listing shows by `now`."""

    database: Database
    store: str
    user: str
    now: int
    tags: Mapping[str, str]
    key_field = "key"

    async def read(self, wanted: Range, cursor: str | None, limit: int) -> Slice[ListedItem] | None:
        """Return None if there is no such store. A `limit` of -1 reads the whole range."""
        terms = {f"term{number}": term(*tag) for number, tag in enumerate(self.tags.items())}
        return await _read(
            self.database,
            _item_range(wanted, len(terms)),
            _ITEMS,
            store_name=self.store,
            user=self.user,
            now=self.now,
            cursor=cursor,
            limit=limit,
            terms=str(list(terms.values())),
            **terms,
        )


async def _read(
    database: Database,
    statement: Statement,
    decoder: msgspec.json.Decoder[list[Listed]],
    **parameters: object,
) -> Slice[Listed] | None:
    [(listing_exists, cursor_json, entries_json)] = await database.rows(statement, **parameters)
    if not listing_exists:
        return None
    cursor_entries = decoder.decode(cursor_json)
    return Slice(cursor_entries[0] if cursor_entries else None, decoder.decode(entries_json))


@cache
def _store_range(wanted: Range) -> Statement:
    cursor_row = stores.alias()
    is_cursor = cursor_row.c[wanted.cursor_field] == bindparam("cursor")
    rows = _in_range(select(stores), stores, wanted, select(cursor_row).where(is_cursor))
    return _as_one_row(literal(True), select(cursor_row).where(is_cursor), rows, _store_json)


@cache
def _item_range(wanted: Range, term_count: int) -> Statement:
    """Walk the index of the rarest tag, and test each of its items for the other tags."""
    other = items.alias()
    is_cursor = _in_partition(other) & (other.c[wanted.cursor_field] == bindparam("cursor"))
    cursor_row = select(*other.c[*_ITEM_FIELDS, "position", "pk"]).where(is_cursor)

    walked = tagged if term_count else items
    rows = select(*items.c[_ITEM_FIELDS]).where(_in_partition(walked), items.c.listed_at <= bindparam("now"))
    if term_count:
        rows = rows.join_from(tagged, items, items.c.pk == tagged.c.pk)
    if term_count == 1:
        rows = rows.where(tagged.c.term == bindparam("term0"))
    if term_count > 1:
        rows = rows.where(tagged.c.term == _rarest_term(), *map(_has_term, range(term_count)))
    rows = _in_range(rows, walked, wanted, cursor_row)
    return _as_one_row(STORE_PK.is_not(None), cursor_row, rows, _item_json)


def _in_partition(table: FromClause) -> ColumnElement[bool]:
    return (table.c.store == STORE_PK) & (table.c.owner == OWNER)


def _has_term(number: int) -> ColumnElement[bool]:
    other = tagged.alias()
    same_item = [other.c[name] == tagged.c[name] for name in ("store", "owner", "position", "pk")]
    wanted = bindparam(f"term{number}", type_=Integer)
    is_walked = wanted.is_(tagged.c.term)  # That one needs no lookup.
    return is_walked | exists().where(other.c.term == wanted, *same_item)


def _rarest_term() -> ColumnElement[int]:
    candidates, other = func.json_each(bindparam("terms")).table_valued("value"), tagged.alias()
    matches = select(other.c.pk).where(_in_partition(other), other.c.term == candidates.c.value)
    sample = matches.correlate(candidates).limit(RARITY_SAMPLE).subquery()
    match_count = select(func.count()).select_from(sample).scalar_subquery()
    # Beside `min`, SQLite gives the other columns of the row that has the least value.
    rarest = select(candidates.c.value, func.min(match_count)).subquery()
    return select(rarest.c.value).scalar_subquery()


def _in_range(rows: Select[Any], walked: Table, wanted: Range, cursor_row: Select[Any]) -> Select[Any]:
    def of_cursor(name: str, default: object) -> ColumnElement[Any]:
        found = cursor_row.with_only_columns(cursor_row.selected_columns[name]).scalar_subquery()
        return func.coalesce(found, default)

    place = walked.c["position", "pk"]
    edge = "~" if wanted.below_cursor else ""  # Every position lies between these two.
    # Without a collation SQLite does not seek on a rowid, and walks every row that ties on position.
    start = tuple_(of_cursor("position", edge), of_cursor("pk", "0").op("COLLATE")(literal_column("binary")))
    is_in_range = tuple_(*place) < start if wanted.below_cursor else tuple_(*place) > start
    order = [column.desc() if wanted.descending else column for column in place]
    return rows.where(is_in_range).order_by(*order).limit(bindparam("limit"))


def _as_one_row(
    listing_exists: ColumnElement[bool],
    cursor_row: Select[Any],
    rows: Select[Any],
    as_json: Callable[[FromClause], ColumnElement[str]],
) -> Statement:
    def as_array(selected: Select[Any]) -> ColumnElement[str]:
        return select(func.json_group_array(as_json(selected.subquery()))).scalar_subquery()

    return Statement(select(listing_exists, as_array(cursor_row), as_array(rows)))


def _item_json(row: FromClause) -> ColumnElement[str]:
    fields: dict[str, ColumnElement[Any]] = {name: row.c[name] for name in _ITEM_FIELDS}
    fields["tags"] = func.json(row.c.tags)
    return json_object(fields)


def _store_json(row: FromClause) -> ColumnElement[str]:
    return json_object({name: row.c[name] for name in ListedStore.__struct_fields__})

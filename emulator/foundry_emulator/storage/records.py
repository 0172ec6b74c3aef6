"""Reads and writes single stores and items, each in one statement.

A store's expired items are deleted before a request looks at it, so no other statement tests for expiry.
"""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Integer,
    LargeBinary,
    bindparam,
    case,
    cast,
    delete,
    exists,
    func,
    literal,
    or_,
    select,
    update,
)
from sqlalchemy.dialects.sqlite import insert

from ..profile import Profile
from ..seed import digest
from .database import Database, Row, Statement, json_object
from .files import GarbledValueError
from .places import Places, position_in
from .schema import items, stores

Fields = dict[str, Any]

SHRINK_AFTER_BYTES = 500_000  # Looking at the file after every deleted item would slow pruning down.


@dataclass(frozen=True, slots=True)
class Address:
    """A caller names an item by these three. `user` counts only in a store with user isolation."""

    store: str
    user: str
    key: str

    def parameters(self) -> dict[str, Any]:
        """Return the address under the names that the statements use."""
        return {"store_name": self.store, "user": self.user, "item_key": self.key}


@dataclass(frozen=True, slots=True)
class Content:
    """What a write stores. Listings omit a new item until `listed_at`."""

    value_json: str
    tags: Mapping[str, str]
    created_at: int
    updated_at: int
    listed_at: int = 0


class KeyTakenError(Exception):
    """An item could not be created, because one has its key."""


@lru_cache(1024)
def term(name: str, value: str) -> int:
    """Hash a tag for the index, which keeps the index small and lets any text be a value."""
    return int(digest(name, value)[:16], 16) - 2**63


def _fields(row: Row | None) -> Fields | None:
    return msgspec.json.decode(row[0], type=dict) if row else None


def is_json(data: bytes) -> bool:
    """Tell whether a stored value is still JSON. SQLite's own test lets broken UTF-8 through."""
    try:
        msgspec.json.decode(data.decode(), type=msgspec.Raw)
    except (UnicodeError, msgspec.DecodeError):
        return False
    return True


def _parameters(*names: str) -> dict[str, Any]:
    return {name: bindparam(name) for name in names}


def _if_set(flag: str, then: ColumnElement[Any], otherwise: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((bindparam(flag, type_=Integer) == 1, then), else_=otherwise)


_is_named_store = stores.c.name == bindparam("store_name")
_owner_in_store = case((stores.c.user_isolation == literal(1), bindparam("user")), else_="")

# A statement looks its store up by itself, which saves a second one.
STORE_PK = select(stores.c.pk).where(_is_named_store).correlate(None).scalar_subquery()
OWNER = select(_owner_in_store).where(_is_named_store).correlate(None).scalar_subquery()

_is_addressed = (
    (items.c.store == STORE_PK) & (items.c.owner == OWNER) & (items.c.key == bindparam("item_key"))
)
_etag_matches = or_(bindparam("if_match") == "*", items.c.etag == bindparam("if_match"))
_reference = items.c["id", "key", "etag", "version", "created_at", "updated_at"]
_written = json_object({column.name: column for column in _reference})

_new_item = {
    "store": stores.c.pk,
    "owner": _owner_in_store,
    "key": bindparam("item_key"),
    "version": literal(1),
    "position": position_in(items),
    **_parameters("id", "created_at", "updated_at", "listed_at", "terms", "tags", "value"),
}
_replacement = {
    "version": items.c.version + 1,
    "position": _if_set("moves", position_in(items), items.c.position),
    "created_at": _if_set("moves", bindparam("created_at"), items.c.created_at),
    **_parameters("updated_at", "terms", "tags", "value"),
}
_insert_item = insert(items).from_select(list(_new_item), select(*_new_item.values()).where(_is_named_store))
_upsert_item = _insert_item.on_conflict_do_update(["store", "owner", "key"], set_=_replacement)

CREATE_ITEM = Statement(_insert_item.returning(_written))
PUT_ITEM = Statement(_upsert_item.returning(_written))
REPLACE_ITEM = Statement(
    update(items).where(_is_addressed, _etag_matches).values(_replacement).returning(_written)
)
VALUE_BYTES = cast(items.c.value, LargeBinary).label("value")
GET_ITEM = Statement(select(*_reference, items.c.tags, VALUE_BYTES).where(_is_addressed))
_size = func.length(items.c.value) + func.length(items.c.tags)
DELETE_ITEM = Statement(
    delete(items).where(_is_addressed, _etag_matches).returning(items.c.id, _size.label("size"))
)

_ttl = stores.c.item_ttl_seconds
_last_expired_write = select(bindparam("now") - _ttl).where(_is_named_store, _ttl > 0).scalar_subquery()
DELETE_EXPIRED = Statement(
    delete(items)
    .where(items.c.store == STORE_PK, items.c.updated_at <= _last_expired_write)
    .returning(items.c.pk)
)

_new_store = {
    "position": position_in(stores),
    **_parameters("name", "id", "user_isolation", "item_ttl_seconds", "description", "tags"),
    **_parameters("created_at", "updated_at"),
}
_store_changes = {
    "updated_at": bindparam("updated_at"),
    "description": _if_set("sets_description", bindparam("description"), stores.c.description),
    "tags": _if_set("sets_tags", bindparam("tags"), stores.c.tags),
}

CREATE_STORE = Statement(insert(stores).values(_new_store).on_conflict_do_nothing().returning(stores))
GET_STORE = Statement(select(stores).where(_is_named_store))
UPDATE_STORE = Statement(update(stores).where(_is_named_store).values(_store_changes).returning(stores))
DELETE_STORE = Statement(delete(stores).where(_is_named_store).returning(stores.c.id))
DELETE_EMPTY_STORE = Statement(
    delete(stores).where(
        _is_named_store,
        stores.c.user_isolation == bindparam("isolated"),
        _ttl != bindparam("seconds"),
        ~exists().where(items.c.store == stores.c.pk),
    )
)


class Records:
    """A write returns what it touched, or None when it changed nothing."""

    def __init__(self, database: Database, profile: Profile, seed: int) -> None:
        self.places = Places(profile, seed)
        self._database = database
        self._profile = profile
        self._deleted_bytes = 0

    async def expire(self, store: str, now: int) -> None:
        """Delete one store's expired items. A caller whose clock is wrong can then harm no other store."""
        if await self._database.rows(DELETE_EXPIRED, store_name=store, now=now):
            await self._database.shrink()

    async def make_way(self, name: str, *, user_isolation: bool, item_ttl_seconds: int) -> None:
        """Delete a store that has another TTL than this, if no user has an item in it."""
        await self._database.rows(
            DELETE_EMPTY_STORE, store_name=name, isolated=user_isolation, seconds=item_ttl_seconds
        )

    async def create_store(
        self,
        name: str,
        *,
        user_isolation: bool,
        item_ttl_seconds: int,
        description: str | None,
        tags: Mapping[str, str],
        created_at: int,
        updated_at: int,
    ) -> Row | None:
        """Return None if the name is taken."""
        return await self._database.row(
            CREATE_STORE,
            name=name,
            user_isolation=user_isolation,
            item_ttl_seconds=item_ttl_seconds,
            description=description,
            tags=json.dumps(tags),
            updated_at=updated_at,
            **self.places.of_store(name, created_at),
        )

    async def get_store(self, name: str) -> Row | None:
        """Return the store's row, if it exists."""
        return await self._database.row(GET_STORE, store_name=name)

    async def update_store(self, name: str, changes: Mapping[str, Any], now: int) -> Row | None:
        """Change only the fields that are in `changes`, so that None can clear one."""
        return await self._database.row(
            UPDATE_STORE,
            store_name=name,
            updated_at=now,
            sets_description="description" in changes,
            description=changes.get("description"),
            sets_tags="tags" in changes,
            tags=json.dumps(changes.get("tags") or {}),
        )

    async def delete_store(self, name: str) -> Row | None:
        """Delete a store with its items, and give their space back to the disk."""
        removed = await self._database.row(DELETE_STORE, store_name=name)
        await self._database.shrink()
        return removed

    async def create_item(self, address: Address, content: Content) -> Fields | None:
        """Return None if there is no such store, and raise `KeyTakenError` if there is such an item.

        The one statement tells these apart. A second might find a store that was created in between.
        """
        try:
            return _fields(await self._database.write(CREATE_ITEM, **self._item_parameters(address, content)))
        except sqlite3.IntegrityError:
            raise KeyTakenError from None

    async def put_item(
        self, address: Address, content: Content, if_match: str | None = None
    ) -> Fields | None:
        """Return None if there is no such store, or if no item matches `if_match`."""
        statement = PUT_ITEM if if_match is None else REPLACE_ITEM
        parameters = self._item_parameters(address, content)
        return _fields(await self._database.write(statement, if_match=if_match, **parameters))

    async def get_item(self, address: Address) -> Row | None:
        """Return the item's row with its value, if it exists."""
        item = await self._database.row(GET_ITEM, **address.parameters())
        if item and not is_json(item["value"]):
            raise GarbledValueError("an item's value is not JSON")
        return item

    async def delete_item(self, address: Address, if_match: str = "*") -> Row | None:
        """Return None if no item matches `if_match`."""
        removed = await self._database.write(DELETE_ITEM, if_match=if_match, **address.parameters())
        self._deleted_bytes += removed["size"] if removed else 0
        if self._deleted_bytes > SHRINK_AFTER_BYTES:
            self._deleted_bytes = 0
            await self._database.shrink()
        return removed

    def _item_parameters(self, address: Address, content: Content) -> dict[str, Any]:
        terms = [term(name, value) for name, value in content.tags.items()]
        return {
            **address.parameters(),
            **self.places.of_item(address.store, address.user, address.key, content.created_at),
            "moves": self._profile.replace_moves,
            "updated_at": content.updated_at,
            "listed_at": content.listed_at,
            "terms": str(terms),
            "tags": json.dumps(content.tags or None),
            "value": content.value_json,
        }

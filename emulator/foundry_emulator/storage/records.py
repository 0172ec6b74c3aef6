"""Reads and writes single stores and items.

An expired item is deleted before anything looks at the table, so no other statement tests for expiry.
expiry.py describes the one exception.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Integer, bindparam, case, delete, literal, or_, select, update
from sqlalchemy.dialects.sqlite import insert

from ..profile import Profile
from ..seed import digest
from .database import Database, Row, Statement
from .places import Places, position_in
from .schema import items, stores


@dataclass(frozen=True, slots=True)
class Address:
    """A caller names an item by these three. `user` counts only in a store with user isolation."""

    store: str
    user: str
    key: str

    def parameters(self) -> dict[str, Any]:
        return {"store_name": self.store, "user": self.user, "item_key": self.key}


@dataclass(frozen=True, slots=True)
class Content:
    value_json: str
    tags: Mapping[str, str]
    created_at: int
    updated_at: int
    listed_at: int = 0
    ttl_start: int | None = None  # The default is `updated_at`.


@lru_cache(1024)
def term(name: str, value: str) -> int:
    """Hash a tag for the index, which keeps the index small and lets any text be a value."""
    return int(digest(name, value)[:16], 16) - 2**63


def _given(*names: str) -> dict[str, Any]:
    return {name: bindparam(name) for name in names}


_named = stores.c.name == bindparam("store_name")
_owner = case((stores.c.user_isolation == literal(1), bindparam("user")), else_="")
_expiry = case((stores.c.item_ttl_seconds > 0, bindparam("ttl_start") + stores.c.item_ttl_seconds))
_addressed = (
    (items.c.store == select(stores.c.pk).where(_named).scalar_subquery())
    & (items.c.owner == select(_owner).where(_named).scalar_subquery())
    & (items.c.key == bindparam("item_key"))
)
_etag_matches = or_(bindparam("if_match") == "*", items.c.etag == bindparam("if_match"))
_reference = [items.c[name] for name in ("id", "key", "etag", "version", "created_at", "updated_at")]


def _when_moved(column: str, new: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((bindparam("moves", type_=Integer) == 1, new), else_=items.c[column])


_new_item = {
    "store": stores.c.pk,
    "owner": _owner,
    "key": bindparam("item_key"),
    "version": literal(1),
    "expires_at": _expiry,
    "position": position_in(items),
    **_given("id", "created_at", "updated_at", "listed_at", "terms", "tags", "value"),
}
_replacement = {
    "version": items.c.version + 1,
    "expires_at": select(_expiry).where(_named).scalar_subquery(),
    "position": _when_moved("position", position_in(items)),
    "created_at": _when_moved("created_at", bindparam("created_at")),
    **_given("updated_at", "terms", "tags", "value"),
}
_insert_item = insert(items).from_select(list(_new_item), select(*_new_item.values()).where(_named))
_new_store = _given(*(column.name for column in stores.c if column.name != "pk"))
_new_store["position"] = position_in(stores)

CREATE_ITEM = Statement(_insert_item.on_conflict_do_nothing().returning(*_reference))
PUT_ITEM = Statement(
    _insert_item.on_conflict_do_update(["store", "owner", "key"], set_=_replacement).returning(*_reference)
)
REPLACE_ITEM = Statement(
    update(items).where(_addressed, _etag_matches).values(_replacement).returning(*_reference)
)
GET_ITEM = Statement(select(items).where(_addressed))
DELETE_ITEM = Statement(delete(items).where(_addressed, _etag_matches).returning(items.c.id))
DELETE_EXPIRED = Statement(delete(items).where(items.c.expires_at <= bindparam("now")))

CREATE_STORE = Statement(insert(stores).values(_new_store).on_conflict_do_nothing().returning(stores))
GET_STORE = Statement(select(stores).where(_named))
DELETE_STORE = Statement(delete(stores).where(_named).returning(stores.c.id))
UPDATE_STORE = Statement(
    update(stores)
    .where(_named)
    .values(
        updated_at=bindparam("updated_at"),
        **{
            name: case((bindparam(f"keep_{name}", type_=Integer) == 1, stores.c[name]), else_=bindparam(name))
            for name in ("description", "tags")
        },
    )
    .returning(stores)
)


class Records:
    """A write returns the row it touched, or None when it changed nothing."""

    def __init__(self, database: Database, profile: Profile, seed: int) -> None:
        self._database = database
        self._profile = profile
        self.places = Places(profile, seed)
        self._last_sweep: tuple[int, int] | None = None

    def expire(self, now: int) -> None:
        now = self._database.expiry.removal_time(now)
        sweep = (self._database.generation, now)
        if sweep != self._last_sweep:
            self._database.rows(DELETE_EXPIRED, now=now)
            self._last_sweep = sweep

    def create_store(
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
        return self._database.row(
            CREATE_STORE,
            name=name,
            user_isolation=user_isolation,
            item_ttl_seconds=item_ttl_seconds,
            description=description,
            tags=json.dumps(tags),
            updated_at=updated_at,
            **self.places.of_store(name, created_at),
        )

    def get_store(self, name: str) -> Row | None:
        return self._database.row(GET_STORE, store_name=name)

    def update_store(self, name: str, changes: Mapping[str, Any], now: int) -> Row | None:
        return self._database.row(
            UPDATE_STORE,
            store_name=name,
            updated_at=now,
            keep_description="description" not in changes,
            description=changes.get("description"),
            keep_tags="tags" not in changes,
            tags=json.dumps(changes.get("tags") or {}),
        )

    def delete_store(self, name: str) -> Row | None:
        return self._database.row(DELETE_STORE, store_name=name)

    def create_item(self, address: Address, content: Content) -> Row | None:
        return self._database.row(CREATE_ITEM, **self._item(address, content))

    def put_item(self, address: Address, content: Content, if_match: str | None = None) -> Row | None:
        statement = PUT_ITEM if if_match is None else REPLACE_ITEM
        return self._database.row(statement, if_match=if_match, **self._item(address, content))

    def get_item(self, address: Address) -> Row | None:
        return self._database.row(GET_ITEM, **address.parameters())

    def delete_item(self, address: Address, if_match: str = "*") -> Row | None:
        return self._database.row(DELETE_ITEM, if_match=if_match, **address.parameters())

    def _item(self, address: Address, content: Content) -> dict[str, Any]:
        return {
            **address.parameters(),
            **self.places.of_item(address.store, address.user, address.key, content.created_at),
            "moves": self._profile.replace_moves,
            "updated_at": content.updated_at,
            "ttl_start": content.ttl_start or content.updated_at,
            "listed_at": content.listed_at,
            "terms": str([term(*tag) for tag in content.tags.items()]),
            "tags": json.dumps(content.tags or None),
            "value": content.value_json,
        }

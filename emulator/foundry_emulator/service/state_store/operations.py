"""Runs the contract's ten operations.

Each write is tried first, as one statement; only a write that changed nothing looks for the reason.
An over-long name is refused only when nothing has it, so that imported data stays readable.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ...profile import Profile
from ...storage.database import Database, Row
from ...storage.listings import ItemListing, StoreListing
from ...storage.records import Content, Records
from ..calls import Call
from ..wire import Refusal, Response, reply
from . import shapes
from .calls import StoreCall
from .limits import check_key, check_name
from .paging import applied_filter, listed_key, page


class StateStore:
    """Each operation is the method of its name, and gives a reply or raises a `Refusal`."""

    def __init__(self, database: Database, profile: Profile, seed: int) -> None:
        self.records = Records(database, profile, seed)
        self._database = database
        self._profile = profile
        self._seed = seed

    def stored_tags(self, call: Call) -> Mapping[str, str]:
        item = self.records.get_item(call.address)
        return (item and json.loads(item["tags"])) or {}

    def create_store(self, call: StoreCall, now: int) -> Response:
        store = self.records.create_store(call.store, **call.store_fields, created_at=now, updated_at=now)
        if store is None:
            raise Refusal(409, "A store with this name already exists.")
        return reply(201, shapes.store_shape(store))

    def list_stores(self, call: StoreCall, now: int) -> Response:
        listing = StoreListing(self._database)
        return reply(200, page(call, listing, shapes.store_shape, self._profile, self._seed))

    def get_store(self, call: StoreCall, now: int) -> Response:
        return reply(200, shapes.store_shape(self._existing_store(call)))

    def update_store(self, call: StoreCall, now: int) -> Response:
        store = self.records.update_store(call.store, call.store_fields, now)
        return reply(200, shapes.store_shape(store or self._existing_store(call)))

    def delete_store(self, call: StoreCall, now: int) -> Response:
        removed = self.records.delete_store(call.store)
        if removed is None:
            check_name(call.store, self._profile)
        return reply(200, shapes.tombstone_shape("state_store", removed, name=call.store))

    def create_item(self, call: StoreCall, now: int) -> Response:
        self._make_way(call, now)
        item = self.records.create_item(call.address, self._content(call, now))
        if item is None:
            self._existing_store(call)
            raise Refusal(409, "An item with this key already exists.")
        return _written(item)

    def put_item(self, call: StoreCall, now: int) -> Response:
        if call.if_match is None:
            self._make_way(call, now)
        elif self._is_hidden(call, now):
            raise _no_match(None)
        item = self.records.put_item(call.address, self._content(call, now), call.if_match)
        if item is not None:
            return _written(item)
        if call.if_match is None:
            raise self._no_store(call)
        self._existing_store(call)
        raise _no_match(self.records.get_item(call.address))

    def get_item(self, call: StoreCall, now: int) -> Response:
        is_hidden = self._is_hidden(call, now)
        if call.vanishes and not is_hidden:
            self.records.delete_item(call.address)
        item = None if is_hidden else self.records.get_item(call.address)
        if item is None:
            check_name(call.store, self._profile)
            check_key(call.key, self._profile)
            raise Refusal(404, "No such item.")
        return reply(200, shapes.item_text(item), {"ETag": item["etag"]})

    def delete_item(self, call: StoreCall, now: int) -> Response:
        is_hidden, if_match = self._is_hidden(call, now), "*" if call.if_match is None else call.if_match
        removed = None if is_hidden else self.records.delete_item(call.address, if_match)
        if removed is None:
            self._existing_store(call)
            check_key(call.key, self._profile)
            if call.if_match is not None:
                raise _no_match(None if is_hidden else self.records.get_item(call.address))
        return reply(200, shapes.tombstone_shape("state_store.item", removed, key=call.key))

    def list_keys(self, call: StoreCall, now: int) -> Response:
        tags = applied_filter(call, self._profile, self._seed)
        store = self.records.get_store(call.store)
        if store is None:
            raise self._no_store(call, self._profile.absent_store_listing)
        listing = ItemListing(
            self._database, store, call.user, now, tags, self._hidden_until(call, store, now)
        )
        if call.vanishes and (item := listing.find(call.cursor or "", by_id=self._profile.cursor == "id")):
            self.records.delete_item(replace(call.address, key=item["key"]))
        shape = partial(listed_key, profile=self._profile, seed=self._seed)
        return reply(200, page(call, listing, shape, self._profile, self._seed))

    def _content(self, call: StoreCall, now: int) -> Content:
        lag_seconds = math.ceil(max(call.lag_seconds, self._profile.listing_lag_seconds))
        return Content(
            call.value_json,
            call.tags,
            created_at=now if call.created_at is None else call.created_at,
            updated_at=now,
            listed_at=now + lag_seconds if lag_seconds else 0,
            ttl_start=self._database.expiry.start(now),
        )

    def _hidden_until(self, call: StoreCall, store: Row, now: int) -> int:
        return -1 if call.sees_expired else self._database.expiry.hidden_until(now, store["item_ttl_seconds"])

    def _is_hidden(self, call: StoreCall, now: int) -> bool:
        """Tell whether the item is still in the file, though it has expired for this emulator's clients."""
        if not self._database.expiry.hides(now):
            return False
        store, item = self.records.get_store(call.store), self.records.get_item(call.address)
        return bool(store and item and item["updated_at"] <= self._hidden_until(call, store, now))

    def _make_way(self, call: StoreCall, now: int) -> None:
        """The key of a hidden item is free to a client, so a write to it makes a new item."""
        if self._is_hidden(call, now):
            self.records.delete_item(call.address)

    def _existing_store(self, call: StoreCall) -> Row:
        store = self.records.get_store(call.store)
        if store is None:
            raise self._no_store(call)
        return store

    def _no_store(self, call: StoreCall, status: int = 404) -> Refusal:
        check_name(call.store, self._profile)
        return Refusal(status, "No such store.")


def _no_match(item: Row | None) -> Refusal:
    return Refusal(412, "If-Match does not match.", headers={"ETag": item["etag"]} if item else None)


def _written(item: Row) -> Response:
    return reply(201 if item["version"] == 1 else 200, shapes.reference_shape(item), {"ETag": item["etag"]})

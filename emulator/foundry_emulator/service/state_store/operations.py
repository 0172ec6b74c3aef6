"""Runs the contract's ten operations.

Each write is tried first, as one statement; only a write that changed nothing looks for the reason.
An over-long name is refused only when nothing has it, so that imported data stays readable.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from msgspec.structs import asdict

from ...profile import Profile
from ...storage.database import Database, Row
from ...storage.listings import ItemListing, Range, StoreListing
from ...storage.records import Content, KeyTakenError, Records
from ..calls import Call
from ..wire import Json, Refusal, Response, page_shape, reply
from . import shapes
from .calls import StoreCall
from .limits import check_key, check_name
from .paging import Pager


class StateStore:
    """Each operation is the method of its name, and gives a reply or raises a `Refusal`."""

    def __init__(self, database: Database, profile: Profile, seed: int) -> None:
        self.records = Records(database, profile, seed)
        self._database = database
        self._profile = profile
        self._pager = Pager(profile, seed)

    async def stored_tags(self, call: Call) -> Mapping[str, str]:
        """Return the tags of the item that a call names, for a fault rule to match."""
        item = await self.records.get_item(call.address)
        if item is None:
            return {}
        return json.loads(item["tags"]) or {}

    async def create_store(self, call: StoreCall, now: int) -> Response:
        """Create a store. A name that is taken gets a 409."""
        fields = call.store_fields
        # A saver asks for this, so that a deleted thread's TTL does not pass to the next under its id.
        if self._database.file.is_embedded and call.tags.get("replaces") == "empty":
            await self.records.make_way(
                call.store,
                user_isolation=fields["user_isolation"],
                item_ttl_seconds=fields["item_ttl_seconds"],
            )
        store = await self.records.create_store(call.store, **fields, created_at=now, updated_at=now)
        if store is None:
            raise Refusal(409, "A store with this name already exists.")
        return reply(201, shapes.store_shape(store))

    async def list_stores(self, call: StoreCall, now: int) -> Response:
        """Return a page of all stores, which belong to no user."""
        page = await self._pager.page(call, StoreListing(self._database))
        assert page
        stores = [shapes.store_shape(asdict(entry)) for entry in page.entries]
        return reply(200, page_shape(stores, page.cursors, has_more=page.has_more))

    async def get_store(self, call: StoreCall, now: int) -> Response:
        """Return a store's settings."""
        return reply(200, shapes.store_shape(await self._existing_store(call)))

    async def update_store(self, call: StoreCall, now: int) -> Response:
        """Change a store's description or tags."""
        store = await self.records.update_store(call.store, call.store_fields, now)
        if store is None:
            raise self._no_store(call)
        return reply(200, shapes.store_shape(store))

    async def delete_store(self, call: StoreCall, now: int) -> Response:
        """Delete a store with every user's items. Deleting an absent one succeeds."""
        removed = await self.records.delete_store(call.store)
        if removed is None:
            check_name(call.store, self._profile)
        return reply(200, shapes.tombstone_shape("state_store", removed, name=call.store))

    async def create_item(self, call: StoreCall, now: int) -> Response:
        """Store a new item. A key that is taken gets a 409."""
        try:
            item = await self.records.create_item(call.address, self._content(call, now))
        except KeyTakenError:
            raise Refusal(409, "An item with this key already exists.") from None
        if item is None:
            raise self._no_store(call)
        return _written(item)

    async def put_item(self, call: StoreCall, now: int) -> Response:
        """Create or replace an item. An If-Match that fails gets a 412, with the current ETag."""
        item = await self.records.put_item(call.address, self._content(call, now), call.if_match)
        if item is not None:
            return _written(item)
        if call.if_match is None:
            raise self._no_store(call)
        await self._existing_store(call)
        raise await self._no_match(call)

    async def get_item(self, call: StoreCall, now: int) -> Response:
        """Return an item with its value. An absent store and an absent item get the same 404."""
        if call.vanishes:
            await self.records.delete_item(call.address)
        item = await self.records.get_item(call.address)
        if item is None:
            check_name(call.store, self._profile)
            check_key(call.key, self._profile)
            raise Refusal(404, "No such item.")
        return reply(200, shapes.item_shape(item), {"ETag": item["etag"]})

    async def delete_item(self, call: StoreCall, now: int) -> Response:
        """Delete an item. Deleting an absent one succeeds, unless there is an If-Match."""
        if_match = "*" if call.if_match is None else call.if_match
        removed = await self.records.delete_item(call.address, if_match)
        if removed is None:
            await self._existing_store(call)
            check_key(call.key, self._profile)
            if call.if_match is not None:
                raise await self._no_match(call)
        return reply(200, shapes.tombstone_shape("state_store.item", removed, key=call.key))

    async def list_keys(self, call: StoreCall, now: int) -> Response:
        """Return a page of the caller's items, without their values."""
        listing = ItemListing(self._database, call.store, call.user, now, self._pager.applied_filter(call))
        if call.vanishes:
            await self._delete_cursors_item(call, listing)
        page = await self._pager.page(call, listing)
        if page is None:
            raise self._no_store(call, self._profile.absent_store_listing)
        self._pager.hide_tags(page.entries)
        return reply(200, page_shape(page.entries, page.cursors, has_more=page.has_more))

    async def _delete_cursors_item(self, call: StoreCall, listing: ItemListing) -> None:
        anywhere = Range(self._pager.cursor_field(listing), below_cursor=True, descending=True)
        found = await listing.read(anywhere, call.cursor, limit=0)
        if found and found.cursor_entry:
            await self.records.delete_item(replace(call.address, key=found.cursor_entry.key))

    def _content(self, call: StoreCall, now: int) -> Content:
        lag_seconds = math.ceil(max(call.lag_seconds, self._profile.listing_lag_seconds))
        return Content(
            call.value_json,
            call.tags,
            created_at=now if call.created_at is None else call.created_at,
            updated_at=now,
            listed_at=now + lag_seconds if lag_seconds else 0,
        )

    async def _existing_store(self, call: StoreCall) -> Row:
        store = await self.records.get_store(call.store)
        if store is None:
            raise self._no_store(call)
        return store

    def _no_store(self, call: StoreCall, status: int = 404) -> Refusal:
        check_name(call.store, self._profile)
        return Refusal(status, "No such store.")

    async def _no_match(self, call: StoreCall) -> Refusal:
        item = await self.records.get_item(call.address)
        headers = {"ETag": item["etag"]} if item else None
        return Refusal(412, "If-Match does not match.", headers=headers)


def _written(item: Json) -> Response:
    status = 201 if item["version"] == 1 else 200
    return reply(status, shapes.reference_shape(item), {"ETag": item["etag"]})

"""Runs the seven operations that a host calls. Another user's response is answered as an absent one is."""

import json

from ...profile import Profile, at_front_door
from ...storage.database import Database, Row
from ...storage.responses import ResponseRecords, item_ids
from ..calls import Paging
from ..wire import Refusal, Response, bad_request, reply
from . import shapes
from .calls import History, ResponseCall
from .ids import is_well_formed


class ResponsesStorage:
    """Each operation is the method of its name, and gives a reply or raises a `Refusal`."""

    def __init__(self, database: Database, profile: Profile) -> None:
        self.records = ResponseRecords(database, profile.response_ttl_seconds)
        self._profile = profile
        self._front_door_profile = at_front_door(profile)

    async def create_response(self, call: ResponseCall, now: int) -> Response:
        """Store a response with its items. An id that is taken gets a 409."""
        assert call.turn
        if not await self.records.create(call.user, call.key, call.turn, now):
            raise Refusal(409, "A response with this id already exists.")
        # The service is reported to fail after it has made the response, so that a retry gets a 409.
        self._check_output_ids(call)
        return reply(201, call.turn.response_json)

    async def get_response(self, call: ResponseCall, now: int) -> Response:
        """Return a response as the host last stored it."""
        if call.vanishes:
            await self.records.delete(call.user, call.key)
        response = await self._existing(call.user, call.key)
        return reply(200, response["response"])

    async def update_response(self, call: ResponseCall, now: int) -> Response:
        """Replace a response and its outputs."""
        assert call.turn
        self._check_output_ids(call)
        if not await self.records.update(call.user, call.key, call.turn, now):
            raise _no_response(call.key)
        return reply(200, call.turn.response_json)

    async def delete_response(self, call: ResponseCall, now: int) -> Response:
        """Delete a response. Its items stay, since later responses have them in their history."""
        if not await self.records.delete(call.user, call.key):
            raise _no_response(call.key)
        return reply(200, shapes.tombstone_shape(call.key))

    async def list_input_items(self, call: ResponseCall, now: int) -> Response:
        """Return a page of a response's history and inputs."""
        ids = item_ids([await self._existing(call.user, call.key)], outputs=False)
        return await self.page_of_items(call.user, ids, call.paging or Paging())

    async def get_response_items(self, call: ResponseCall, now: int) -> Response:
        """Return the items in the order asked for, with null for each that the user lacks."""
        return reply(200, shapes.items_text(await self.records.items(call.user, call.item_ids)))

    async def get_history(self, call: ResponseCall, now: int) -> Response:
        """Return the ids of the items that come before a new turn, oldest first."""
        asked = call.history or History()
        profile = self._profile_of(call)
        for param in ("previous_response_id", "conversation_id"):
            given = getattr(asked, param)
            if given and profile.malformed_id == "refused" and not is_well_formed(given):
                raise bad_request(param, f"{given!r} is a malformed identifier")
        ids = []
        if asked.previous_response_id:
            ids += item_ids([await self._existing(call.user, asked.previous_response_id)], outputs=True)
        if asked.conversation_id:
            of_conversation = await self.records.conversation_item_ids(call.user, asked.conversation_id)
            if of_conversation is None and profile.unseen_conversation == "error":
                raise no_conversation(asked.conversation_id)
            ids = list(dict.fromkeys(ids + (of_conversation or [])))
        if asked.limit != -1:
            first_kept = max(0, len(ids) - asked.limit)
            ids = ids[first_kept:]
        return reply(200, json.dumps(ids))

    async def page_of_items(self, user: str, ids: list[str], paging: Paging) -> Response:
        """Answer with one page of the items that `ids` names, oldest first."""
        ids = self._between_cursors(ids if paging.order == "asc" else ids[::-1], paging)
        page = ids[: paging.limit]
        items = await self.records.items(user, page)
        return reply(200, shapes.item_page_shape(page, items, has_more=len(ids) > len(page)))

    def _profile_of(self, call: ResponseCall) -> Profile:
        return self._front_door_profile if call.through_front_door else self._profile

    def _check_output_ids(self, call: ResponseCall) -> None:
        assert call.turn
        if call.turn.has_output_without_id and self._profile_of(call).null_item_id == "refused":
            raise Refusal(500, "An output item has no id. Give each item of the response's output an id.")

    async def _existing(self, user: str, response_id: str) -> Row:
        response = await self.records.get(user, response_id)
        if response is None:
            raise _no_response(response_id)
        return response

    def _between_cursors(self, ids: list[str], paging: Paging) -> list[str]:
        for param, cursor in (("after", paging.after), ("before", paging.before)):
            if cursor and cursor not in ids and self._profile.unknown_item_cursor == "error":
                raise bad_request(param, "names no item of this listing")
        start = ids.index(paging.after) + 1 if paging.after in ids else 0
        end = ids.index(paging.before) if paging.before in ids else len(ids)
        return ids[start:end]


def no_conversation(conversation_id: str) -> Refusal:
    """Return the 404 for a conversation that is absent, or another user's."""
    return Refusal(404, f"No conversation has the id {conversation_id!r}.")


def _no_response(response_id: str) -> Refusal:
    # The host shows this message to its caller.
    return Refusal(404, f"No response has the id {response_id!r}.")

"""The seven operations that a host calls. Another user's response is answered as an absent one is."""

import json

from ...profile import Profile
from ...storage.database import Database, Row
from ...storage.responses import ResponseRecords, item_ids
from ..calls import Paging
from ..wire import Refusal, Response, bad_request, reply
from . import shapes
from .calls import History, ResponseCall


class ResponsesStorage:
    """Each operation is the method of its name, and gives a reply or raises a `Refusal`."""

    def __init__(self, database: Database, profile: Profile) -> None:
        self.records = ResponseRecords(database, profile.response_ttl_seconds)
        self._profile = profile

    def create_response(self, call: ResponseCall, now: int) -> Response:
        assert call.turn
        if not self.records.create(call.user, call.key, call.turn, now):
            raise Refusal(409, "A response with this id already exists.")
        return reply(201, call.turn.response_json)

    def get_response(self, call: ResponseCall, now: int) -> Response:
        if call.vanishes:
            self.records.delete(call.user, call.key)
        return reply(200, (self._existing(call.user, call.key))["response"])

    def update_response(self, call: ResponseCall, now: int) -> Response:
        assert call.turn
        if not self.records.update(call.user, call.key, call.turn, now):
            raise _no_response(call.key)
        return reply(200, call.turn.response_json)

    def delete_response(self, call: ResponseCall, now: int) -> Response:
        if not self.records.delete(call.user, call.key):
            raise _no_response(call.key)
        return reply(200, shapes.tombstone_shape(call.key))

    def list_input_items(self, call: ResponseCall, now: int) -> Response:
        paging = call.paging or Paging()
        ids = item_ids([self._existing(call.user, call.key)], outputs=False)
        ids = self._between_cursors(ids if paging.order == "asc" else ids[::-1], paging)
        page = ids[: paging.limit]
        items = self.records.items(call.user, page)
        return reply(200, shapes.input_page_shape(page, items, has_more=len(ids) > len(page)))

    def get_response_items(self, call: ResponseCall, now: int) -> Response:
        return reply(200, shapes.items_text(self.records.items(call.user, call.item_ids)))

    def get_history(self, call: ResponseCall, now: int) -> Response:
        asked = call.history or History()
        responses = []
        if asked.previous_response_id:
            responses.append(self._existing(call.user, asked.previous_response_id))
        if asked.conversation_id:
            conversation = self.records.conversation(call.user, asked.conversation_id)
            if not conversation and self._profile.unseen_conversation == "error":
                raise Refusal(404, f"No conversation has the id {asked.conversation_id!r}.")
            responses += conversation
        ids = item_ids(responses, outputs=True)
        return reply(200, json.dumps(ids if asked.limit == -1 else ids[max(0, len(ids) - asked.limit) :]))

    def _existing(self, user: str, response_id: str) -> Row:
        response = self.records.get(user, response_id)
        if response is None:
            raise _no_response(response_id)
        return response

    def _between_cursors(self, ids: list[str], paging: Paging) -> list[str]:
        for param, cursor in (("after", paging.after), ("before", paging.before)):
            if cursor and cursor not in ids and self._profile.unknown_item_cursor == "error":
                raise bad_request(param, "names none of this response's input items")
        start = ids.index(paging.after) + 1 if paging.after in ids else 0
        return ids[start : ids.index(paging.before) if paging.before in ids else None]


def _no_response(response_id: str) -> Refusal:
    # The host shows this message to its caller.
    return Refusal(404, f"No response has the id {response_id!r}.")

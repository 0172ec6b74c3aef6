"""Runs the operations on conversations. Another user's conversation is answered as an absent one is."""

from ...storage.database import Row
from ..calls import Paging
from ..responses.operations import ResponsesStorage, no_conversation
from ..wire import Refusal, Response, reply
from . import shapes
from .calls import ConversationCall


class Conversations:
    """Each operation is the method of its name, and gives a reply or raises a `Refusal`."""

    def __init__(self, responses: ResponsesStorage) -> None:
        self._responses = responses
        self.records = responses.records

    def create_conversation(self, call: ConversationCall, now: int) -> Response:
        items = {}
        for item_id, item_json in call.items.items():
            items[item_id] = item_json or self._stored_item(call.user, item_id)
        self.records.create_conversation(call.user, call.key, call.metadata_json, items, now)
        return self.get_conversation(call, now)

    def get_conversation(self, call: ConversationCall, now: int) -> Response:
        return reply(200, shapes.conversation_shape(self._existing(call.user, call.key)))

    def delete_conversation(self, call: ConversationCall, now: int) -> Response:
        """Delete the conversation. Its responses can still be fetched by their ids."""
        if not self.records.delete_conversation(call.user, call.key):
            raise no_conversation(call.key)
        return reply(200, shapes.tombstone_shape(call.key))

    def list_conversation_items(self, call: ConversationCall, now: int) -> Response:
        return self._responses.page_of_items(call.user, self._item_ids(call), call.paging or Paging())

    def get_conversation_item(self, call: ConversationCall, now: int) -> Response:
        if call.item_id not in self._item_ids(call):
            raise _no_item(call.item_id)
        return reply(200, self._stored_item(call.user, call.item_id))

    def begin_turn(self, user: str, conversation_id: str | None, response_id: str, session: str) -> str:
        """Put a new response into `session`, or into the one that its conversation has. Return that one."""
        if conversation_id:
            self._existing(user, conversation_id)
            session = self.records.bind_session(user, conversation_id, session)
        return self.records.bind_session(user, response_id, session)

    def _existing(self, user: str, conversation_id: str) -> Row:
        conversation = self.records.get_conversation(user, conversation_id)
        if conversation is None:
            raise no_conversation(conversation_id)
        return conversation

    def _item_ids(self, call: ConversationCall) -> list[str]:
        self._existing(call.user, call.key)
        return self.records.conversation_item_ids(call.user, call.key) or []

    def _stored_item(self, user: str, item_id: str) -> str:
        (item_json,) = self.records.items(user, [item_id])
        if item_json is None:
            raise _no_item(item_id)
        return item_json


def _no_item(item_id: str) -> Refusal:
    return Refusal(404, f"No item has the id {item_id!r}.")

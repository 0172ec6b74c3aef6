"""Runs the operations on conversations. Another user's conversation is answered as an absent one is."""

from ...storage.database import Row
from ..calls import Paging
from ..responses.operations import ResponsesStorage, no_conversation
from ..wire import Response, reply
from . import shapes
from .calls import ConversationCall


class Conversations:
    """Each operation is the method of its name, and gives a reply or raises a `Refusal`."""

    def __init__(self, responses: ResponsesStorage) -> None:
        self._responses = responses
        self.records = responses.records

    def create_conversation(self, call: ConversationCall, now: int) -> Response:
        self.records.create_conversation(call.user, call.key, call.metadata_json, call.items, now)
        return self.get_conversation(call, now)

    def get_conversation(self, call: ConversationCall, now: int) -> Response:
        return reply(200, shapes.conversation_shape(self._existing(call.user, call.key)))

    def delete_conversation(self, call: ConversationCall, now: int) -> Response:
        """Delete the conversation. Its responses can still be fetched by their ids."""
        if not self.records.delete_conversation(call.user, call.key):
            raise no_conversation(call.key)
        return reply(200, shapes.tombstone_shape(call.key))

    def list_conversation_items(self, call: ConversationCall, now: int) -> Response:
        self._existing(call.user, call.key)
        ids = self.records.conversation_item_ids(call.user, call.key) or []
        return self._responses.page_of_items(call.user, ids, call.paging or Paging())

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

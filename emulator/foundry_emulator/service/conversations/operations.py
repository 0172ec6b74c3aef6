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

    async def create_conversation(self, call: ConversationCall, now: int) -> Response:
        """Store a conversation. A reference to an item that the user lacks gets a 404."""
        items = {}
        for item_id, item_json in call.items.items():
            items[item_id] = item_json or await self._stored_item(call.user, item_id)
        await self.records.create_conversation(call.user, call.key, call.metadata_json, items, now)
        return await self.get_conversation(call, now)

    async def get_conversation(self, call: ConversationCall, now: int) -> Response:
        """Return the conversation without its items."""
        return reply(200, shapes.conversation_shape(await self._existing(call.user, call.key)))

    async def delete_conversation(self, call: ConversationCall, now: int) -> Response:
        """Delete the conversation. Its responses can still be fetched by their ids."""
        if not await self.records.delete_conversation(call.user, call.key):
            raise no_conversation(call.key)
        return reply(200, shapes.tombstone_shape(call.key))

    async def list_conversation_items(self, call: ConversationCall, now: int) -> Response:
        """Return a page of the items that it began with, and of those of its responses."""
        return await self._responses.page_of_items(
            call.user, await self._item_ids(call), call.paging or Paging()
        )

    async def get_conversation_item(self, call: ConversationCall, now: int) -> Response:
        """Return one item. The user's items in other conversations get a 404."""
        if call.item_id not in await self._item_ids(call):
            raise _no_item(call.item_id)
        return reply(200, await self._stored_item(call.user, call.item_id))

    async def begin_turn(self, user: str, conversation_id: str | None, response_id: str, session: str) -> str:
        """Put a new response into `session`, or into the one that its conversation has. Return that one."""
        if conversation_id:
            await self._existing(user, conversation_id)
            session = await self.records.bind_session(user, conversation_id, session)
        return await self.records.bind_session(user, response_id, session)

    async def _existing(self, user: str, conversation_id: str) -> Row:
        conversation = await self.records.get_conversation(user, conversation_id)
        if conversation is None:
            raise no_conversation(conversation_id)
        return conversation

    async def _item_ids(self, call: ConversationCall) -> list[str]:
        await self._existing(call.user, call.key)
        return await self.records.conversation_item_ids(call.user, call.key) or []

    async def _stored_item(self, user: str, item_id: str) -> str:
        (item_json,) = await self.records.items(user, [item_id])
        if item_json is None:
            raise _no_item(item_id)
        return item_json


def _no_item(item_id: str) -> Refusal:
    return Refusal(404, f"No item has the id {item_id!r}.")

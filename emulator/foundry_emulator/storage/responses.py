"""Reads and writes responses, conversations and their items. Each user has their own.

A response and its items are written in one transaction. Items outlive their response, since later
responses have them in their history.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from .database import Database, Row, Statement
from .schema import conversations, response_items, responses, sessions

IDS_PER_STATEMENT = 100


@dataclass(frozen=True, slots=True)
class Turn:
    """Holds a response as a host writes it. `inputs` and `outputs` map item ids to JSON."""

    response_json: str
    conversation_id: str | None
    history_ids: Sequence[str]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    has_output_without_id: bool


_owned = responses.c.owner == bindparam("user")
_addressed = _owned & (responses.c.id == bindparam("response_id"))
_id_slots = [f"id{number}" for number in range(IDS_PER_STATEMENT)]
_is_own_item = response_items.c.owner == bindparam("user")
_items_addressed = _is_own_item & response_items.c.id.in_([bindparam(slot) for slot in _id_slots])
_changing: dict[str, Any] = {
    name: bindparam(name) for name in ("updated_at", "expires_at", "output_ids", "response")
}
_id_lists = (responses.c.history_ids, responses.c.input_ids, responses.c.output_ids)

CREATE = Statement(
    insert(responses)
    .values(
        owner=bindparam("user"),
        id=bindparam("response_id"),
        **{name: bindparam(name) for name in ("conversation", "created_at", "history_ids", "input_ids")},
        **_changing,
    )
    .on_conflict_do_nothing()
    .returning(responses.c.pk)
)
UPDATE = Statement(
    update(responses)
    .where(_addressed)
    .values(conversation=func.coalesce(responses.c.conversation, bindparam("conversation")), **_changing)
    .returning(responses.c.pk)
)
GET = Statement(select(responses).where(_addressed))
DELETE = Statement(delete(responses).where(_addressed).returning(responses.c.pk))
DELETE_EXPIRED = Statement(delete(responses).where(responses.c.expires_at <= bindparam("now")))
IN_CONVERSATION = Statement(
    select(*_id_lists)
    .where(_owned, responses.c.conversation == bindparam("conversation"))
    .order_by(responses.c.pk)
)

PUT_ITEM = Statement(
    insert(response_items)
    .values(owner=bindparam("user"), id=bindparam("item_id"), item=bindparam("item"))
    .prefix_with("OR REPLACE")
)
GET_ITEMS = Statement(select(response_items.c.id, response_items.c.item).where(_items_addressed))
FIND_ITEMS = Statement(select(response_items.c.id).where(_items_addressed))

_conversation_addressed = (conversations.c.owner == bindparam("user")) & (
    conversations.c.id == bindparam("conversation")
)
CREATE_CONVERSATION = Statement(insert(conversations))
GET_CONVERSATION = Statement(select(conversations).where(_conversation_addressed))
DELETE_CONVERSATION = Statement(
    delete(conversations).where(_conversation_addressed).returning(conversations.c.id)
)

BIND_SESSION = Statement(insert(sessions).on_conflict_do_nothing())
GET_SESSION = Statement(
    select(sessions.c.session).where(
        sessions.c.owner == bindparam("user"), sessions.c.member == bindparam("member")
    )
)


def item_ids(rows: Iterable[Row], *, outputs: bool) -> list[str]:
    """Return the history, inputs and perhaps outputs of each response in turn, without repeats."""
    columns = ("history_ids", "input_ids", "output_ids") if outputs else ("history_ids", "input_ids")
    ids = []
    for row in rows:
        for column in columns:
            ids += json.loads(row[column])
    return list(dict.fromkeys(ids))


class ResponseRecords:
    """A write returns whether it changed anything."""

    def __init__(self, database: Database, ttl_seconds: int) -> None:
        self._database = database
        self._ttl_seconds = ttl_seconds

    async def expire(self, now: int) -> None:
        """Delete every user's expired responses."""
        await self._database.rows(DELETE_EXPIRED, now=now)

    async def create(self, user: str, response_id: str, turn: Turn, now: int) -> bool:
        """Store a response with its items, unless the user has one with this id."""
        return await self._write(CREATE, user, response_id, turn, now)

    async def update(self, user: str, response_id: str, turn: Turn, now: int) -> bool:
        """Replace the response and its outputs. Its history and inputs stay as they were created."""
        return await self._write(UPDATE, user, response_id, turn, now)

    async def get(self, user: str, response_id: str) -> Row | None:
        """Return the row of the user's response, if it exists."""
        return await self._database.row(GET, user=user, response_id=response_id)

    async def delete(self, user: str, response_id: str) -> bool:
        """Delete a response, and leave its items."""
        return bool(await self._database.row(DELETE, user=user, response_id=response_id))

    async def create_conversation(
        self, user: str, conversation_id: str, metadata_json: str, items: Mapping[str, str], now: int
    ) -> None:
        """Store a conversation and its first items in one transaction."""
        async with self._database.transaction():
            await self._database.rows(
                CREATE_CONVERSATION,
                owner=user,
                id=conversation_id,
                created_at=now,
                metadata=metadata_json,
                item_ids=json.dumps(list(items)),
            )
            await self._put_items(user, items)

    async def get_conversation(self, user: str, conversation_id: str) -> Row | None:
        """Return the row of a conversation that the user created."""
        return await self._database.row(GET_CONVERSATION, user=user, conversation=conversation_id)

    async def delete_conversation(self, user: str, conversation_id: str) -> bool:
        """Delete a conversation, and leave its responses and items."""
        return bool(await self._database.row(DELETE_CONVERSATION, user=user, conversation=conversation_id))

    async def conversation_item_ids(self, user: str, conversation_id: str) -> list[str] | None:
        """Return its items, oldest first, or None if nobody created it and no response names it."""
        conversation = await self.get_conversation(user, conversation_id)
        turns = await self._database.rows(IN_CONVERSATION, user=user, conversation=conversation_id)
        if not (conversation or turns):
            return None
        first_ids = json.loads(conversation["item_ids"]) if conversation else []
        return list(dict.fromkeys(first_ids + item_ids(turns, outputs=True)))

    async def bind_session(self, user: str, member: str, session: str) -> str:
        """Put a conversation or a response into `session` unless it has one, and return the one it has."""
        await self._database.rows(BIND_SESSION, owner=user, member=member, session=session)
        return await self.session(user, member) or session

    async def session(self, user: str, member: str) -> str | None:
        """Return the session of a conversation or a response, if it has one."""
        row = await self._database.row(GET_SESSION, user=user, member=member)
        return row["session"] if row else None

    async def items(self, user: str, ids: Sequence[str]) -> list[str | None]:
        """Return the JSON of each item, or None where the user has no such item."""
        found = await self._items_by_id(GET_ITEMS, user, ids)
        return [found[item_id]["item"] if item_id in found else None for item_id in ids]

    async def _items_by_id(self, statement: Statement, user: str, ids: Sequence[str]) -> dict[str, Row]:
        found = {}
        for start in range(0, len(ids), IDS_PER_STATEMENT):
            slots = dict(zip_longest(_id_slots, ids[start : start + IDS_PER_STATEMENT]))
            for row in await self._database.rows(statement, user=user, **slots):
                found[row["id"]] = row
        return found

    async def _write(self, statement: Statement, user: str, response_id: str, turn: Turn, now: int) -> bool:
        async with self._database.transaction():
            # An id that names none of the user's items would be a null in every later history.
            own_items = await self._items_by_id(FIND_ITEMS, user, turn.history_ids)
            history_ids = [item_id for item_id in turn.history_ids if item_id in own_items]
            written = await self._database.row(
                statement,
                user=user,
                response_id=response_id,
                conversation=turn.conversation_id,
                created_at=now,
                updated_at=now,
                expires_at=None if self._ttl_seconds == -1 else now + self._ttl_seconds,
                history_ids=json.dumps(history_ids),
                input_ids=json.dumps(list(turn.inputs)),
                output_ids=json.dumps(list(turn.outputs)),
                response=turn.response_json,
            )
            if written:
                await self._put_items(user, {**turn.inputs, **turn.outputs})
        return bool(written)

    async def _put_items(self, user: str, items: Mapping[str, str]) -> None:
        for item_id, item in items.items():
            await self._database.rows(PUT_ITEM, user=user, item_id=item_id, item=item)

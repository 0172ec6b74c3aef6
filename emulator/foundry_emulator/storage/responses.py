"""Reads and writes responses, conversations and their items. Each user has their own.

A response and its items are written in one transaction. Items outlive their response, since later
responses have them in their history.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from .database import Database, Row, Statement
from .schema import conversations, response_items, responses, sessions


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
_item_addressed = (response_items.c.owner == bindparam("user")) & (
    response_items.c.id == bindparam("item_id")
)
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
GET_ITEM = Statement(select(response_items.c.item).where(_item_addressed))
HAS_ITEM = Statement(select(response_items.c.id).where(_item_addressed))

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
    return list(dict.fromkeys(each for row in rows for name in columns for each in json.loads(row[name])))


class ResponseRecords:
    """A write returns whether it changed anything."""

    def __init__(self, database: Database, ttl_seconds: int) -> None:
        self._database = database
        self._ttl_seconds = ttl_seconds

    def expire(self, now: int) -> None:
        self._database.rows(DELETE_EXPIRED, now=now)

    def create(self, user: str, response_id: str, turn: Turn, now: int) -> bool:
        return self._write(CREATE, user, response_id, turn, now)

    def update(self, user: str, response_id: str, turn: Turn, now: int) -> bool:
        """Replace the response and its outputs. Its history and inputs stay as they were created."""
        return self._write(UPDATE, user, response_id, turn, now)

    def get(self, user: str, response_id: str) -> Row | None:
        return self._database.row(GET, user=user, response_id=response_id)

    def delete(self, user: str, response_id: str) -> bool:
        return bool(self._database.row(DELETE, user=user, response_id=response_id))

    def create_conversation(
        self, user: str, conversation_id: str, metadata_json: str, items: Mapping[str, str], now: int
    ) -> None:
        with self._database.connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._database.rows(
                CREATE_CONVERSATION,
                owner=user,
                id=conversation_id,
                created_at=now,
                metadata=metadata_json,
                item_ids=json.dumps(list(items)),
            )
            self._put_items(user, items)

    def get_conversation(self, user: str, conversation_id: str) -> Row | None:
        return self._database.row(GET_CONVERSATION, user=user, conversation=conversation_id)

    def delete_conversation(self, user: str, conversation_id: str) -> bool:
        return bool(self._database.row(DELETE_CONVERSATION, user=user, conversation=conversation_id))

    def conversation_item_ids(self, user: str, conversation_id: str) -> list[str] | None:
        """Return its items, oldest first, or None if nobody created it and no response names it."""
        created = self.get_conversation(user, conversation_id)
        turns = self._database.rows(IN_CONVERSATION, user=user, conversation=conversation_id)
        if not (created or turns):
            return None
        first = json.loads(created["item_ids"]) if created else []
        return list(dict.fromkeys([*first, *item_ids(turns, outputs=True)]))

    def bind_session(self, user: str, member: str, session: str) -> str:
        """Put a conversation or a response into `session` unless it has one, and return the one it has."""
        self._database.rows(BIND_SESSION, owner=user, member=member, session=session)
        return self.session(user, member) or session

    def session(self, user: str, member: str) -> str | None:
        row = self._database.row(GET_SESSION, user=user, member=member)
        return row["session"] if row else None

    def items(self, user: str, ids: Sequence[str]) -> list[str | None]:
        """Return the JSON of each item, or None where the user has no such item."""
        found = (self._database.row(GET_ITEM, user=user, item_id=each) for each in ids)
        return [row[0] if row else None for row in found]

    def _write(self, statement: Statement, user: str, response_id: str, turn: Turn, now: int) -> bool:
        database = self._database
        with database.connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            own = [each for each in turn.history_ids if database.row(HAS_ITEM, user=user, item_id=each)]
            written = database.row(
                statement,
                user=user,
                response_id=response_id,
                conversation=turn.conversation_id,
                created_at=now,
                updated_at=now,
                expires_at=None if self._ttl_seconds == -1 else now + self._ttl_seconds,
                history_ids=json.dumps(own),
                input_ids=json.dumps(list(turn.inputs)),
                output_ids=json.dumps(list(turn.outputs)),
                response=turn.response_json,
            )
            if written:
                self._put_items(user, {**turn.inputs, **turn.outputs})
            return bool(written)

    def _put_items(self, user: str, items: Mapping[str, str]) -> None:
        for item_id, item in items.items():
            self._database.rows(PUT_ITEM, user=user, item_id=item_id, item=item)

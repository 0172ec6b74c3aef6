"""Defines the database's tables, and what each version added.

Triggers keep the tag index in step with the items, so that every write is a single statement:
atomic between processes, and one hop to the database thread.
"""

from functools import cache

from sqlalchemy import Boolean, Column, Computed, Index, Integer, MetaData, Table, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

APPLICATION_ID = 0x46535345  # This spells "FSSE".
DIALECT = sqlite.dialect(paramstyle="named")

metadata = MetaData()

# A listing is ordered by (position, pk). The profile chooses `position` when a row is created.
stores = Table(
    "stores",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("id", Text, nullable=False, index=True),
    Column("position", Text, nullable=False, index=True),
    Column("user_isolation", Boolean, nullable=False),
    Column("item_ttl_seconds", Integer, nullable=False),
    Column("description", Text),
    Column("tags", Text, nullable=False),
    Column("created_at", Integer, nullable=False),
    Column("updated_at", Integer, nullable=False),
    sqlite_autoincrement=True,
)

items = Table(
    "items",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("store", Integer, nullable=False),
    Column("owner", Text, nullable=False),  # It is "" in a store without user isolation.
    Column("key", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("position", Text, nullable=False),
    Column("version", Integer, nullable=False),
    # A pk is never used twice, so an ETag does not outlive its item.
    Column("etag", Text, Computed("'\"' || pk || '-' || version || '\"'", persisted=False)),
    Column("created_at", Integer, nullable=False),
    Column("updated_at", Integer, nullable=False),
    Column("expires_at", Integer, index=True),
    Column("listed_at", Integer, nullable=False),  # It is later than created_at when the listing lags.
    Column("terms", Text, nullable=False),  # This JSON array has a 64-bit hash of each tag.
    Column("tags", Text, nullable=False),
    Column("value", Text, nullable=False),  # It comes last, so that a listing never reads past it.
    Index("items_by_key", "store", "owner", "key", unique=True),
    Index("items_by_id", "store", "owner", "id"),
    Index("items_in_order", "store", "owner", "position"),
    sqlite_autoincrement=True,
)

tagged = Table(
    "tagged",
    metadata,
    Column("store", Integer, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("term", Integer, primary_key=True),
    Column("position", Text, primary_key=True),
    Column("pk", Integer, primary_key=True),
    sqlite_with_rowid=False,
)

responses = Table(
    "responses",
    metadata,
    Column("pk", Integer, primary_key=True),  # It gives the order of creation.
    Column("owner", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("conversation", Text),
    Column("created_at", Integer, nullable=False),
    Column("updated_at", Integer, nullable=False),
    Column("expires_at", Integer, index=True),
    # These are JSON arrays of the ids of the owner's `response_items`.
    Column("history_ids", Text, nullable=False),
    Column("input_ids", Text, nullable=False),
    Column("output_ids", Text, nullable=False),
    Column("response", Text, nullable=False),
    Index("responses_by_id", "owner", "id", unique=True),
    Index("responses_by_conversation", "owner", "conversation"),
    sqlite_autoincrement=True,
)

response_items = Table(
    "response_items",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("item", Text, nullable=False),
)

conversations = Table(
    "conversations",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("created_at", Integer, nullable=False),
    Column("metadata", Text, nullable=False),
    Column("item_ids", Text, nullable=False),  # This JSON array names the items that it was created with.
)

sessions = Table(
    "sessions",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("member", Text, primary_key=True),  # This is the id of a conversation or of a response.
    Column("session", Text, nullable=False),
)

_INDEX_TAGS = """
    INSERT INTO tagged SELECT new.store, new.owner, value, new.position, new.pk FROM json_each(new.terms);"""
_UNINDEX_TAGS = """
    DELETE FROM tagged WHERE store = old.store AND owner = old.owner
        AND term IN (SELECT value FROM json_each(old.terms)) AND position = old.position AND pk = old.pk;"""
_TRIGGERS = {
    "item_added": f"AFTER INSERT ON items BEGIN {_INDEX_TAGS} END",
    "item_replaced": f"AFTER UPDATE ON items BEGIN {_UNINDEX_TAGS} {_INDEX_TAGS} END",
    "item_removed": f"AFTER DELETE ON items BEGIN {_UNINDEX_TAGS} END",
    "store_removed": "AFTER DELETE ON stores BEGIN DELETE FROM items WHERE store = old.pk; END",
}
_LEAVE_SESSION = "BEGIN DELETE FROM sessions WHERE owner = old.owner AND member = old.id; END"
_SESSION_TRIGGERS = {
    "conversation_removed": f"AFTER DELETE ON conversations {_LEAVE_SESSION}",
    "response_removed": f"AFTER DELETE ON responses {_LEAVE_SESSION}",
}
# Each version added these tables and triggers, from version 1 on.
_ADDITIONS: list[tuple[list[Table], dict[str, str]]] = [
    ([items, stores, tagged], _TRIGGERS),
    ([response_items, responses], {}),
    ([conversations, sessions], _SESSION_TRIGGERS),
]
VERSION = len(_ADDITIONS)


def required_names(version: int) -> set[str]:
    """Return the tables and triggers that a whole database of this version has."""
    return {name for tables, triggers in _ADDITIONS[:version] for name in (*map(str, tables), *triggers)}


@cache
def upgrade_statements(version: int) -> list[str]:
    """Return the SQL that brings a database of this version up to date. An empty one has version 0."""
    statements: list[str] = []
    for tables, triggers in _ADDITIONS[version:]:
        for table in tables:
            indexes = sorted(table.indexes, key=lambda index: str(index.name))
            statements.append(str(CreateTable(table).compile(dialect=DIALECT)))
            statements += (str(CreateIndex(index).compile(dialect=DIALECT)) for index in indexes)
        statements += (f"CREATE TRIGGER {name} {action}" for name, action in triggers.items())
    marks = [f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"]
    return statements + marks if statements else []

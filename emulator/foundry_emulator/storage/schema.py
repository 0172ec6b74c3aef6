"""Defines the database's tables, and what each version added.

Triggers keep the tag index in step with the items, so that every write is a single statement:
atomic between processes, and one switch to aiosqlite's thread.
"""

from functools import cache
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Computed, Index, Integer, MetaData, Table, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

APPLICATION_ID = 0x46535345  # "FSSE" in ASCII.
DEFAULT_TTL_SECONDS = 2_592_000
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
    Column("owner", Text, nullable=False),  # "" in a store without user isolation.
    Column("key", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("position", Text, nullable=False),
    Column("version", Integer, nullable=False),
    # A pk is never used twice, so an ETag does not outlive its item.
    Column("etag", Text, Computed("'\"' || pk || '-' || version || '\"'", persisted=False)),
    Column("created_at", Integer, nullable=False),
    Column("updated_at", Integer, nullable=False),
    Column("expires_at", Integer),  # Unused since version 4. Dropping it would rewrite the whole file.
    Column("listed_at", Integer, nullable=False),  # Listings that lag omit the item until then.
    Column("terms", Text, nullable=False),  # A JSON array with a 64-bit hash of each tag.
    Column("tags", Text, nullable=False),
    Column("value", Text, nullable=False),  # Last, so that a listing never reads past it.
    Index("items_by_key", "store", "owner", "key", unique=True),
    Index("items_by_id", "store", "owner", "id"),
    Index("items_in_order", "store", "owner", "position"),
    Index("items_by_age", "store", "updated_at"),
    sqlite_autoincrement=True,
)

# The index of tags. It holds each tag's items in listing order, so a filtered page needs no sort.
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
    Column("pk", Integer, primary_key=True),  # The order of creation.
    Column("owner", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("conversation", Text),
    Column("created_at", Integer, nullable=False),
    Column("updated_at", Integer, nullable=False),
    Column("expires_at", Integer, index=True),
    # JSON arrays of the ids of the owner's `response_items`.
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
    Column("item_ids", Text, nullable=False),  # A JSON array of the items that it was created with.
)

sessions = Table(
    "sessions",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("member", Text, primary_key=True),  # The id of a conversation or of a response.
    Column("session", Text, nullable=False),
)

# Before version 4, a saver without an endpoint gave its threads the default TTL. These stores may be such
# threads, which stop expiring when the file is opened as the embedded database, however much later.
old_stores = Table("old_stores", metadata, Column("pk", Integer, primary_key=True))
KEEP_OLD_THREADS = (
    "UPDATE stores SET item_ttl_seconds = -1 WHERE pk IN (SELECT pk FROM old_stores)",
    "DELETE FROM old_stores WHERE pk > 0",  # With no condition, it would write even to an empty table.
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


class _Migration(NamedTuple):
    """What a version added, and the statements that then bring older content into line."""

    tables: list[Table]
    triggers: dict[str, str]
    statements: tuple[str, ...] = ()


_MIGRATIONS = [
    _Migration([items, stores, tagged], _TRIGGERS),
    _Migration([response_items, responses], {}),
    _Migration([conversations, sessions], _SESSION_TRIGGERS),
    _Migration(
        [old_stores],
        {},
        (
            f"INSERT INTO old_stores SELECT pk FROM stores WHERE item_ttl_seconds = {DEFAULT_TTL_SECONDS}",
            # An item written under a clock that was behind had its TTL counted from real time.
            "UPDATE items SET updated_at = expires_at - item_ttl_seconds FROM stores WHERE stores.pk = store"
            " AND stores.pk NOT IN old_stores AND expires_at > items.updated_at + item_ttl_seconds",
            "DROP INDEX IF EXISTS ix_items_expires_at",
            "CREATE INDEX IF NOT EXISTS items_by_age ON items (store, updated_at)",
        ),
    ),
]
VERSION = len(_MIGRATIONS)


def required_names(version: int) -> set[str]:
    """Return the tables and triggers that a whole database of this version has."""
    names: set[str] = set()
    for migration in _MIGRATIONS[:version]:
        names.update(table.name for table in migration.tables)
        names.update(migration.triggers)
    return names


@cache
def upgrade_statements(version: int) -> list[str]:
    """Return the SQL that brings a database of this version up to date. A blank one has version 0."""
    if version >= VERSION:
        return []
    statements = []
    for migration in _MIGRATIONS[version:]:
        for table in migration.tables:
            statements.append(str(CreateTable(table).compile(dialect=DIALECT)))
            for index in sorted(table.indexes, key=lambda index: str(index.name)):
                statements.append(str(CreateIndex(index).compile(dialect=DIALECT)))
        for name, action in migration.triggers.items():
            statements.append(f"CREATE TRIGGER {name} {action}")
        statements += migration.statements
    return [*statements, f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"]

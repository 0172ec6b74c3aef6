"""Does the jobs that concern a whole database, on the connection that `Database.borrowed` lends."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from sqlalchemy import ClauseElement, delete, func, select

from .database import Row, Statement
from .files import DatabaseFile
from .records import VALUE_BYTES, is_json
from .schema import conversations, items, response_items, responses, sessions, stores

MAX_COMPLAINTS = 20


def query(connection: sqlite3.Connection, clause: ClauseElement) -> list[Row]:
    """Run a statement whose values are all fixed, and return its rows."""
    statement = Statement(clause)
    return connection.execute(statement.sql, statement.constants).fetchall()


def copy_into_memory(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Return a consistent copy of the database, with what is still in its log."""
    copy = sqlite3.connect(":memory:", check_same_thread=False)
    connection.backup(copy)
    return copy


def clear(connection: sqlite3.Connection) -> None:
    """Empty the database in place, since other processes may have its file open."""
    with closing(DatabaseFile(None)) as blank:
        blank.connect().backup(connection)


def complaints(connection: sqlite3.Connection) -> list[str]:
    """Read every page, index and value, and return what is wrong."""
    try:
        return _damaged_pages(connection) or list(islice(_garbled_values(connection), MAX_COMPLAINTS))
    except sqlite3.DatabaseError as error:
        return [str(error)]


def _damaged_pages(connection: sqlite3.Connection) -> list[str]:
    verdicts = connection.execute(f"PRAGMA integrity_check({MAX_COMPLAINTS})").fetchall()
    lines = "\n".join(verdict for (verdict,) in verdicts).splitlines()
    return [line for line in lines if line != "ok" and not line.startswith("*** in database")]


def _garbled_values(connection: sqlite3.Connection) -> Iterator[str]:
    values = select(stores.c.name, items.c.key, VALUE_BYTES).where(items.c.store == stores.c.pk)
    with closing(connection.execute(Statement(values).sql)) as rows:
        for store, key, value in rows:
            if not is_json(value):
                yield f"The value of the item {key!r} in the store {store!r} is not JSON"


def users(connection: sqlite3.Connection, store_name_start: str) -> list[str]:
    """Name the users who have items of their own in the stores whose names begin so."""
    name_start = func.substr(stores.c.name, 1, len(store_name_start))
    matching_stores = select(stores.c.pk).where(name_start == store_name_start)
    owners = select(items.c.owner).distinct().where(items.c.store.in_(matching_stores))
    return sorted(owner for (owner,) in query(connection, owners) if owner)


def count_responses(connection: sqlite3.Connection, user: str) -> tuple[int, int]:
    """Count a user's responses, and their conversations."""
    counts = [
        select(func.count()).where(table.c.owner == user).scalar_subquery()
        for table in (responses, conversations)
    ]
    [(response_count, conversation_count)] = query(connection, select(*counts))
    return response_count, conversation_count


def erase_responses(connection: sqlite3.Connection, user: str) -> tuple[int, int]:
    """Delete what `count_responses` counts, and the messages, which outlive a deleted response."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        counts = count_responses(connection, user)
        for table in (responses, response_items, conversations, sessions):
            query(connection, delete(table).where(table.c.owner == user))
    return counts

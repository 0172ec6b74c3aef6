"""Merges one of the SDK's files into a database, in one transaction.

Each version of an item is considered once, and a receipt for it is kept. So an import can be repeated
without undoing what has happened here since, deletions included. Between two versions, the later wins.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Column, MetaData, Table, Text, bindparam, insert, select
from sqlalchemy.schema import CreateTable

from ..errors import EmulatorError
from ..profile import PROFILES
from ..seed import digest
from ..service.calls import DEFAULT_USER
from ..storage.database import Database, Row, Statement
from ..storage.records import Address, Records
from ..storage.schema import DIALECT
from .sdk_files import SdkFile, SdkItem, SdkStore

# Only an import reads this table, so the first import adds it.
receipts = Table(
    "import_receipts",
    MetaData(),
    Column("store", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("etag", Text),  # If this version was taken, this is the ETag of the item that it became.
    sqlite_with_rowid=False,
)
CREATE_RECEIPTS = str(CreateTable(receipts, if_not_exists=True).compile(dialect=DIALECT))
GET_RECEIPTS = Statement(select(receipts).where(receipts.c.store == bindparam("store")))
PUT_RECEIPT = Statement(insert(receipts).prefix_with("OR REPLACE"))


def merge(file: SdkFile, database: Database) -> int:
    """Merge the file on the database's thread, and count the items that were taken."""
    records = Records(database, PROFILES["sdk-files"], seed=0)  # This keeps the SDK's ids and order of ties.
    name, taken = file.store.name, 0
    with _transaction(database):
        etags = {row["version"]: row["etag"] for row in database.rows(GET_RECEIPTS, store=name)}
        imported_etags = set(etags.values())
        unseen = [item for item in file.items if _version(item) not in etags]
        if store := records.get_store(name):
            _update_store(records, store, file.store)
        elif etags and not unseen:
            return 0
        else:
            records.create_store(
                name, **file.store.model_dump(exclude={"name", "tags"}), tags=file.store.tags or {}
            )
            unseen = file.items  # A store that was deleted here, but is in use there, comes back whole.
        for item in unseen:
            address, written = Address(name, DEFAULT_USER, item.key), None
            present = records.get_item(address)
            if present is None or _supersedes(item, present, untouched=present["etag"] in imported_etags):
                written = records.put_item(address, item.content)
                taken += 1
            database.rows(PUT_RECEIPT, store=name, version=_version(item), etag=written and written["etag"])
    return taken


def _version(item: SdkItem) -> str:
    return digest(item.key, item.etag, item.content.updated_at)


def _supersedes(item: SdkItem, present: Row, *, untouched: bool) -> bool:
    """Within one second, a write made here wins over the file, and the file over an earlier import."""
    lead_seconds: int = item.content.updated_at - present["updated_at"]
    return lead_seconds > 0 or (lead_seconds == 0 and untouched)


def _update_store(records: Records, present: Row, store: SdkStore) -> None:
    for fixed in ("user_isolation", "item_ttl_seconds"):
        if present[fixed] != getattr(store, fixed):
            raise EmulatorError(f"the database already has a store {store.name!r} with another {fixed}")
    if store.updated_at > present["updated_at"]:
        records.update_store(store.name, store.model_dump(), store.updated_at)


@contextmanager
def _transaction(database: Database) -> Iterator[None]:
    try:
        database.connection.execute("BEGIN IMMEDIATE")
        database.connection.execute(CREATE_RECEIPTS)
        yield
        database.connection.commit()
    except sqlite3.DatabaseError as error:
        raise EmulatorError(f"the database failed: {error}") from None
    finally:
        database.connection.rollback()

"""Merges one of the SDK's files into a database, in one transaction.

Each version of an item is considered once, and a receipt for it is kept. So an import can be repeated
without undoing what has happened here since, deletions included. Between two versions, the later wins.
"""

import sqlite3

from sqlalchemy import Column, MetaData, Table, Text, bindparam, insert, select
from sqlalchemy.schema import CreateTable

from ...errors import EmulatorError
from ...profile import PROFILES
from ...seed import digest
from ...service.calls import DEFAULT_USER
from ...storage.database import Database, Row, Statement
from ...storage.records import Address, Records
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
CREATE_RECEIPTS = Statement(CreateTable(receipts, if_not_exists=True))
GET_RECEIPTS = Statement(select(receipts).where(receipts.c.store == bindparam("store")))
PUT_RECEIPT = Statement(insert(receipts).prefix_with("OR REPLACE"))


async def merge(file: SdkFile, database: Database) -> int:
    """Merge the file, and count the items that were taken."""
    try:
        async with database.transaction():
            return await _merge(file, database)
    except sqlite3.DatabaseError as error:
        raise EmulatorError(f"the database failed: {error}") from None


async def _merge(file: SdkFile, database: Database) -> int:
    records = Records(database, PROFILES["sdk-files"], seed=0)  # This keeps the SDK's ids and order of ties.
    name = file.store.name
    await database.rows(CREATE_RECEIPTS)
    etags = {row["version"]: row["etag"] for row in await database.rows(GET_RECEIPTS, store=name)}
    imported_etags = set(etags.values())
    unseen = [item for item in file.items if _version(item) not in etags]

    ttl_seconds = database.file.ttl_for_sdk(file.store.item_ttl_seconds)
    present_store = await records.get_store(name)
    if present_store:
        await _update_store(records, present_store, file.store, ttl_seconds)
    elif etags and not unseen:
        return 0
    else:
        await _create_store(records, file.store, ttl_seconds)
        unseen = file.items  # A store that was deleted here, but is in use there, comes back whole.

    taken = 0
    for item in unseen:
        address = Address(name, DEFAULT_USER, item.key)
        present = await records.get_item(address)
        written = None
        if present is None or _supersedes(item, present, untouched=present["etag"] in imported_etags):
            written = await records.put_item(address, item.content)
            taken += 1
        await database.rows(PUT_RECEIPT, store=name, version=_version(item), etag=written and written["etag"])
    return taken


def _version(item: SdkItem) -> str:
    return digest(item.key, item.etag, item.content.updated_at)


def _supersedes(item: SdkItem, present: Row, *, untouched: bool) -> bool:
    """Within one second, a write made here wins over the file, and the file over an earlier import."""
    lead_seconds: int = item.content.updated_at - present["updated_at"]
    return lead_seconds > 0 or (lead_seconds == 0 and untouched)


async def _create_store(records: Records, store: SdkStore, ttl_seconds: int) -> None:
    await records.create_store(
        store.name,
        user_isolation=store.user_isolation,
        item_ttl_seconds=ttl_seconds,
        description=store.description,
        tags=store.tags or {},
        created_at=store.created_at,
        updated_at=store.updated_at,
    )


async def _update_store(records: Records, present: Row, store: SdkStore, ttl_seconds: int) -> None:
    if present["user_isolation"] != store.user_isolation:
        raise EmulatorError(f"the database already has a store {store.name!r} with another user_isolation")
    if present["item_ttl_seconds"] not in (store.item_ttl_seconds, ttl_seconds):
        raise EmulatorError(f"the database already has a store {store.name!r} with another item_ttl_seconds")
    if store.updated_at > present["updated_at"]:
        await records.update_store(store.name, store.model_dump(), store.updated_at)

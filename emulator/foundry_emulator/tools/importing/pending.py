"""Finds out whether the SDK's files hold stores that no import has looked at."""

import sqlite3
from base64 import urlsafe_b64decode
from contextlib import closing, suppress
from pathlib import Path

from .merge import GET_RECEIPTS
from .sdk_files import SUBFOLDER


def awaits_import(database: Path, start_of_name: str = "") -> bool:
    """Tell whether the Azure SDK's files beside `database` hold a store that was never imported.

    Only stores whose names begin with `start_of_name` count. It judges by the files' names, so it is quick.
    """
    names = []
    for path in (database.parent / SUBFOLDER).glob("*.json"):
        with suppress(ValueError):  # A file of another name is not the SDK's.
            names.append(urlsafe_b64decode(path.stem + "==").decode())
    names = [name for name in names if name.startswith(start_of_name)]
    if not names or not database.exists():
        return bool(names)
    with closing(sqlite3.connect(database)) as connection:
        try:
            return any(not connection.execute(GET_RECEIPTS.sql, {"store": name}).fetchone() for name in names)
        except sqlite3.OperationalError:  # There is no table before the first import.
            return True

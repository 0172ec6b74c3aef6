"""Whether the SDK's files hold stores that no import has looked at."""

import sqlite3
from base64 import urlsafe_b64decode
from contextlib import closing, suppress
from pathlib import Path

from .merge import GET_RECEIPTS
from .sdk_files import SUBFOLDER


def awaits_import(database: Path, start_of_name: str = "") -> bool:
    """Whether the Azure SDK's files beside `database` hold such a store that was never imported.

    It is judged by the files' names, so that it costs little.
    """
    names = []
    for path in (database.parent / SUBFOLDER).glob("*.json"):
        with suppress(ValueError):  # not one of the SDK's names
            names.append(urlsafe_b64decode(path.stem + "==").decode())
    names = [name for name in names if name.startswith(start_of_name)]
    if not names or not database.exists():
        return bool(names)
    with closing(sqlite3.connect(database)) as connection:
        try:
            return any(not connection.execute(GET_RECEIPTS.sql, {"store": name}).fetchone() for name in names)
        except sqlite3.OperationalError:  # the first import makes the table
            return True

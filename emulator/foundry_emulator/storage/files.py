"""Opens a database. A file is only read until it has proved to be ours, whole, and not too new."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from ..errors import EmulatorError
from .schema import APPLICATION_ID, VERSION, required_names, upgrade_statements

BUSY_TIMEOUT_SECONDS = 30
OLDEST_SQLITE = (3, 35)  # This version added RETURNING.

# This maps SQLite's primary result codes to the code of the emulator's error reply, and to the cure.
_CURES = {
    sqlite3.SQLITE_FULL: ("disk_full", "Free some space on its disk."),
    sqlite3.SQLITE_IOERR: ("disk_error", "Check its disk, and any quota."),
    sqlite3.SQLITE_READONLY: ("read_only", "Make the file and its folder writable."),
}


def cure(error: Exception) -> tuple[str, str] | None:
    """Return a code and advice for a failure that lasts until someone acts, and None for any other."""
    return _CURES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)


def connect(path: Path | None) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise EmulatorError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the emulator needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or later. Use a Python with a newer SQLite."
        )
    if path is None or str(path) == ":memory:":
        return _prepared(":memory:")
    try:
        if path.exists():
            _require_usable(path)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        return _prepared(str(path))
    except (OSError, sqlite3.OperationalError) as error:
        _, advice = cure(error) or ("", "Check that it can be written, and that its disk has room.")
        raise EmulatorError(f"{path} cannot be opened: {error}. {advice}") from None
    except sqlite3.DatabaseError as error:
        raise EmulatorError(f"{path} is damaged or not an emulator database: {error}.") from None


def reconnect(path: Path) -> sqlite3.Connection:
    """Open a file that `connect` has already checked."""
    return _prepared(str(path))


def _require_usable(path: Path) -> None:
    uri = f"{path.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
        application_id, version, objects = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty database.
        if (application_id, version, objects) == (0, 0, 0) and path.stat().st_size != 1:
            return
        if application_id != APPLICATION_ID:
            raise EmulatorError(f"{path} is not an emulator database. Choose another file.")
        if version > VERSION:
            raise EmulatorError(
                f"{path} has schema version {version}, newer than {VERSION}. Upgrade foundry-statestore."
            )
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if missing := sorted(required_names(version) - present):
            raise sqlite3.DatabaseError(f"it lacks {', '.join(missing)}")


def _prepared(target: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        target, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.row_factory = sqlite3.Row
    _use_write_ahead_log(connection)
    connection.execute("PRAGMA synchronous = NORMAL")  # A commit survives a kill, if not a power cut.
    # Each tag dirties a page, so the log is flushed every 32 MB instead of every 4.
    connection.execute("PRAGMA wal_autocheckpoint = 8000")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        for statement in upgrade_statements(version):
            connection.execute(statement)
    return connection


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # When two processes switch a new file at once, SQLite fails one without using the busy timeout.
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)

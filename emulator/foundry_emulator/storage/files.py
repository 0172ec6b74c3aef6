"""Opens a database's file, and keeps it small.

A file is only read until it has proved to be ours and not too new. No more than its schema is read, so that
opening takes the same time at any size. Other damage is reported by the request that meets it.
"""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from ..errors import EmulatorError
from ..paths import is_embedded
from .schema import (
    APPLICATION_ID,
    DEFAULT_TTL_SECONDS,
    KEEP_OLD_THREADS,
    VERSION,
    required_names,
    upgrade_statements,
)

BUSY_TIMEOUT_SECONDS = 30
OLDEST_SQLITE = (3, 36)  # 3.35 added RETURNING, but misnames the columns that it returns.
TOLERATED_WASTE_BYTES = 4 << 20

COUNT_PAGES = "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
# While another process reads, the log cannot be emptied. That is not worth waiting for.
_EMPTY_LOG = (
    "PRAGMA busy_timeout = 0",
    "PRAGMA wal_checkpoint(TRUNCATE)",
    f"PRAGMA busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}",
)
# Each write in a shared commit keeps a journal of its own, which would otherwise be a temporary file.
_SCRATCH_IN_MEMORY = "PRAGMA temp_store = MEMORY"
_VACUUM = ("PRAGMA temp_store = DEFAULT", "VACUUM", _SCRATCH_IN_MEMORY)  # It copies the whole database.

_DAMAGED = ("damaged", "The file is damaged. Restore a backup, or move it away to start afresh.")
# By SQLite's primary result code: the code of the emulator's error reply, and the cure.
_CURES = {
    sqlite3.SQLITE_FULL: ("disk_full", "Free some space on its disk."),
    sqlite3.SQLITE_IOERR: ("disk_error", "Check its disk, and any quota."),
    sqlite3.SQLITE_READONLY: ("read_only", "Make the file and its folder writable."),
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class GarbledValueError(sqlite3.DatabaseError):
    """SQLite has no checksums, so damage inside a long value shows only when that is parsed."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def cure(error: Exception) -> tuple[str, str] | None:
    """Return a code and advice for a failure that lasts until someone acts, and None for any other."""
    return _CURES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)


class DatabaseFile:
    """Holds SQLite's connection to a file or, if `path` is None, to memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = None if path is None or str(path) == ":memory:" else path.absolute()
        self.is_embedded = is_embedded(self.path)
        self.is_closed = False
        _require_recent_sqlite()
        self._connection: sqlite3.Connection | None = _open(self.path) if self.path else _connect(None)

    def connect(self) -> sqlite3.Connection:
        """Return the connection, and open it again if a fork closed it."""
        self.require_open()
        if self._connection is None:
            self._connection = _connect(self.path)
        return self._connection

    def require_open(self) -> None:
        """Raise after `close`, so that a late request cannot open the file again."""
        if self.is_closed:
            raise EmulatorError("The emulator is closed.")

    def disconnect(self) -> None:
        """Close the connection, but let `connect` open another."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def close(self) -> None:
        """Close the connection for good."""
        self.is_closed = True
        self.disconnect()

    def ttl_for_sdk(self, asked_seconds: int) -> int:
        """The Azure SDK asks for hosted storage's 30 days unless told otherwise. Local threads are kept."""
        return -1 if self.is_embedded and asked_seconds == DEFAULT_TTL_SECONDS else asked_seconds

    def describe(self, error: sqlite3.DatabaseError) -> str:
        """Say what went wrong, in which file, and what to do."""
        _, advice = cure(error) or ("", "")
        return f"The emulator's database failed: {error}, in {self.path or 'memory'}. {advice}".rstrip()

    def shrinking_statements(self, pages: sqlite3.Row) -> list[str]:
        """Return what gives unused space back to the disk. `pages` is the result of `COUNT_PAGES`."""
        page_size, page_count, free_count = pages
        used_bytes = (page_count - free_count) * page_size
        if self._bytes_on_disk() < used_bytes + TOLERATED_WASTE_BYTES:
            return []
        # Only a file from before version 4 keeps free pages. Once rewritten, it drops them at each commit.
        if free_count > page_count // 4:
            return ["PRAGMA auto_vacuum = FULL", *_VACUUM, *_EMPTY_LOG]
        return list(_EMPTY_LOG)

    def empty_log(self) -> None:
        """Move the write-ahead log into the file. If that fails, the data is still safe in the log."""
        for statement in _EMPTY_LOG:
            with suppress(sqlite3.DatabaseError):
                self.connect().execute(statement)

    def _bytes_on_disk(self) -> int:
        paths = [self.path, Path(f"{self.path}-wal")] if self.path else []
        return sum(map(_size, paths))


def _require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        major, minor = OLDEST_SQLITE
        raise EmulatorError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the emulator needs {major}.{minor} or"
            " later. Use a Python with a newer SQLite."
        )


def _open(path: Path) -> sqlite3.Connection:
    try:
        if path.exists():
            _require_usable(path)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        return _connect(path)
    except (OSError, sqlite3.OperationalError) as error:
        _, advice = cure(error) or ("", "Check that it can be written, and that its disk has room.")
        raise EmulatorError(f"{path} cannot be opened: {error}. {advice}") from None
    except sqlite3.DatabaseError as error:
        raise EmulatorError(f"{path} is damaged or not an emulator database: {error}.") from None


def _require_usable(path: Path) -> None:
    """Look at the file read-only where that can be done, so that one which is not ours stays as it is."""
    target = path.resolve()
    # A process that was killed as it made the file leaves a journal, which only a writer can roll back.
    mode = "rw" if Path(f"{target}-journal").exists() else "ro"
    uri = f"{target.as_uri()}?mode={mode}"
    with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
        application_id, version, object_count = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        is_blank = (application_id, version, object_count) == (0, 0, 0)
        if is_blank and path.stat().st_size != 1:  # SQLite takes a file of one byte for a blank database.
            return
        if application_id != APPLICATION_ID:
            raise EmulatorError(f"{path} is not an emulator database. Choose another file.")
        if version > VERSION:
            raise EmulatorError(
                f"{path} has schema version {version}, newer than {VERSION}. Upgrade foundry-statestore."
            )
        present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        missing = sorted(required_names(version) - present)
        if missing:
            raise sqlite3.DatabaseError(f"it lacks {', '.join(missing)}")
        # SQLite reads the lost end of a page as zeros. While there is a log, that may hold the whole page.
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        if _size(target) % page_size and not _size(Path(f"{target}-wal")):
            raise sqlite3.DatabaseError("it is cut short")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _connect(path: Path | None) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path or ":memory:", timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.row_factory = sqlite3.Row
    try:
        _configure(connection)
        _upgrade(connection, keep_old_threads=is_embedded(path))
        connection.execute(_SCRATCH_IN_MEMORY)
    except BaseException:
        connection.close()
        raise
    return connection


def _configure(connection: sqlite3.Connection) -> None:
    (page_count,) = connection.execute("PRAGMA page_count").fetchone()
    if page_count == 0:
        connection.execute("PRAGMA auto_vacuum = FULL")
    _use_write_ahead_log(connection)
    connection.execute("PRAGMA synchronous = FULL")  # An acknowledged write survives a power cut.
    connection.execute(f"PRAGMA journal_size_limit = {2 * TOLERATED_WASTE_BYTES}")  # After a large commit.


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


def _upgrade(connection: sqlite3.Connection, *, keep_old_threads: bool) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        for statement in upgrade_statements(version):
            connection.execute(statement)
        if keep_old_threads:
            for statement in KEEP_OLD_THREADS:
                connection.execute(statement)

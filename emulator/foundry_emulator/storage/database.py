"""Runs statements on one aiosqlite connection, which any thread or event loop may use.

Work that touches the database is a coroutine, and `Database.run` moves it to the process's shared loop.
Each statement then costs a switch to aiosqlite's thread, so the common requests are one statement each.
Statements are built with SQLAlchemy Core and compiled once. Its async engine is not used, because it takes
several switches for a statement.
"""

import asyncio
import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
from sqlalchemy import ClauseElement, ColumnElement, func, literal_column

from ..errors import EmulatorError
from ..loop import no_thread, run_blocking, run_shared, shared_loop
from .commits import GroupCommit
from .files import COUNT_PAGES, DatabaseFile
from .schema import DIALECT

T = TypeVar("T")
Row = sqlite3.Row


class Statement:
    """A compiled statement, with the values that were fixed when it was built."""

    def __init__(self, clause: ClauseElement) -> None:
        compiled = clause.compile(dialect=DIALECT)
        parameters = compiled.params or {}
        self.sql = str(compiled)
        self.constants = {name: value for name, value in parameters.items() if value is not None}


def json_object(fields: Mapping[str, ColumnElement[Any]]) -> ColumnElement[str]:
    """Make several columns one. Python's sqlite3 gives up the GIL for each column of each row."""
    arguments: list[ColumnElement[Any]] = []
    for name, value in fields.items():
        arguments += [literal_column(f"'{name}'"), value]
    return func.json_object(*arguments)


class _Connection(aiosqlite.Connection):
    def __del__(self) -> None:
        """Give no warning. A connection is left open at exit on purpose, for the program's exit handlers."""


class Database:
    """Without `own_thread`, statements run in the caller's thread, and so never yield to another task."""

    def __init__(self, path: Path | None, *, own_thread: bool = True) -> None:
        self._own_thread = own_thread
        self._connection: aiosqlite.Connection | None = None  # The first statement opens it.
        self._stop_thread: Callable[[], object] = lambda: None
        self._task_lock = asyncio.Lock()  # Its holder keeps other tasks' statements waiting.
        self._thread_lock = threading.RLock()  # Its holder uses SQLite without aiosqlite.
        self._transaction_owner: asyncio.Task[Any] | None = None
        self._commits = GroupCommit()
        with _FORK_LOCK:
            self.file = DatabaseFile(path)
            _DATABASES.add(self)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that uses the database, from any event loop."""
        if self._own_thread:
            return await run_shared(work)
        with self._thread_lock:
            return await work

    async def rows(self, statement: Statement, **parameters: object) -> list[Row]:
        """Run a statement, from work given to `run`. Outside a transaction, it commits by itself."""
        return await self._execute(statement.sql, statement.constants | parameters)

    async def row(self, statement: Statement, **parameters: object) -> Row | None:
        """Run a statement as `rows` does, and return its first row."""
        rows = await self._execute(statement.sql, statement.constants | parameters)
        return rows[0] if rows else None

    async def write(self, statement: Statement, **parameters: object) -> Row | None:
        """Run a statement as `row` does, in one commit with the other writes that wait for the disk."""
        if not (self._own_thread and self.file.path) or self._transaction_owner is asyncio.current_task():
            return await self.row(statement, **parameters)
        rows = await self._commits.execute(self._exclusive, statement.sql, statement.constants | parameters)
        return rows[0] if rows else None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Commit this task's statements together. Other tasks wait, or theirs would be rolled back too."""
        async with self._exclusive() as connection:
            self._transaction_owner = asyncio.current_task()
            try:
                await self._execute("BEGIN IMMEDIATE", {})
                yield
                await self._execute("COMMIT", {})
            except BaseException:
                if connection:
                    await connection.rollback()
                else:
                    self.file.connect().rollback()
                raise
            finally:
                self._transaction_owner = None

    @contextmanager
    def borrowed(self) -> Iterator[sqlite3.Connection]:
        """Lend SQLite's own connection to a blocking caller, for a job such as a backup. Requests wait."""
        with self._paused():
            try:
                yield self.file.connect()
            except sqlite3.DatabaseError as error:
                raise EmulatorError(self.file.describe(error)) from None

    async def shrink(self) -> None:
        """Give the space of deleted rows back to the disk, if there is enough of it to be worth the time."""
        async with self._exclusive() as connection:
            (pages,) = await self._fetch(connection, COUNT_PAGES, {})
            steps = [self._fetch(connection, sql, {}) for sql in self.file.shrinking_statements(pages)]
            # The deletion stands even if a step fails, as on a full disk, and the last step must still run.
            await asyncio.gather(*steps, return_exceptions=True)

    async def close(self) -> None:
        """Wait for the statements that have been sent, and close. Any later one raises `EmulatorError`."""
        async with self._task_lock:
            connection, self._connection = self._connection, None
            if connection:
                await connection.close()
            self.file.close()

    async def _execute(self, sql: str, parameters: dict[str, object]) -> list[Row]:
        if self._transaction_owner is asyncio.current_task():
            return await self._fetch(self._connection, sql, parameters)
        # The lock is let go before the statement runs, so that many can wait on aiosqlite's thread at once.
        async with self._task_lock:
            connection = await self._connected()
        return await self._fetch(connection, sql, parameters)

    async def _fetch(
        self, connection: aiosqlite.Connection | None, sql: str, parameters: dict[str, object]
    ) -> list[Row]:
        if connection is None:
            return self.file.connect().execute(sql, parameters).fetchall()
        return list(await connection.execute_fetchall(sql, parameters))

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[aiosqlite.Connection | None]:
        async with self._task_lock:
            yield await self._connected()

    async def _connected(self) -> aiosqlite.Connection | None:
        if self._own_thread and self._connection is None:
            self.file.require_open()
            try:
                # Its thread is a daemon, like the shared loop's, so an unclosed database blocks no exit.
                connection = await _Connection(self.file.connect, iter_chunk_size=64)
            except RuntimeError as error:
                raise no_thread(error) from None
            stop = weakref.finalize(self, shared_loop().call_soon_threadsafe, connection.stop)
            stop.atexit = False  # A program's exit handlers may still need the connection.
            self._connection, self._stop_thread = connection, stop
        return self._connection

    @contextmanager
    def _paused(self) -> Iterator[None]:
        with self._thread_lock, ExitStack() as until_resumed:
            if self._own_thread:
                run_blocking(self._pause(until_resumed))
            yield

    async def _pause(self, until_resumed: ExitStack) -> None:
        await self._task_lock.acquire()
        until_resumed.callback(shared_loop().call_soon_threadsafe, self._task_lock.release)
        if self._connection:
            await self._connection.commit()  # It does nothing, but only after every earlier statement.

    def _prepare_for_fork(self, until_forked: ExitStack) -> None:
        """Close a file's connection, which must not cross a fork.

        The child would believe that it holds the parent's locks. The parent, on closing, would then delete
        the write-ahead log to which the child is still writing.
        """
        until_forked.enter_context(self._paused())
        if self.file.path:
            self.file.disconnect()
            self._stop_thread()
            self._connection = None

    def _recover_in_child(self) -> None:
        self._connection = None  # Its thread stayed in the parent.
        self._task_lock = asyncio.Lock()
        self._commits = GroupCommit()


_DATABASES: weakref.WeakSet[Database] = weakref.WeakSet()
_FORK_LOCK = threading.Lock()
_UNTIL_FORKED = ExitStack()


def _open_databases() -> list[Database]:
    return [database for database in list(_DATABASES) if not database.file.is_closed]


def _before_fork() -> None:
    _FORK_LOCK.acquire()
    for database in _open_databases():
        database._prepare_for_fork(_UNTIL_FORKED)


def _after_fork_in_parent() -> None:
    _UNTIL_FORKED.close()
    _FORK_LOCK.release()


def _after_fork_in_child() -> None:
    for database in _open_databases():
        database._recover_in_child()
    _after_fork_in_parent()


@atexit.register
def _empty_logs() -> None:
    """Move what an unclosed database has in its log into the file, which someone may copy by itself."""
    for database in _open_databases():
        if database.file.path and database._connection:
            with suppress(EmulatorError), database.borrowed():  # Its owner may be closing it just now.
                database.file.empty_log()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )

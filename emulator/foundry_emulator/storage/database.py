"""One SQLite connection that any thread or event loop may use.

Statements are built with SQLAlchemy Core, compiled once, and handed straight to aiosqlite. That is
one thread hop a statement, where SQLAlchemy's async engine takes several and belongs to one loop.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
from sqlalchemy import ClauseElement

from ..errors import EmulatorError
from .files import connect
from .schema import DIALECT

T = TypeVar("T")
Row = sqlite3.Row


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Finish `work` for a plain function, whether or not its thread is running an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


class Statement:
    def __init__(self, clause: ClauseElement) -> None:
        compiled = clause.compile(dialect=DIALECT)
        self.sql = str(compiled)
        self.constants = {name: value for name, value in (compiled.params or {}).items() if value is not None}


class Database(aiosqlite.Connection):
    def __init__(self, path: Path | None) -> None:
        super().__init__(lambda: connection, iter_chunk_size=64)
        connection = connect(path)
        self.generation = 0  # how often the content has been replaced as a whole
        self.has_one_loop = False  # set by an owner whose only event loop can afford to wait for SQLite
        self._thread.daemon = True  # a program that never closes the emulator must still exit
        blocking(self.__aenter__())

    async def rows(self, statement: Statement, **parameters: object) -> list[Row]:
        parameters = {**statement.constants, **parameters}
        return await self.call(lambda connection: connection.execute(statement.sql, parameters).fetchall())

    async def row(self, statement: Statement, **parameters: object) -> Row | None:
        return next(iter(await self.rows(statement, **parameters)), None)

    async def call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` on the database thread, with no other statement in between."""
        if not self._running:
            raise EmulatorError("The emulator is closed.")
        if self.has_one_loop:
            await asyncio.sleep(0)
            return work(self._conn)
        connection, outcome = self._conn, Future[T]()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work(connection))
                except Exception as error:
                    outcome.set_exception(error)

        # aiosqlite's thread dies if it reports to a loop that has closed, so it is given none to report to.
        self._tx.put_nowait((None, run))
        return await asyncio.wrap_future(outcome)

    async def copy(self) -> sqlite3.Connection:
        """The whole database, in memory."""
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        await self.call(lambda connection: connection.backup(copy))
        return copy

    async def replace_with(self, copy: sqlite3.Connection) -> None:
        await self.call(copy.backup)
        self.generation += 1

    async def clear(self) -> None:
        with closing(connect(None)) as empty:
            await self.replace_with(empty)

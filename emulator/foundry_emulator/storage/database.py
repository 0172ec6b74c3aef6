"""One SQLite connection that any thread or event loop may use.

Statements are built with SQLAlchemy Core, compiled once, and handed straight to aiosqlite. That is
one thread hop a statement, where SQLAlchemy's async engine takes several and belongs to one loop.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar, cast

import aiosqlite
from sqlalchemy import ClauseElement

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
        self._thread.daemon = True  # a program that never closes the emulator must still exit
        blocking(self.__aenter__())

    async def rows(self, statement: Statement, **parameters: object) -> list[Row]:
        parameters = {**statement.constants, **parameters}
        return await self.call(lambda connection: connection.execute(statement.sql, parameters).fetchall())

    async def row(self, statement: Statement, **parameters: object) -> Row | None:
        return next(iter(await self.rows(statement, **parameters)), None)

    async def call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` on the database thread, with no other statement in between."""
        execute = cast(Callable[..., Coroutine[Any, Any, T]], self._execute)
        try:
            return await execute(work, self._conn)
        except asyncio.CancelledError:
            # aiosqlite's thread dies if it reports to a closed loop, so wait until it has reported.
            await execute(lambda: None)
            raise

    async def copy(self) -> sqlite3.Connection:
        """The whole database, in memory."""
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        await self.call(lambda connection: connection.backup(copy))
        return copy

    async def replace_with(self, copy: sqlite3.Connection) -> None:
        await self.call(copy.backup)

    async def clear(self) -> None:
        with closing(connect(None)) as empty:
            await self.replace_with(empty)

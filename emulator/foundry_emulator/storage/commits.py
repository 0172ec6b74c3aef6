"""Lets the writes that wait for the disk share one commit, since each commit waits for a flush."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

import aiosqlite

Outcome = Iterable[sqlite3.Row] | BaseException
Exclusive = Callable[[], AbstractAsyncContextManager[aiosqlite.Connection | None]]


class _Write(NamedTuple):
    sql: str
    parameters: dict[str, object]
    outcome: asyncio.Future[list[sqlite3.Row]]


class GroupCommit:
    """No write waits for company: a group is whatever arrived while the one before was being committed."""

    def __init__(self) -> None:
        self._waiting: list[_Write] = []
        self._committer: asyncio.Task[None] | None = None

    async def execute(
        self, exclusive: Exclusive, sql: str, parameters: dict[str, object]
    ) -> list[sqlite3.Row]:
        """Return a write's rows once it is on the disk. `exclusive` keeps reads from seeing it sooner."""
        write = _Write(sql, parameters, asyncio.get_running_loop().create_future())
        self._waiting.append(write)
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_all(exclusive))
        return await write.outcome

    async def _commit_all(self, exclusive: Exclusive) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                async with exclusive() as connection:
                    assert connection
                    outcomes = await _commit(connection, group)
            except Exception as error:
                outcomes = [error] * len(group)
            for write, outcome in zip(group, outcomes, strict=True):
                _settle(write, outcome)
        self._committer = None


async def _commit(connection: aiosqlite.Connection, group: list[_Write]) -> list[Outcome]:
    """Return the outcome of each write, or raise if they cannot all be trusted."""
    writes = [connection.execute_fetchall(write.sql, write.parameters) for write in group]
    if len(writes) == 1:
        return [await writes[0]]
    # They are all queued at once, so that the group costs one wait for aiosqlite's thread.
    began, *outcomes, committed = await asyncio.gather(
        connection.execute_fetchall("BEGIN IMMEDIATE"),
        *writes,
        connection.execute_fetchall("COMMIT"),
        return_exceptions=True,
    )
    if isinstance(committed, BaseException):
        await connection.rollback()
        # A full disk ends the transaction, and COMMIT then complains only that there is none.
        causes = [outcome for outcome in (began, *outcomes) if isinstance(outcome, sqlite3.OperationalError)]
        raise causes[0] if causes else committed
    return outcomes


def _settle(write: _Write, outcome: Outcome) -> None:
    if write.outcome.cancelled():
        return
    if isinstance(outcome, BaseException):
        write.outcome.set_exception(outcome)
    else:
        write.outcome.set_result(list(outcome))

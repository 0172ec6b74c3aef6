"""Holds one SQLite connection that any thread or event loop may use.

Statements are built with SQLAlchemy Core, compiled once, and run on the database's own thread, so no
event loop waits for SQLite. SQLAlchemy's async engine takes several thread switches for a statement, and
belongs to one loop.
"""

import asyncio
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from sqlalchemy import ClauseElement

from ..errors import EmulatorError
from ..paths import embedded_database
from .expiry import Expiry
from .files import connect, reconnect
from .schema import DIALECT

P = ParamSpec("P")
T = TypeVar("T")
Row = sqlite3.Row
Jobs = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]

MAX_BATCH = 32  # An answer waits for the rest of its batch.


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Finish `work` for a plain function, whether or not its thread is running an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


class Statement:
    def __init__(self, clause: ClauseElement) -> None:
        compiled = clause.compile(dialect=DIALECT)
        self.sql = str(compiled)
        self.constants = {name: value for name, value in (compiled.params or {}).items() if value is not None}


class Database:
    def __init__(self, path: Path | None, *, own_thread: bool = True) -> None:
        self.generation = 0  # This counts how often the content has been replaced as a whole.
        self._path = None if path is None or str(path) == ":memory:" else path.absolute()
        self.is_embedded = self._path is not None and self._path.resolve() == embedded_database().resolve()
        self.expiry = Expiry(by_real_time=self.is_embedded)
        self._lock = threading.Lock()
        self._holder: int | None = None  # This thread has the lock.
        self._closed = False
        self._own_thread = own_thread
        self._connection: sqlite3.Connection | None = None
        with _REGISTERING:
            _DATABASES.add(self)
        with self._lock:
            self._connection = connect(path)
        self._start_thread()

    @property
    def connection(self) -> sqlite3.Connection:
        """Only a function given to `run` may use the connection."""
        assert self._holder == threading.get_ident()
        if self._connection is None:
            if self._closed or self._path is None:
                raise EmulatorError("The emulator is closed.")
            self._connection = reconnect(self._path)
        return self._connection

    def rows(self, statement: Statement, **parameters: object) -> list[Row]:
        """Run a statement, from a function given to `run`."""
        return self.connection.execute(statement.sql, {**statement.constants, **parameters}).fetchall()

    def row(self, statement: Statement, **parameters: object) -> Row | None:
        """Run a statement as `rows` does, and give its first row."""
        return next(iter(self.rows(statement, **parameters)), None)

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function on the database's thread, with no other statement in between."""
        if self._closed:
            raise EmulatorError("The emulator is closed.")
        return await self._on_thread(partial(work, *args, **kwargs))

    async def call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run a function as `run` does, and hand it the connection."""
        return await self.run(lambda: work(self.connection))

    async def copy(self) -> sqlite3.Connection:
        """Copy the whole database into memory."""

        def copy_of(connection: sqlite3.Connection) -> sqlite3.Connection:
            connection.backup(copy := sqlite3.connect(":memory:", check_same_thread=False))
            return copy

        return await self.call(copy_of)

    async def replace_with(self, copy: sqlite3.Connection) -> None:
        await self.call(copy.backup)
        self.generation += 1

    async def clear(self) -> None:
        with closing(connect(None)) as empty:
            await self.replace_with(empty)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self._on_thread(self._disconnect)
            self._stop_thread()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _start_thread(self) -> None:
        """Start the thread as a daemon, since a program that never closes the emulator must still exit."""
        self._pid = os.getpid()
        self._jobs: Jobs | None = None
        jobs: Jobs = SimpleQueue()
        self._stop_thread = weakref.finalize(self, jobs.put, None)
        self._stop_thread.atexit = False
        if not self._own_thread:
            return
        with suppress(RuntimeError):  # Python 3.12 starts no thread once it is exiting.
            threading.Thread(target=_serve, args=[jobs], name="foundry-database", daemon=True).start()
            self._jobs = jobs

    async def _on_thread(self, work: Callable[[], T]) -> T:
        if self._pid != os.getpid():
            self._start_thread()
        if self._jobs is None:
            return self._locked(work)
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((partial(self._locked, work), outcome))
        return await outcome

    def _locked(self, work: Callable[[], T]) -> T:
        with self._lock:
            self._holder = threading.get_ident()
            try:
                return work()
            finally:
                self._holder = None


def _serve(jobs: Jobs) -> None:
    while _run_batch(jobs):
        pass


def _run_batch(jobs: Jobs) -> bool:
    """Run the jobs that are waiting, and return False once the thread is told to stop."""
    batch = [jobs.get() for _ in range(min(jobs.qsize(), MAX_BATCH) or 1)]
    # Waking a loop costs about as much as a statement, so it is not woken between the jobs.
    answers = [(outcome, _run(work, outcome)) for work, outcome in filter(None, batch) if not outcome.done()]
    for outcome, answer in answers:
        with suppress(RuntimeError):  # The caller's loop may have closed.
            outcome.get_loop().call_soon_threadsafe(answer)
    return all(batch)


def _run(work: Callable[[], T], outcome: asyncio.Future[T]) -> Callable[[], object]:
    """Do the work, and return what gives its outcome to a caller that is still waiting."""
    try:
        settle = partial(outcome.set_result, work())
    except Exception as error:
        settle = partial(outcome.set_exception, error)
    return lambda: outcome.done() or settle()


# A file's connection must not cross a fork. The child would believe that it holds the parent's locks, and
# the parent, on closing, would delete the write-ahead log to which the child is still writing.
_DATABASES: weakref.WeakSet[Database] = weakref.WeakSet()
_REGISTERING = threading.Lock()
_FORKING = ExitStack()


def _disconnect_files() -> None:
    _REGISTERING.acquire()
    for database in list(_DATABASES):
        _FORKING.enter_context(database._lock)
        if database._path:
            database._disconnect()


def _resume() -> None:
    _FORKING.close()
    _REGISTERING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_disconnect_files, after_in_parent=_resume, after_in_child=_resume)

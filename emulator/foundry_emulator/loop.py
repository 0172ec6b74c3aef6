"""Runs the one background event loop of a process, which the emulator and the saver share.

Callers' loops come and go, but a connection needs one that outlives it: aiosqlite's thread dies if a loop
closes while it waits for a statement. There is just one, since gevent's threads can run no second loop.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from .errors import EmulatorError

T = TypeVar("T")


class _LoopThread(threading.Thread):
    """It is a daemon, as is each thread that it starts, so none of them keeps a program from exiting."""

    def __init__(self) -> None:
        super().__init__(name="foundry-statestore", daemon=True)
        self.loop = asyncio.new_event_loop()

    def run(self) -> None:
        while True:
            # A task that calls `sys.exit` stops its loop. Its caller is told, and all others must go on.
            with suppress(SystemExit):
                self.loop.run_forever()


_threads: dict[int, _LoopThread] = {}  # By process id, since a forked child inherits no running thread.


def shared_loop() -> asyncio.AbstractEventLoop:
    """Return the process's background loop, which starts at the first call and never stops.

    Raises `EmulatorError` if Python refuses to start its thread.
    """
    pid = os.getpid()
    if pid not in _threads:
        _start(pid)
    return _threads[pid].loop


def is_on_shared_loop() -> bool:
    """Tell whether the caller runs on the shared loop, where a blocking call would never return."""
    # Under gevent, `get_running_loop` gives this loop to every greenlet.
    return threading.current_thread() is _threads.get(os.getpid())


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the shared loop, in the caller's context, and wait for its result.

    Raises `EmulatorError` if it is called on that loop, which would wait for itself for ever.
    """
    try:
        if is_on_shared_loop():
            raise EmulatorError(
                "A blocking call was made on the event loop that has to serve it, as from inside a"
                " transport. Make it through asyncio.to_thread."
            )
        outcome = asyncio.run_coroutine_threadsafe(work, shared_loop())
    except EmulatorError:
        work.close()
        raise
    try:
        return outcome.result()
    finally:
        outcome.cancel()  # After Ctrl-C, the work must not go on unseen.


async def run_shared(work: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on the shared loop, from that loop or any other."""
    if is_on_shared_loop():
        return await work
    try:
        outcome = asyncio.run_coroutine_threadsafe(work, shared_loop())
    except EmulatorError:
        work.close()
        raise
    return await asyncio.wrap_future(outcome)


def no_thread(error: RuntimeError) -> EmulatorError:
    """Return the error for a thread that Python refused to start."""
    return EmulatorError(
        f"Python would not start a thread: {error}. Python 3.12.0 to 3.12.2 start none in an exit handler."
        " Make the first call before the program exits, or upgrade Python."
    )


def _start(pid: int) -> None:
    # `setdefault` picks one of several racing callers. A lock could be inherited, held, by a forked child.
    thread = _LoopThread()
    if _threads.setdefault(pid, thread) is not thread:
        thread.loop.close()
        return
    try:
        thread.start()
    except RuntimeError as error:
        del _threads[pid]
        thread.loop.close()
        raise no_thread(error) from None

"""Serving aiohttp applications from a thread, for callers that may have no event loop."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Coroutine
from contextlib import ExitStack
from typing import Any, TypeVar

from aiohttp import web

from ..errors import EmulatorError

SHUTDOWN_SECONDS = 2
MAX_URL_BYTES = 65_536

T = TypeVar("T")


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise EmulatorError(f"Cannot listen on {host} port {port}: {error}") from None


class ServingThread:
    """An event loop that runs, with all that it serves, until `stack` is closed."""

    def __init__(self, stack: ExitStack) -> None:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop, stop = runner.get_loop(), asyncio.Event()
        self._stack = stack

        def run() -> None:
            with runner:
                runner.run(stop.wait())

        thread = threading.Thread(target=run, name="foundry-emulator", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self.loop.call_soon_threadsafe, stop.set)

    def serve(
        self, app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None = None, **options: Any
    ) -> None:
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS, max_line_size=MAX_URL_BYTES, **options
        )
        self._wait_for(runner.setup())
        self._stack.callback(lambda: self._wait_for(runner.cleanup()))
        self._wait_for(web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start())

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

"""Serves aiohttp applications from a thread, for callers that may have no event loop."""

import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..errors import EmulatorError
from ..loop import run_blocking

SHUTDOWN_SECONDS = 2
MAX_URL_BYTES = 65_536
MAX_HEADER_BYTES = 262_144  # A browser sends the cookies of every server that it has met on 127.0.0.1.

logger = logging.getLogger("foundry_emulator.server")
# A client that sends broken HTTP is told so in a 400. It is no failure of ours, to log with a traceback.
logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise an `EmulatorError` that names the address."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise EmulatorError(f"Cannot listen on {host} port {port}: {error}") from None


def listen_or_any(host: str, port: int) -> socket.socket:
    """Listen on this port, or on a free one when it is busy."""
    try:
        return listen(host, port)
    except EmulatorError:
        return listen(host, 0)


def serve(
    app: web.Application,
    listener: socket.socket,
    stack: ExitStack,
    tls: ssl.SSLContext | None = None,
    **options: Any,
) -> None:
    """Serve an application from the shared loop's thread, until `stack` is closed."""
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=logger,
        shutdown_timeout=SHUTDOWN_SECONDS,
        max_line_size=MAX_URL_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        handler_cancellation=True,  # An agent or a model stops its work when it sees its caller leave.
        **options,
    )
    run_blocking(runner.setup())
    stack.callback(lambda: run_blocking(runner.cleanup()))
    assert runner.server
    runner.server.request_handler = partial(_with_readable_expect, runner.server.request_handler)
    run_blocking(web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start())


async def _with_readable_expect(
    handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], request: web.BaseRequest
) -> web.StreamResponse:
    # aiohttp quotes an unknown Expect before any middleware runs, and answers 500 if it is not UTF-8.
    if not request.headers.get("Expect", "").isascii():
        raise web.HTTPExpectationFailed(text="Unknown Expect.")
    return await handle(request)

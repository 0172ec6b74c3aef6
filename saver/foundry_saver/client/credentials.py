"""A user's credential is asked for tokens on an event loop where it can answer.

An async credential's connections belong to the event loop on which it was first used, and it raises
`RuntimeError` on any other. Users share one with their other clients, so it is asked on their loop if at
all possible.

That loop may have ended, as after `asyncio.run`, or be blocked by the very call that needs the token.
azure-core has no way to move a credential to another loop, and one that has connected cannot be copied.
So it is pickled while it is still unused, and a copy made from that answers when no loop can. The pickle
never leaves this process. `copy.deepcopy` would not do: it fails halfway through the event loop of a
credential that has connected, and the half-made loop prints a traceback when it is collected.
"""

import asyncio
import inspect
import pickle
from contextlib import suppress
from functools import partial
from typing import Any, cast

from azure.core.credentials import AccessToken, TokenProvider
from azure.core.credentials_async import AsyncTokenProvider

from ..errors import ConfigurationError
from .concurrency import CALLER_LOOP, Work, off_loop

Credential = AsyncTokenProvider | TokenProvider

BLOCKED_LOOP_SECONDS = 1


class UserCredential:
    """Asks a credential, sync or async, where it can answer, and never closes it."""

    def __init__(self, credential: Credential) -> None:
        self._credential: Any = credential
        self._loop: asyncio.AbstractEventLoop | None = None  # Where it last answered.
        self._pickled: bytes | None = None
        method = getattr(credential, "get_token", None) or getattr(credential, "get_token_info", None)
        if method is None:
            raise ConfigurationError(
                f"A credential needs get_token or get_token_info, which a {type(credential).__name__} lacks."
            )
        self._is_async = inspect.iscoroutinefunction(method)
        if self._is_async:
            with suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()
            with suppress(Exception):  # Without a copy, only the original is asked.
                self._pickled = pickle.dumps(credential)

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        """Try the caller's loop, the one that last answered and the current one, and then the copy."""
        ask = partial(_ask, self._credential, scopes, options)
        if not self._is_async:
            return cast(AccessToken, await off_loop(ask))
        failure: Exception | None = None
        for loop in dict.fromkeys([CALLER_LOOP.get(), self._loop, asyncio.get_running_loop()]):
            try:
                if loop and await _responds(loop):
                    token = await _ask_on(loop, ask())
                    self._loop = loop
                    return token
            except RuntimeError as error:
                failure = error
        if self._pickled is not None:
            with suppress(RuntimeError):
                return await _ask_once(pickle.loads(self._pickled), scopes, options)
        raise ConfigurationError(
            "The async credential gave no token: the event loop that it belongs to has ended or is blocked. "
            "Give a sync credential, which needs no loop."
        ) from failure


async def _ask_on(loop: asyncio.AbstractEventLoop, work: Work[AccessToken]) -> AccessToken:
    """Ask on a loop that may end meanwhile. It would then never answer, so that raises `RuntimeError`."""
    asking = None
    try:
        asking = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
        while not asking.done() and not loop.is_closed():
            await asyncio.wait([asking], timeout=BLOCKED_LOOP_SECONDS)
        if not asking.done() or asking.cancelled():
            raise RuntimeError("The credential's event loop has ended.")
        return asking.result()
    finally:
        if asking:
            asking.cancel()
        if loop.is_closed():
            work.close()  # It may never have begun, and Python would warn of that.


async def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    """Tell whether a loop is running, and is not blocked."""
    if loop in (CALLER_LOOP.get(), asyncio.get_running_loop()):
        return True
    if not loop.is_running():
        return False
    answered = asyncio.Event()
    loop.call_soon_threadsafe(_set_from_afar, asyncio.get_running_loop(), answered)
    with suppress(TimeoutError):
        await asyncio.wait_for(answered.wait(), BLOCKED_LOOP_SECONDS)
    return answered.is_set()


def _set_from_afar(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    if not loop.is_closed():
        loop.call_soon_threadsafe(event.set)


def _ask(credential: Any, scopes: tuple[str, ...], options: dict[str, Any]) -> Any:
    """Call whichever of azure-core's two protocols the credential has."""
    if hasattr(credential, "get_token"):
        return credential.get_token(*scopes, **options)
    return credential.get_token_info(*scopes, options=options)


async def _ask_once(credential: Any, scopes: tuple[str, ...], options: dict[str, Any]) -> AccessToken:
    try:
        token: AccessToken = await _ask(credential, scopes, options)
        return token
    finally:
        if hasattr(credential, "close"):
            await credential.close()

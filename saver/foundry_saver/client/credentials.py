"""Getting tokens from a user's credential.

An async credential's connections belong to the event loop on which it was first used, and it raises
`RuntimeError` on any other. Users share one with their other clients, so it is asked on their loop if at
all possible.
"""

import asyncio
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from azure.core.credentials import AccessToken, TokenCredential
from azure.core.credentials_async import AsyncTokenCredential

from ..errors import ConfigurationError
from .concurrency import CALLER_LOOP, off_loop

Credential = AsyncTokenCredential | TokenCredential

BLOCKED_LOOP_SECONDS = 1


class EmulatorCredential:
    """An emulator accepts any token."""

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return AccessToken("emulator", 2**37)


class UserCredential:
    """Asks a credential, sync or async, where it can answer, and never closes it."""

    def __init__(self, credential: Credential) -> None:
        self._credential: Any = credential
        self._loop: asyncio.AbstractEventLoop | None = None  # where it last answered, or was handed in
        self._unused_copy: bytes | None = None
        self._is_async = inspect.iscoroutinefunction(getattr(credential, "get_token", None))
        if self._is_async:
            with suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()
            with suppress(Exception):  # azure-identity's can be pickled, until they have connected
                self._unused_copy = pickle.dumps(credential)

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        ask: Callable[[], Any] = partial(self._credential.get_token, *scopes, **options)
        if not self._is_async:
            return cast(AccessToken, await off_loop(ask))
        failure: Exception | None = None
        for loop in dict.fromkeys([CALLER_LOOP.get(), self._loop, asyncio.get_running_loop()]):
            try:
                if loop and await _responds(loop):
                    token: AccessToken = await asyncio.wrap_future(
                        asyncio.run_coroutine_threadsafe(ask(), loop)
                    )
                    self._loop = loop
                    return token
            except RuntimeError as error:
                failure = error
        # Its loop has ended, or this very call is blocking it.
        if self._unused_copy is not None:
            with suppress(RuntimeError):
                return await _ask_once(pickle.loads(self._unused_copy), scopes, options)
        raise ConfigurationError(
            "The async credential failed on every event loop that could ask it (RuntimeError). "
            "Give a sync credential, which needs no loop."
        ) from failure


async def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    if loop in (CALLER_LOOP.get(), asyncio.get_running_loop()):
        return True
    if not loop.is_running():
        return False
    here, answered = asyncio.get_running_loop(), asyncio.Event()
    loop.call_soon_threadsafe(lambda: here.is_closed() or here.call_soon_threadsafe(answered.set))
    with suppress(TimeoutError):
        await asyncio.wait_for(answered.wait(), BLOCKED_LOOP_SECONDS)
    return answered.is_set()


async def _ask_once(credential: Any, scopes: tuple[str, ...], options: dict[str, Any]) -> AccessToken:
    try:
        token: AccessToken = await credential.get_token(*scopes, **options)
        return token
    finally:
        if close := getattr(credential, "close", None):
            await close()

"""One azure-core pipeline, with retries. Azure's exceptions are translated here and go no further.

Every request is retried, POST included. A write whose reply was lost therefore comes back as a
conflict with itself, and whoever sent it must look at what is stored before concluding anything.
"""

import asyncio
import inspect
import json
import ssl
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, cast

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.core.pipeline import AsyncPipeline
from azure.core.pipeline.policies import AsyncBearerTokenCredentialPolicy, DistributedTracingPolicy
from azure.core.rest import HttpRequest

from ..errors import AccessDeniedError, ConfigurationError, StoreUnavailableError
from .target import Target
from .worker import CALLER_LOOP

Json = dict[str, Any]

SCOPE = "https://ai.azure.com/.default"
MAX_FAILURES = 10  # throttling is not counted: only the time limit bounds it
TIME_LIMIT_SECONDS = 60
ATTEMPT_TIMEOUT_SECONDS = 20
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2


class Reply(NamedTuple):
    status: int
    body: Json


class _Transient(Exception):
    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


class Connection:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._headers = {"Accept": "application/json", "User-Agent": "foundry-statestore", **target.headers}
        self._resources = AsyncExitStack()
        credential, self._transport = target.open(self._resources)
        # Sync and async callers share a pool but not a token. A sync call may be blocking the very loop
        # on which an async call is waiting for one, so it must never queue behind that call.
        self._sync_pipeline = self._async_pipeline = self._pipeline(credential)
        if credential is target.credential:
            self._sync_pipeline, self._async_pipeline = (
                self._pipeline(_Borrowed(credential)) for _ in range(2)
            )

    async def close(self) -> None:
        await self._resources.aclose()

    async def pause(self, failures: int, salt: str, *, at_least_seconds: float = 0) -> float:
        """Back off, and say for how long. The jitter follows from `salt`, so that a seeded run repeats."""
        jitter = 0.5 + zlib.crc32(f"{failures}{salt}".encode()) / 2**33
        seconds = at_least_seconds + jitter * min(FIRST_PAUSE_SECONDS * 2**failures, LONGEST_PAUSE_SECONDS)
        await self._transport.sleep(seconds)  # free on an emulator's manual clock
        return float(seconds)

    async def send(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: Json | None
    ) -> Reply:
        url = f"{self._target.url}{path}?api-version={self._target.api_version}{query}"
        headers = {**self._headers, **headers}
        content = None
        if body is not None:
            headers["Content-Type"] = "application/json"
            content = json.dumps(body, separators=(",", ":")).encode()

        failures, spent_seconds = 0, 0.0
        while True:
            started = time.monotonic()
            try:
                return await self._attempt(HttpRequest(method, url, headers=headers, content=content))
            except _Transient as failure:
                cause, wait_seconds = str(failure), failure.retry_after_seconds
            spent_seconds += time.monotonic() - started
            failures += not (wait_seconds and cause == "HTTP 429")
            if failures == MAX_FAILURES or spent_seconds + wait_seconds > TIME_LIMIT_SECONDS:
                raise StoreUnavailableError(
                    f"State Store is unavailable ({cause}), and retrying did not help. Try again later."
                )
            spent_seconds += await self.pause(max(failures - 1, 0), path, at_least_seconds=wait_seconds)

    def _pipeline(self, credential: Any) -> AsyncPipeline[Any, Any]:
        policies: list[Any] = [
            AsyncBearerTokenCredentialPolicy(credential, SCOPE),
            DistributedTracingPolicy(),
        ]
        return AsyncPipeline(self._transport, policies)

    async def _attempt(self, request: HttpRequest) -> Reply:
        pipeline = self._async_pipeline if CALLER_LOOP.get() else self._sync_pipeline
        try:
            async with asyncio.timeout(ATTEMPT_TIMEOUT_SECONDS):
                response = (await pipeline.run(request)).http_response
        except ClientAuthenticationError as error:
            raise AccessDeniedError(
                f"No token for State Store could be had ({type(error).__name__}). "
                "Sign in, or give the saver a credential that works here."
            ) from None
        except (AzureError, OSError) as error:
            if isinstance(getattr(error, "inner_exception", error), ssl.SSLCertVerificationError):
                raise ConfigurationError(
                    "State Store's TLS certificate is not trusted. For an emulator, "
                    "set SSL_CERT_FILE before Python starts, or use `foundry-emulator run`."
                ) from None
            raise _Transient(f"no reply: {type(error).__name__}") from None

        status = response.status_code
        if status in (408, 429) or status >= 500:
            retry_after = response.headers.get("Retry-After", "")
            raise _Transient(f"HTTP {status}", int(retry_after) if retry_after.isdecimal() else 0)
        if status in (401, 403):
            raise AccessDeniedError(
                f"State Store denied access (HTTP {status}). Check that the identity has a role "
                "on the project and, in a hosted agent, that the call is made while serving a request."
            )
        try:
            return Reply(status, dict(json.loads(response.content)))
        except (TypeError, ValueError):
            if status < 300:
                raise _Transient("a reply that is not a JSON object") from None
            return Reply(status, {})


class _Borrowed:
    """A user's credential. An async one has connections on the user's loop, so that is where it is asked."""

    def __init__(self, credential: Any) -> None:
        self._get_token: Callable[..., Any] = credential.get_token

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        asking: Any
        if not inspect.iscoroutinefunction(self._get_token):
            asking = asyncio.to_thread(self._get_token, *scopes, **options)
        elif loop := CALLER_LOOP.get():
            asking = asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self._get_token(*scopes, **options), loop)
            )
        else:
            asking = self._get_token(*scopes, **options)
        return cast(AccessToken, await asking)

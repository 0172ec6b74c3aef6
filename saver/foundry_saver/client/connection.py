"""One azure-core pipeline, with retries. Azure's exceptions are translated here and go no further.

Every request is retried, POST included. A write whose reply was lost therefore comes back as a
conflict with itself, and whoever sent it must look at what is stored before concluding anything.
"""

import asyncio
import inspect
import json
import logging
import ssl
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Self, cast

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.core.pipeline import AsyncPipeline
from azure.core.pipeline.policies import AsyncBearerTokenCredentialPolicy, DistributedTracingPolicy
from azure.core.rest import HttpRequest

from ..errors import AccessDeniedError, ConfigurationError, SaverError, StoreUnavailableError
from .concurrency import Work
from .endpoint import Endpoint
from .loop import CALLER_LOOP

Json = dict[str, Any]

logger = logging.getLogger("foundry_saver")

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
    """Belongs to the event loop of its first request, which opens it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._headers = {"Accept": "application/json", "User-Agent": "foundry-statestore", **endpoint.headers}
        self._resources = AsyncExitStack()
        self._background: set[asyncio.Task[None]] = set()
        self._sdk_prefix: str | None = None
        self._opened = self._closed = False

    def warn_of_sdk_files(self, start_of_names: str) -> None:
        """On opening an embedded database, log if the Azure SDK's files hold such stores and it does not."""
        self._sdk_prefix = start_of_names

    def spawn(self, work: Work[object]) -> None:
        """Start work that nobody awaits. Closing waits for it, and a failure is only logged."""
        self._background.add(task := asyncio.create_task(_logging_failure(work)))
        task.add_done_callback(self._background.discard)

    async def aclose(self) -> None:
        while self._background:
            await asyncio.wait(self._background)
        self._closed = True
        await self._resources.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _open(self) -> None:
        if self._closed:
            raise SaverError("The saver was closed while this call was in progress.")
        if self._opened:
            return
        credential, self._transport = self.endpoint.open(self._resources)
        if self.endpoint.database and self._sdk_prefix:
            from .embedded import mention_sdk_files

            mention_sdk_files(self.endpoint.database, self._sdk_prefix)
        # Sync and async callers share a pool but not a token. A sync call may be blocking the very loop
        # on which an async call is waiting for one, so it must never queue behind that call.
        self._sync_pipeline = self._async_pipeline = self._pipeline(credential)
        if credential is self.endpoint.credential:
            self._sync_pipeline, self._async_pipeline = (
                self._pipeline(_Borrowed(credential)) for _ in range(2)
            )
        self._opened = True

    async def pause(self, failures: int, salt: str, *, at_least_seconds: float = 0) -> float:
        """Back off, and say for how long. The jitter follows from `salt`, so that a seeded run repeats."""
        self._open()
        jitter = 0.5 + zlib.crc32(f"{failures}{salt}".encode()) / 2**33
        seconds = at_least_seconds + jitter * min(FIRST_PAUSE_SECONDS * 2**failures, LONGEST_PAUSE_SECONDS)
        await self._transport.sleep(seconds)  # free on an emulator's manual clock
        return float(seconds)

    async def send(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: Json | None
    ) -> Reply:
        self._open()
        url = f"{self.endpoint.url}{path}?api-version={self.endpoint.api_version}{query}"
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


async def _logging_failure(work: Work[object]) -> None:
    try:
        await work
    except SaverError as error:
        logger.warning("Background work failed: %s", error)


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

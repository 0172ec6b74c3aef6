"""A pipeline sends requests through azure-core, and owns whatever had to be opened for that."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from azure.core.pipeline import AsyncPipeline, PipelineResponse
from azure.core.pipeline.policies import (
    AsyncBearerTokenCredentialPolicy,
    CustomHookPolicy,
    DistributedTracingPolicy,
)
from azure.core.rest import HttpRequest
from azure.core.settings import settings

from ..errors import ConfigurationError
from .concurrency import CALLER_LOOP
from .embedded import open_embedded, stand_in
from .endpoint import Endpoint, Transport
from .failures import Transient

SCOPE = "https://ai.azure.com/.default"
SIGN_IN_SECONDS = 300  # A person may have to answer in a browser.


class Pipeline:
    """Making a pipeline may import and read files, so do it off the loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._resources = AsyncExitStack()
        self._options: dict[str, Any] = {}
        credential = endpoint.credential or self._default_credential(endpoint)
        self.transport = endpoint.transport or self._own_transport(endpoint)
        # Sync and async callers share a pool but not a token. A sync call may be blocking the very loop
        # on which an async call is waiting for one, so it must never queue behind that call.
        self._for_sync = self._for_async = self._authorized(credential)
        if endpoint.credential:
            self._for_async = self._authorized(credential)

    async def run(self, request: HttpRequest, timeout_seconds: float | None) -> PipelineResponse[Any, Any]:
        """Send a request once. Its time starts when it has a token, so that a slow sign-in can finish."""
        pipeline = self._for_async if CALLER_LOOP.get() else self._for_sync
        if timeout_seconds is None:
            return await pipeline.run(request, **self._options)
        has_token = False

        def start_clock(_: object) -> None:
            nonlocal has_token
            has_token = True
            deadline.reschedule(asyncio.get_running_loop().time() + timeout_seconds)

        try:
            async with asyncio.timeout(SIGN_IN_SECONDS) as deadline:
                return await pipeline.run(request, raw_request_hook=start_clock, **self._options)
        except TimeoutError:
            if has_token:
                raise
            raise Transient("signing in did not finish in time", "Check the credential.") from None

    async def aclose(self) -> None:
        """Close what the pipeline opened itself, and nothing that the user gave it."""
        await self._resources.aclose()

    def _authorized(self, credential: Any) -> AsyncPipeline[Any, Any]:
        policies: list[Any] = [AsyncBearerTokenCredentialPolicy(credential, SCOPE), CustomHookPolicy()]
        if settings.tracing_enabled():
            policies.append(DistributedTracingPolicy())
        return AsyncPipeline(self.transport, policies)

    def _own_transport(self, endpoint: Endpoint) -> Transport:
        if endpoint.database:
            return open_embedded(endpoint.database, self._resources)
        from azure.core.pipeline.transport import AioHttpTransport

        # Left to read the environment, aiohttp looks for a proxy in a thread on every request, and fails
        # if .netrc has a password for the host. So the proxy is looked up here, once.
        if not proxy_bypass(urlsplit(endpoint.url).netloc):
            self._options["proxy"] = getproxies().get("https")
        # `run` has a timer for the whole request, so aiohttp need keep none.
        transport: Transport = AioHttpTransport(
            use_env_settings=False, connection_timeout=None, read_timeout=None
        )
        self._resources.push_async_callback(transport.close)
        return transport

    def _default_credential(self, endpoint: Endpoint) -> Any:
        if endpoint.is_in_process:
            return stand_in()
        from azure.identity.aio import DefaultAzureCredential

        try:
            credential = DefaultAzureCredential()
        except ValueError as error:
            raise ConfigurationError(f"azure-identity is set up wrongly: {error}") from None
        self._resources.push_async_callback(credential.close)
        return credential

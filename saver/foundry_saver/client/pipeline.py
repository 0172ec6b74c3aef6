"""A pipeline sends requests through azure-core, and owns whatever had to be opened for that."""

from contextlib import AsyncExitStack
from typing import Any
from urllib.request import getproxies

from azure.core.pipeline import AsyncPipeline, PipelineResponse
from azure.core.pipeline.policies import AsyncBearerTokenCredentialPolicy, DistributedTracingPolicy
from azure.core.rest import HttpRequest
from azure.core.settings import settings

from ..errors import ConfigurationError
from .concurrency import CALLER_LOOP
from .embedded import open_embedded, stand_in
from .endpoint import Endpoint, Transport

SCOPE = "https://ai.azure.com/.default"


class Pipeline:
    """Making a pipeline may import and read files, so do it off the loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._resources = AsyncExitStack()
        credential = endpoint.credential or (
            stand_in() if endpoint.is_in_process else self._default_credential()
        )
        self.transport = endpoint.transport or self._own_transport(endpoint)
        # Sync and async callers share a pool but not a token. A sync call may be blocking the very loop
        # on which an async call is waiting for one, so it must never queue behind that call.
        self._for_sync = self._for_async = self._authorized(credential)
        if endpoint.credential:
            self._for_async = self._authorized(credential)

    async def run(self, request: HttpRequest) -> PipelineResponse[Any, Any]:
        """Send a request once, with a token."""
        return await (self._for_async if CALLER_LOOP.get() else self._for_sync).run(request)

    async def aclose(self) -> None:
        """Close what the pipeline opened itself, and nothing that the user gave it."""
        await self._resources.aclose()

    def _authorized(self, credential: Any) -> AsyncPipeline[Any, Any]:
        policies: list[Any] = [AsyncBearerTokenCredentialPolicy(credential, SCOPE)]
        if settings.tracing_enabled():
            policies.append(DistributedTracingPolicy())
        return AsyncPipeline(self.transport, policies)

    def _own_transport(self, endpoint: Endpoint) -> Transport:
        if endpoint.database:
            return open_embedded(endpoint.database, self._resources)
        from azure.core.pipeline.transport import AioHttpTransport

        # With its environment settings on, aiohttp looks for a proxy in a thread on every request.
        transport: Transport = AioHttpTransport(use_env_settings="https" in getproxies())
        self._resources.push_async_callback(transport.close)
        return transport

    def _default_credential(self) -> Any:
        from azure.identity.aio import DefaultAzureCredential

        try:
            credential = DefaultAzureCredential()
        except ValueError as error:
            raise ConfigurationError(f"azure-identity is set up wrongly: {error}") from None
        self._resources.push_async_callback(credential.close)
        return credential

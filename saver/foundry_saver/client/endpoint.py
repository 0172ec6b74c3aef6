"""Which State Store to talk to, and with which credential and transport."""

import os
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit
from urllib.request import getproxies

from azure.core.credentials import AccessToken, TokenCredential
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.pipeline.transport import AsyncHttpTransport

from ..errors import ConfigurationError

Credential = AsyncTokenCredential | TokenCredential
Transport = AsyncHttpTransport[Any, Any]

EMBEDDED = "embedded"  # in place of an address
_IN_PROCESS_ENDPOINT = "https://emulator.invalid/api/projects/local"
_AGENT_SCOPE = re.compile(r"(/api/projects/[^/]+/agents/[^/]+)(/endpoint)?$")


class StorageEndpoint(Protocol):
    """The Azure SDK's `FoundryStorageEndpoint`."""

    @property
    def storage_base_url(self) -> str: ...
    @property
    def api_version(self) -> str: ...


@dataclass(frozen=True)
class Endpoint:
    url: str  # of the collection of stores
    api_version: str
    credential: Any  # None for azure-identity's default
    transport: Transport | None
    database: Path | None = None  # of the embedded emulator

    @classmethod
    def choose(
        cls,
        credential: Credential | None = None,
        endpoint: str | StorageEndpoint | None = None,
        api_version: str = "v1",
        transport: Transport | None = None,
    ) -> "Endpoint":
        """An explicit endpoint, else the hosted one, else whatever `transport` reaches, else embedded."""
        if endpoint is None and os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT"):
            endpoint = os.environ.get("FOUNDRY_PROJECT_ENDPOINT")
            if not endpoint:
                raise ConfigurationError(
                    "FOUNDRY_HOSTING_ENVIRONMENT is set, but there is no endpoint. "
                    "Set FOUNDRY_PROJECT_ENDPOINT, or give an endpoint."
                )
        if endpoint == EMBEDDED:
            return cls._embedded(api_version)
        if isinstance(endpoint, str):
            return cls(_stores_url(endpoint), api_version, credential, transport)
        if endpoint is not None:
            return cls(_stores_url(endpoint.storage_base_url), endpoint.api_version, credential, transport)
        if transport is not None:
            return cls(_stores_url(_IN_PROCESS_ENDPOINT), api_version, credential or _Anyone(), transport)
        return cls._embedded(api_version)

    @classmethod
    def _embedded(cls, api_version: str) -> "Endpoint":
        from .embedded import embedded_database

        url = _stores_url(_IN_PROCESS_ENDPOINT)
        return cls(url, api_version, _Anyone(), None, embedded_database().absolute())

    @property
    def address(self) -> str:
        """As a user would give it."""
        return self.url.removesuffix("/state_stores").removesuffix("/storage")

    @property
    def headers(self) -> dict[str, str]:
        agent_scoped = self.url.endswith("/endpoint/state_stores")
        return {"Foundry-Features": "StateStores=V1Preview"} if agent_scoped else {}

    def open(self, resources: AsyncExitStack) -> tuple[Any, Transport]:
        """The credential and the transport. A caller's own credential is not ours to close."""
        credential, transport = self.credential, self.transport
        if self.database is not None:
            from .embedded import open_embedded

            transport = open_embedded(self.database, resources)
        elif transport is None:
            from azure.core.pipeline.transport import AioHttpTransport

            # With its environment settings on, aiohttp looks for a proxy in a thread on every request.
            transport = AioHttpTransport(use_env_settings="https" in getproxies())
        resources.push_async_callback(transport.close)
        if credential is None:
            from azure.identity.aio import DefaultAzureCredential

            try:
                credential = DefaultAzureCredential()
            except ValueError as error:
                raise ConfigurationError(f"azure-identity is set up wrongly: {error}") from None
            resources.push_async_callback(credential.close)
        return credential, transport


class _Anyone:
    """A credential for an emulator, which accepts any token."""

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return AccessToken("emulator", 2**37)


def _stores_url(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
        usable = parts.scheme == "https" and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        usable = False
    if not usable:
        raise ConfigurationError(
            "The endpoint, given or in FOUNDRY_PROJECT_ENDPOINT, must be a project's https address "
            "with no query, ending in /api/projects/NAME."
        )
    path = parts.path.rstrip("/").removesuffix("/state_stores")
    if _AGENT_SCOPE.search(path):
        path = _AGENT_SCOPE.sub(r"\1/endpoint", path)
    elif not path.endswith("/storage") or path.endswith("/projects/storage"):
        path += "/storage"
    return f"https://{parts.netloc}{path}/state_stores"

"""An endpoint says which State Store to talk to, and with which credential and transport."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from azure.core.pipeline.transport import AsyncHttpTransport

from foundry_emulator import EmulatorError, embedded_database, stores_url

from ..errors import ConfigurationError
from .credentials import Credential, UserCredential

Transport = AsyncHttpTransport[Any, Any]

__all__ = ["EMBEDDED", "NEVER_EXPIRES", "Credential", "Endpoint", "StorageEndpoint", "Transport"]

logger = logging.getLogger("foundry_saver")

EMBEDDED = "embedded"  # May be given in place of an address.
NEVER_EXPIRES = -1
HOSTED_TTL_SECONDS = 30 * 86_400
_IN_PROCESS_URL = "https://emulator.invalid/api/projects/local/storage/state_stores"


class StorageEndpoint(Protocol):
    """The Azure SDK's `FoundryStorageEndpoint` has this shape."""

    @property
    def storage_base_url(self) -> str: ...
    @property
    def api_version(self) -> str: ...


@dataclass(frozen=True)
class Endpoint:
    """All that is needed to open a connection."""

    url: str  # Of the collection of stores.
    api_version: str
    credential: UserCredential | None  # Without one, an emulator gets a stand-in, and Azure its default.
    transport: Transport | None
    database: Path | None = None  # The embedded emulator's file.
    is_default: bool = False  # Its user named neither an endpoint nor a transport.

    @classmethod
    def choose(
        cls,
        credential: Credential | None = None,
        endpoint: str | StorageEndpoint | None = None,
        api_version: str = "v1",
        transport: Transport | None = None,
    ) -> "Endpoint":
        """Choose the given endpoint, else the hosted one, else what `transport` reaches, else embedded."""
        given = None if credential is None else UserCredential(credential)
        is_default = endpoint is None and transport is None
        if endpoint is None and os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT"):
            endpoint = os.environ.get("FOUNDRY_PROJECT_ENDPOINT")
            if not endpoint:
                raise ConfigurationError(
                    "FOUNDRY_HOSTING_ENVIRONMENT is set, but there is no endpoint. "
                    "Set FOUNDRY_PROJECT_ENDPOINT, or give an endpoint."
                )
        if endpoint == EMBEDDED or (endpoint is None and transport is None):
            database = embedded_database().absolute()
            return cls(_IN_PROCESS_URL, api_version, None, None, database=database, is_default=is_default)
        if endpoint is None:
            return cls(_IN_PROCESS_URL, api_version, given, transport)
        if isinstance(endpoint, str):
            return cls(_stores_url(endpoint), api_version, given, transport, is_default=is_default)
        return cls(_stores_url(endpoint.storage_base_url), endpoint.api_version, given, transport)

    @classmethod
    def in_process(cls, transport: Transport) -> "Endpoint":
        """Return the endpoint of the emulator behind `transport`, whatever the environment says."""
        return cls(_IN_PROCESS_URL, "v1", None, transport)

    @property
    def is_in_process(self) -> bool:
        """Whether it is an emulator that is reached without a socket."""
        return self.url == _IN_PROCESS_URL

    @property
    def default_ttl_seconds(self) -> int:
        """A developer's own file keeps threads until they are deleted, as `SqliteSaver` does."""
        return NEVER_EXPIRES if self.database else HOSTED_TTL_SECONDS

    @property
    def address(self) -> str:
        """The endpoint as a user would write it."""
        return self.url.removesuffix("/state_stores").removesuffix("/storage")

    @property
    def headers(self) -> dict[str, str]:
        """The headers that every request to this endpoint needs."""
        agent_scoped = self.url.endswith("/endpoint/state_stores")
        return {"Foundry-Features": "StateStores=V1Preview"} if agent_scoped else {}

    def announce(self) -> None:
        """Log where state goes, once in a process. A user who gave a transport knows."""
        if self.database and self.is_default and os.environ.get("FOUNDRY_PROJECT_ENDPOINT"):
            _log_once(
                logging.WARNING,
                f"State is kept in the local file {self.database}, which a container loses when it stops. "
                "FOUNDRY_PROJECT_ENDPOINT is ignored, as FOUNDRY_HOSTING_ENVIRONMENT is not set. "
                "To keep state in that project, pass its address as endpoint.",
            )
        elif self.database:
            _log_once(logging.INFO, f"State is kept in the local file {self.database}.")
        elif not self.transport:
            parts = urlsplit(self.address)
            _log_once(logging.INFO, f"State is kept in State Store at {parts.hostname}{parts.path}.")


@cache
def _log_once(level: int, message: str) -> None:
    logger.log(level, "%s", message)


def _stores_url(endpoint: str) -> str:
    """Refuse a wrong endpoint without quoting it. A query may hold a secret, and a host shows errors."""
    with suppress(EmulatorError):
        url = stores_url(endpoint)
        if not urlsplit(endpoint.strip()).query:
            return url
    raise ConfigurationError(
        "The endpoint, given or in FOUNDRY_PROJECT_ENDPOINT, must be a project's https address "
        "with no query, ending in /api/projects/NAME."
    )

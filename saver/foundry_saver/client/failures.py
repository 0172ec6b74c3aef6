"""A failed request is either tried again or explained to the user.

Azure's exceptions and the store's own messages may quote an address, a token or state. They go no further.
"""

import errno
import math
import socket
import ssl
import zlib
from contextlib import suppress
from typing import Any, TypeVar

from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.core.pipeline import PipelineResponse
from azure.core.pipeline.policies import AsyncRetryPolicy

from ..errors import AccessDeniedError, ConfigurationError, SaverError, StoreUnavailableError

E = TypeVar("E", bound=SaverError)

NETWORK_ERRORS = (AzureError, OSError, zlib.error)

# These failures last until someone acts. They are keyed by the code in the error reply.
_LASTING = {
    "disk_full": "its disk is full. Free some space there",
    "disk_error": "its disk reported an I/O error. Check the disk, and any quota",
    "read_only": "it is read-only. Make the file and its folder writable",
}


class Transient(Exception):
    """This failure may pass, so the request is tried again."""

    def __init__(
        self, cause: str, cure: str = "Try again later.", *, wait_seconds: float = 0, throttled: bool = False
    ) -> None:
        super().__init__(cause)
        self.cure = cure
        self.wait_seconds = wait_seconds
        self.throttled = throttled

    def lasting(self) -> StoreUnavailableError:
        """Return the error for a failure that has outlasted the retries."""
        return StoreUnavailableError(
            f"State Store is unavailable ({self}), and retrying did not help. {self.cure}"
        )


def from_exception(error: Exception) -> SaverError | Transient:
    """Interpret what a transport or a credential raised."""
    if isinstance(error, ClientAuthenticationError):
        return AccessDeniedError(
            f"No token for State Store could be had ({type(error).__name__}). "
            "Sign in, or give a credential that works here."
        )
    inner = getattr(error, "inner_exception", None) or error
    inner = getattr(inner, "os_error", inner)  # aiohttp wraps what the socket raised.
    if isinstance(inner, ssl.SSLCertVerificationError):
        return ConfigurationError(
            "State Store's TLS certificate is not trusted. For an emulator, "
            "set SSL_CERT_FILE before Python starts, or use `foundry-emulator run`."
        )
    if isinstance(inner, socket.gaierror):
        return Transient("its host name was not found", "Check the endpoint, and this machine's DNS.")
    if getattr(inner, "errno", None) == errno.ECONNREFUSED:
        return Transient(
            "the connection was refused",
            "Check the endpoint's host and port, and that its server is running.",
        )
    if isinstance(inner, TimeoutError):
        return Transient("no reply in time")
    return Transient(f"no reply: {type(error).__name__}")


def from_status(response: PipelineResponse[Any, Any], body: dict[str, Any]) -> SaverError | Transient | None:
    """Interpret a failed reply. Return None if the reply is the store's answer, even if that is no."""
    status = response.http_response.status_code
    if status in (401, 403):
        return AccessDeniedError(
            f"State Store denied access (HTTP {status}). Check that the identity has a role "
            "on the project and, in a hosted agent, that the call is made while serving a request."
        )
    if status < 500 and status not in (408, 429):
        return None
    error = body.get("error")
    if reason := _LASTING.get(str(error.get("code")) if isinstance(error, dict) else ""):
        return StoreUnavailableError(
            f"The emulator's database cannot be written, because {reason}. "
            "The embedded one is in AGENTSERVER_STATE_ROOT, or else ~/.agentserver."
        )
    wait_seconds = _retry_after_seconds(response)
    if not wait_seconds:
        return Transient(f"HTTP {status}")
    cure = f"It asks for a wait of {math.ceil(wait_seconds)} s. Try again after that."
    return Transient(f"HTTP {status}", cure, wait_seconds=wait_seconds, throttled=status == 429)


def closed() -> SaverError:
    """Return the error for a call whose connection was closed under it."""
    return SaverError("The saver or store was closed while this call was in progress. Make the call again.")


def with_request_id(error: E, request_id: str) -> E:
    """Add the id of the failed request to an error and to its message."""
    error.request_id = request_id
    error.args = (f"{error} Request id: {request_id}.",)
    return error


def _retry_after_seconds(response: PipelineResponse[Any, Any]) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        seconds = AsyncRetryPolicy().get_retry_after(response) or 0
        return seconds if math.isfinite(seconds) else 0
    return 0

"""A failed request is either tried again or explained to the user.

Azure's exceptions and the store's own messages may quote an address, a token or state. They go no further.
"""

import errno
import math
import os
import socket
import ssl
import zlib
from contextlib import suppress
from typing import Any, TypeVar

from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.core.pipeline import PipelineResponse
from azure.core.pipeline.policies import AsyncRetryPolicy

from foundry_emulator import EmulatorError

from ..errors import AccessDeniedError, ConfigurationError, SaverError, StoreUnavailableError

E = TypeVar("E", bound=SaverError)

NETWORK_ERRORS = (AzureError, OSError, zlib.error, EmulatorError)

# The emulator's error codes for failures that last until someone acts, and so are not retried.
_LASTING = {
    "disk_full": "its disk is full. Free some space there",
    "damaged": "it is damaged. Restore it from a backup, or move it aside to start anew",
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
        return _from_credential(error)
    if isinstance(error, EmulatorError):
        return ConfigurationError(str(error))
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
    if not _may_pass(status):
        return None
    error = body.get("error")
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if code in _LASTING:
        return StoreUnavailableError(
            f"The emulator's database cannot be used, because {_LASTING[code]}. "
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


def _may_pass(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _from_credential(error: ClientAuthenticationError) -> SaverError | Transient:
    """Tell an identity service that is down from a program that has not signed in."""
    if error.status_code:
        is_down = _may_pass(error.status_code)
    else:
        # A chain such as DefaultAzureCredential hides the cause. A platform's identity needs no sign-in.
        is_unreachable = isinstance(error.__cause__, ServiceRequestError | ServiceResponseError)
        is_down = is_unreachable or "IDENTITY_ENDPOINT" in os.environ
    if is_down:
        return Transient(
            "the identity service gave no token",
            "Try again later. If it lasts, check the program's identity.",
        )
    return AccessDeniedError(
        f"No token for State Store could be had ({type(error).__name__}). "
        "Sign in, or give a credential that works here."
    )


def _retry_after_seconds(response: PipelineResponse[Any, Any]) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        seconds = AsyncRetryPolicy().get_retry_after(response) or 0
        return seconds if math.isfinite(seconds) else 0
    return 0

"""Sends the probe's requests, one at a time and within a budget."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError
from azure.core.pipeline import AsyncPipeline, policies
from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import AsyncHttpResponse, HttpRequest

from ...errors import EmulatorError
from ...service.wire import SCOPE, Json

MAX_REQUESTS = 400
RESERVED_REQUESTS = 3  # Kept for deleting what the probe has made.
RETRIES = 3

Transport = AsyncHttpTransport[HttpRequest, AsyncHttpResponse]


class StatusError(EmulatorError):
    """The service answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Refused(StatusError):
    """The service found a request itself at fault. For some questions, that is the answer."""


def compact(body: Json) -> str:
    """Write JSON without spaces, so that its size is known to the byte."""
    return json.dumps(body, separators=(",", ":"))


class Client:
    """A client counts its requests, so that a listing without end cannot keep the probe going."""

    def __init__(self, credential: AsyncTokenCredential, transport: Transport) -> None:
        self.requests = 0
        self.pipeline: AsyncPipeline[Any, Any] = AsyncPipeline(
            transport,
            [
                policies.UserAgentPolicy(sdk_moniker="foundry-emulator-probe"),
                policies.AsyncRetryPolicy(retry_total=RETRIES, retry_backoff_factor=0.25),
                policies.AsyncBearerTokenCredentialPolicy(credential, SCOPE),
            ],
        )

    async def send(
        self,
        method: str,
        base: str,
        path: str,
        headers: Mapping[str, str],
        *,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
    ) -> bytes:
        """Return a reply's body, or raise `EmulatorError`. Past the limit on requests, only deletions go."""
        if method != "DELETE" and self.requests >= MAX_REQUESTS - RESERVED_REQUESTS:
            raise EmulatorError(f"The probe stopped at its limit of {MAX_REQUESTS} requests.")
        self.requests += 1
        request = HttpRequest(
            method,
            f"{base}{path}?{urlencode({'api-version': 'v1', **(query or {})})}",
            headers={"Content-Type": "application/json; charset=utf-8", **headers},
            content=None if body is None else compact(body),
        )
        try:
            # Every request here is safe to repeat, a POST too.
            reply = (await self.pipeline.run(request, retry_on_methods=[method])).http_response
        except (AzureError, ValueError) as error:
            raise EmulatorError(f"Cannot use {base}: {' '.join(str(error).split())}") from None
        # The names are unique, so a conflict is a retry meeting its own first attempt.
        was_created_before = method == "POST" and reply.status_code == 409
        if 200 <= reply.status_code < 300 or was_created_before:
            return bytes(reply.content)
        failure = Refused if reply.status_code in (400, 404, 410, 413, 422) else StatusError
        said = reply.content[:300].decode(errors="replace")
        raise failure(f"{base} answered a {method} with {reply.status_code}: {said}", reply.status_code)

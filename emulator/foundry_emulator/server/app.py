"""The emulator over HTTPS.

The services are on HTTPS, on which Azure's clients insist. A second, plain HTTP port, always
on loopback, stands in for the managed identity endpoint. The controls are on both.
"""

import asyncio
import ipaddress
import os
import secrets
import ssl
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from azure.core.pipeline.transport import AioHttpTransport

from ..base import BaseEmulator
from ..service.routing import largest_body_bytes
from ..service.wire import Request, bad_request, with_request_id
from .certificates import Certificates
from .control import PREFIX, Controls, control_app
from .guard import Guard, same_secret
from .listening import ServingThread, listen, listen_or_any

INSPECTOR_PORT = 8444  # `http_port=None` prefers this one, so that bookmarks outlast a restart.
LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
TOKEN_LIFETIME_SECONDS = 86_400
TOKEN_PATH = "/msi/token"

# What Azure's and LangChain's libraries need in order to stay on this machine.
NO_TELEMETRY = {
    "APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL": "true",
    "APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED": "true",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "otel",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
}


class Server:
    """Serves an emulator from a thread of its own, from construction until `close()`."""

    def __init__(
        self,
        emulator: BaseEmulator,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        http_port: int | None = 0,
        names: Sequence[str] = (),
        certificates: Path | None = None,
        control_token: str | None = None,
    ) -> None:
        self.emulator = emulator
        self.credential = emulator.credential
        self._identity_secret = secrets.token_urlsafe()
        with ExitStack() as stack:
            secure = stack.enter_context(listen(host, port))
            plain = stack.enter_context(
                listen_or_any("127.0.0.1", INSPECTOR_PORT)
                if http_port is None
                else listen("127.0.0.1", http_port)
            )
            address, port = secure.getsockname()[:2]
            bound = ipaddress.ip_address(address)
            if bound.is_unspecified:
                host = "127.0.0.1" if bound.version == 4 else "::1"
            self._names = list(dict.fromkeys(name.lower() for name in (*LOOPBACK_NAMES, host, *names)))
            self.exposed = not bound.is_loopback
            self.control_token = control_token or (secrets.token_urlsafe() if self.exposed else None)
            self.endpoint = _endpoint(host, port)
            self.named_endpoints = [_endpoint(name, port) for name in names]
            self._plain_origin = f"http://127.0.0.1:{plain.getsockname()[1]}"
            self.control_url = self._plain_origin + PREFIX

            folder = certificates or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._certificates = Certificates(folder)
            self.ca_file = self._certificates.ca_file
            controls = Controls(emulator, self.environment)
            context = self._certificates.server_context(self._names)
            for_other_machines = (web.get(TOKEN_PATH, _token), web.get("/ca.pem", self._authority))
            services = web.route("*", "/{path:(?s:.*)}", self._services)
            thread = ServingThread(stack)
            thread.serve(self._app(controls, *for_other_machines, services), secure, context)
            thread.serve(self._app(controls, web.get(TOKEN_PATH, self._local_token)), plain)
            self._resources = stack.pop_all()

    def transport(self) -> AioHttpTransport:
        """An azure-core transport that trusts this server."""
        return _TrustingTransport(ssl.create_default_context(cafile=self.ca_file))

    def environment(self) -> dict[str, str]:
        """The variables that send unmodified Azure SDK code in a new process to this server."""
        return {
            "FOUNDRY_HOSTING_ENVIRONMENT": "1",
            "FOUNDRY_PROJECT_ENDPOINT": self.endpoint,
            "FOUNDRY_EMULATOR_CONTROL_URL": self.control_url,
            **self._certificates.variables,
            # These three go together: the first alone sends azure-identity to the VM metadata address.
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": self._plain_origin + TOKEN_PATH,
            "IDENTITY_HEADER": self._identity_secret,
            "NO_PROXY": self._no_proxy("NO_PROXY"),
            "no_proxy": self._no_proxy("no_proxy"),
            **NO_TELEMETRY,
        }

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _no_proxy(self, variable: str) -> str:
        own = os.environ.get(variable) or os.environ.get(variable.swapcase(), "")
        return "*" if own == "*" else ",".join(filter(None, [own, *self._names]))

    def _app(self, controls: Controls, *routes: web.RouteDef) -> web.Application:
        app = web.Application(client_max_size=largest_body_bytes(self.emulator.profile))
        app.add_subapp(PREFIX, control_app(controls, Guard(self._names, self.control_token)))
        app.add_routes(routes)
        return app

    async def _services(self, request: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in request.headers.items()}
        try:
            body = await request.content.readexactly(request.client_max_size + 1)
        except asyncio.IncompleteReadError as within_limit:
            body = within_limit.partial
        except (web.RequestPayloadError, ConnectionError):
            unread = with_request_id(bad_request("body", "could not be read").response, headers)
            return web.Response(status=400, body=unread.body, headers=unread.headers)
        response = await self.emulator._handle(Request(request.method, request.raw_path, headers, body))
        reply = web.Response(status=response.status or 500, body=response.body, headers=response.headers)
        if response.delivery == "whole" or (connection := request.transport) is None:
            return reply
        if response.delivery == "reset":
            connection.abort()
            return reply
        cut = web.StreamResponse(status=reply.status, headers=response.headers)
        cut.content_length = len(response.body)
        await cut.prepare(request)
        await cut.write(response.body[: len(response.body) // 2])
        connection.close()
        return cut

    async def _authority(self, request: web.Request) -> web.Response:
        return web.Response(body=self._certificates.ca_pem, content_type="application/x-pem-file")

    async def _local_token(self, request: web.Request) -> web.Response:
        if not same_secret(request.headers.get("X-IDENTITY-HEADER", ""), self._identity_secret):
            return web.json_response({"error": "X-IDENTITY-HEADER must equal IDENTITY_HEADER"}, status=401)
        return await _token(request)


async def _token(request: web.Request) -> web.Response:
    """On HTTPS this is for other machines, which know no secret of ours. Any other token would do as well."""
    return web.json_response(
        {
            "access_token": "emulator",
            "token_type": "Bearer",
            "resource": request.query.get("resource", ""),
            "expires_on": str(int(time.time()) + TOKEN_LIFETIME_SECONDS),  # clients judge by real time
        }
    )


def _endpoint(host: str, port: int) -> str:
    return f"https://{f'[{host}]' if ':' in host else host}:{port}/api/projects/local"


class _TrustingTransport(AioHttpTransport):  # type: ignore[misc]  # azure-core exports it untyped
    """Given a CA file, azure-core builds a TLS context per request, and so reuses no connection."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(use_env_settings=False)
        self._context = context

    async def send(self, request: Any, **options: Any) -> Any:
        return await super().send(request, ssl=self._context, **options)

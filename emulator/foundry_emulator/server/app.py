"""Serves the emulator over HTTPS.

The services are on HTTPS, on which Azure's clients insist. A second, plain HTTP port, always
on loopback, stands in for the managed identity endpoint. The controls are on both.
"""

import asyncio
import ipaddress
import os
import re
import secrets
import ssl
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from azure.core.pipeline.transport import AioHttpTransport

from ..base import BaseEmulator
from ..service.conversations.calls import PATH as CONVERSATIONS
from ..service.routing import largest_body_bytes
from ..service.wire import Request, Response, bad_request, stamped
from .certificates import Certificates
from .control import PREFIX, Controls, control_app
from .destinations import Destinations
from .forwarding import PROJECT_PATH, Forwarder, is_forwarded
from .guard import Guard, same_secret
from .listening import listen, listen_or_any, logger, serve
from .relay import deliver, lower_case

INSPECTOR_PORT = 8444  # `http_port=None` prefers this one, so that bookmarks outlast a restart.
LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
TOKEN_LIFETIME_SECONDS = 86_400
TOKEN_PATH = "/msi/token"

# Azure's and LangChain's libraries need these in order to stay on this machine.
NO_TELEMETRY = {
    "APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL": "true",
    "APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED": "true",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "otel",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
}
_AGENT_ROUTE = re.compile(rf"{PROJECT_PATH}/agents/(?P<name>[^/]+)/endpoint/protocols/")


@dataclass(frozen=True)
class LocalAgent:
    """Tells a server of the agent that runs beside it. `observe` is shown each request to storage."""

    name: str
    gateway_url: str
    observe: Callable[[Request], None]


class Server:
    """Serves an emulator from a thread of its own, from construction until `close()`.

    A client needs `endpoint`, and must trust the authority in `ca_file`. The controls and the inspector are
    at `control_url`. An address or a certificate folder that cannot be used raises `EmulatorError`.
    """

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
        destinations: Destinations | None = None,
    ) -> None:
        self.emulator = emulator
        self.credential = emulator.credential
        self.destinations = destinations or Destinations()
        self.agent: LocalAgent | None = None
        self.warn_once = lru_cache(_warn)
        self._identity_header = secrets.token_urlsafe()
        self._secret = secrets.token_urlsafe()  # Whoever has it can use the destinations.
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
            controls = Controls(emulator, self._public_environment)
            context = self._certificates.server_context(self._names)
            guard = Guard(self._names, token=None)
            self._forwarder = Forwarder(emulator, self.destinations, self._secret, guard, self.warn_once)
            for_other_machines = (web.get(TOKEN_PATH, self._token), web.get("/ca.pem", self._authority))
            app = self._app(controls, *for_other_machines, web.route("*", "/{path:(?s:.*)}", self._project))
            app.cleanup_ctx.append(self._forwarder.connected)
            serve(app, secure, stack, context)
            serve(self._app(controls, web.get(TOKEN_PATH, self._local_token)), plain, stack)
            self._resources = stack.pop_all()

    def transport(self) -> AioHttpTransport:
        """Return an azure-core transport that trusts this server."""
        return _TrustingTransport(ssl.create_default_context(cafile=self.ca_file))

    def environment(self) -> dict[str, str]:
        """Return the variables that send unmodified Azure SDK code in a new process to this server."""
        origin = self.endpoint.removesuffix(PROJECT_PATH)
        return self._public_environment() | self.destinations.variables(origin, self._secret)

    def close(self) -> None:
        """Stop serving. The emulator stays open."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _public_environment(self) -> dict[str, str]:
        """Return the variables without the secret, so that the inspector may show them."""
        return {
            "FOUNDRY_HOSTING_ENVIRONMENT": "1",
            "FOUNDRY_PROJECT_ENDPOINT": self.endpoint,
            "AZURE_AI_PROJECT_ENDPOINT": self.endpoint,  # langchain-azure-ai's models prefer this one.
            "FOUNDRY_EMULATOR_CONTROL_URL": self.control_url,
            **self._certificates.variables,
            # These three go together: the first alone sends azure-identity to the VM metadata address.
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": self._plain_origin + TOKEN_PATH,
            "IDENTITY_HEADER": self._identity_header,
            "NO_PROXY": self._no_proxy("NO_PROXY"),
            "no_proxy": self._no_proxy("no_proxy"),
            **NO_TELEMETRY,
        }

    def _no_proxy(self, variable: str) -> str:
        own = os.environ.get(variable) or os.environ.get(variable.swapcase(), "")
        return "*" if own == "*" else ",".join(filter(None, [own, *self._names]))

    def _app(self, controls: Controls, *routes: web.RouteDef) -> web.Application:
        app = web.Application(client_max_size=largest_body_bytes(self.emulator.profile))
        app.add_subapp(PREFIX, control_app(controls, Guard(self._names, self.control_token)))
        app.add_routes(routes)
        return app

    async def _project(self, request: web.Request) -> web.StreamResponse:
        async with AsyncExitStack() as until_sent:
            path = request.rel_url.raw_path
            if self.agent and self._is_for(self.agent, request):
                response = await self._forwarder.to_gateway(self.agent.gateway_url, request, until_sent)
            elif is_forwarded(path) and (self.destinations.upstream or not CONVERSATIONS.fullmatch(path)):
                response = await self._forwarder.forward(request, until_sent)
            else:
                response = await self._storage(request)
            return await deliver(request, response)

    def _is_for(self, agent: LocalAgent, request: web.Request) -> bool:
        """Any name leads to the local agent, except when that agent calls another of the real project."""
        route = _AGENT_ROUTE.match(request.path)
        calls_out = self.destinations.upstream and self._forwarder.has_secret(request)
        return bool(route and (route["name"] == agent.name or not calls_out))

    async def _storage(self, request: web.Request) -> Response:
        headers = lower_case(request.headers)
        try:
            body = await request.content.readexactly(request.client_max_size + 1)
        except asyncio.IncompleteReadError as within_limit:
            body = within_limit.partial
        except (web.RequestPayloadError, ConnectionError):
            refusal = bad_request("body", "could not be read")
            return stamped(refusal.response, headers, self.emulator.clock.now())
        received = Request(request.method, request.raw_path, headers, body, is_served=True)
        if self.agent:
            self.agent.observe(received)
        return await self.emulator._handle(received)

    async def _authority(self, request: web.Request) -> web.Response:
        return web.Response(body=self._certificates.ca_pem, content_type="application/x-pem-file")

    async def _local_token(self, request: web.Request) -> web.Response:
        offered = request.headers.get("X-IDENTITY-HEADER", "")
        if not (same_secret(offered, self._identity_header) or same_secret(offered, self._secret)):
            return web.json_response({"error": "X-IDENTITY-HEADER must equal IDENTITY_HEADER"}, status=401)
        return await self._token(request)

    async def _token(self, request: web.Request) -> web.Response:
        """Give the secret to a caller that knows it. Any other gets a token that serves only for storage."""
        knows_secret = same_secret(request.headers.get("X-IDENTITY-HEADER", ""), self._secret)
        return web.json_response(
            {
                "access_token": self._secret if knows_secret else "emulator",
                "token_type": "Bearer",
                "resource": request.query.get("resource", ""),
                "expires_on": str(int(time.time()) + TOKEN_LIFETIME_SECONDS),  # Clients judge by real time.
            }
        )


def _warn(message: str) -> None:
    logger.warning("Warning: %s", message)


def _endpoint(host: str, port: int) -> str:
    return f"https://{f'[{host}]' if ':' in host else host}:{port}{PROJECT_PATH}"


class _TrustingTransport(AioHttpTransport):  # type: ignore[misc]  # azure-core exports it untyped.
    """Given a CA file, azure-core builds a TLS context per request, and so reuses no connection."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(use_env_settings=False)
        self._context = context

    async def send(self, request: Any, **options: Any) -> Any:
        return await super().send(request, ssl=self._context, **options)

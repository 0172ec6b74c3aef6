"""The emulator over HTTPS.

State Store is served over HTTPS, on which Azure's clients insist. A second, plain HTTP port, always
on loopback, stands in for the managed identity endpoint. The controls are on both.
"""

import asyncio
import ipaddress
import os
import secrets
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from aiohttp import web
from azure.core.pipeline.transport import AioHttpTransport

from ..errors import EmulatorError
from ..service.routing import largest_body_bytes
from ..service.wire import Request, bad_request, with_request_id
from .certificates import Certificates
from .control import PREFIX, Controls, control_app
from .guard import Guard, same_secret

if TYPE_CHECKING:
    from ..emulator import Emulator

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
TOKEN_LIFETIME_SECONDS = 86_400
SHUTDOWN_SECONDS = 2
MAX_URL_BYTES = 65_536

# What Azure's and LangChain's libraries need in order to stay on this machine.
_NO_TELEMETRY = {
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
        emulator: "Emulator",
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        http_port: int = 0,
        names: Sequence[str] = (),
        certificates: Path | None = None,
        control_token: str | None = None,
    ) -> None:
        self.emulator = emulator
        self.credential = emulator.credential
        self._identity_secret = secrets.token_urlsafe()
        with ExitStack() as stack:
            secure = stack.enter_context(_listen(host, port))
            plain = stack.enter_context(_listen("127.0.0.1", http_port))
            address, port = secure.getsockname()[:2]
            bound = ipaddress.ip_address(address)
            if bound.is_unspecified:
                host = "127.0.0.1" if bound.version == 4 else "::1"
            self._names = list(dict.fromkeys(name.lower() for name in (*LOOPBACK_NAMES, host, *names)))
            self.control_token = control_token or (None if bound.is_loopback else secrets.token_urlsafe())
            self.endpoint = f"https://{f'[{host}]' if ':' in host else host}:{port}/api/projects/local"
            self._plain_origin = f"http://127.0.0.1:{plain.getsockname()[1]}"
            self.control_url = self._plain_origin + PREFIX

            folder = certificates or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._certificates = Certificates(folder)
            self.ca_file = self._certificates.ca_file
            self._start_loop(stack)
            controls = Controls(emulator, self.environment)
            context = self._certificates.server_context(self._names)
            self._open(stack, controls, web.route("*", "/{path:(?s:.*)}", self._services), secure, context)
            self._open(stack, controls, web.get("/msi/token", self._token), plain, None)
            self._resources = stack.pop_all()

    def transport(self) -> AioHttpTransport:
        """An azure-core transport that trusts this server."""
        return _TrustingTransport(ssl.create_default_context(cafile=self.ca_file))

    def environment(self) -> dict[str, str]:
        """The variables that send unmodified Azure SDK code in a new process to this server."""
        bypassed = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY", ""), *self._names]
        no_proxy = "*" if bypassed[0] == "*" else ",".join(filter(None, bypassed))
        return {
            "FOUNDRY_HOSTING_ENVIRONMENT": "1",
            "FOUNDRY_PROJECT_ENDPOINT": self.endpoint,
            "FOUNDRY_EMULATOR_CONTROL_URL": self.control_url,
            "SSL_CERT_FILE": str(self._certificates.bundle_file),
            # These three go together: the first alone sends azure-identity to the VM metadata address.
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{self._plain_origin}/msi/token",
            "IDENTITY_HEADER": self._identity_secret,
            "NO_PROXY": no_proxy,
            "no_proxy": no_proxy,
            **_NO_TELEMETRY,
        }

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_loop(self, stack: ExitStack) -> None:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop, stop = runner.get_loop(), asyncio.Event()

        def run() -> None:
            with runner:
                runner.run(stop.wait())

        thread = threading.Thread(target=run, name="foundry-emulator", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._loop.call_soon_threadsafe, stop.set)

    def _wait_for(self, work: Coroutine[Any, Any, object]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _open(
        self,
        stack: ExitStack,
        controls: Controls,
        route: web.RouteDef,
        listener: socket.socket,
        context: ssl.SSLContext | None,
    ) -> None:
        app = web.Application(client_max_size=largest_body_bytes(self.emulator.profile))
        app.add_subapp(PREFIX, control_app(controls, Guard(self._names, self.control_token)))
        app.add_routes([route])
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS, max_line_size=MAX_URL_BYTES
        )
        self._wait_for(runner.setup())
        stack.callback(lambda: self._wait_for(runner.cleanup()))
        self._wait_for(web.SockSite(runner, listener, ssl_context=context, backlog=1024).start())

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

    async def _token(self, request: web.Request) -> web.Response:
        if not same_secret(request.headers.get("X-IDENTITY-HEADER", ""), self._identity_secret):
            return web.json_response({"error": "X-IDENTITY-HEADER must equal IDENTITY_HEADER"}, status=401)
        return web.json_response(
            {
                "access_token": "emulator",
                "token_type": "Bearer",
                "resource": request.query.get("resource", ""),
                "expires_on": str(int(time.time()) + TOKEN_LIFETIME_SECONDS),  # clients judge by real time
            }
        )


class _TrustingTransport(AioHttpTransport):  # type: ignore[misc]  # azure-core exports it untyped
    """Given a CA file, azure-core builds a TLS context per request, and so reuses no connection."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(use_env_settings=False)
        self._context = context

    async def send(self, request: Any, **options: Any) -> Any:
        return await super().send(request, ssl=self._context, **options)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise EmulatorError(f"Cannot listen on {host} port {port}: {error}") from None

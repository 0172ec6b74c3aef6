"""Runs the `serve` command, which announces a server and waits for a signal."""

import json
import shlex
from urllib.parse import quote

import typer

from ..server.app import Server
from .signals import Signals


def serve(server: Server, signals: Signals, *, as_json: bool) -> None:
    if server.exposed:
        typer.echo(
            "Warning: the emulator is exposed beyond loopback. Whoever reaches its port can read and write"
            " all data as any user. The controls and the inspector are exposed too, behind their token.",
            err=True,
        )
    typer.echo(_as_json(server) if as_json else _greeting(server))
    while not signals.next(timeout_seconds=0.5):
        pass


def forwarding_lines(server: Server) -> list[str]:
    places = {"Models": server.destinations.models, "Upstream": server.destinations.upstream}
    return [f"{label:13}{url}" for label, url in places.items() if url]


def _as_json(server: Server) -> str:
    return json.dumps(
        {
            "endpoint": server.endpoint,
            "control_url": server.control_url,
            "control_token": server.control_token,
            "ca_file": str(server.ca_file),
            "environment": server.environment(),
        }
    )


def _greeting(server: Server) -> str:
    token = f"?token={quote(server.control_token, safe='')}" if server.control_token else ""
    exports = (f"export {name}={shlex.quote(value)}" for name, value in server.environment().items())
    return "\n".join(
        [
            f"State Store  {server.endpoint}",
            *(f"Also at      {endpoint}" for endpoint in server.named_endpoints),
            f"Inspector    {server.control_url}/{token}",
            f"Certificate  {server.ca_file}",
            *forwarding_lines(server),
            "\nTo send Azure's SDK here, paste this into another shell:\n",
            *exports,
        ]
    )

"""The `serve` command announces a server, and waits for a signal."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from . import options
from .signals import Signals
from .terminal import explaining_mistakes

if TYPE_CHECKING:
    from ...server.app import Server


def serve(
    database: options.DatabaseOption = None,
    embedded: options.EmbeddedOption = False,
    profile: options.ProfileOption = "hosted",
    seed: options.SeedOption = 0,
    clock: options.ClockOption = options.ClockKind.REAL,
    faults: options.FaultsOption = None,
    latency: options.LatencyOption = None,
    page_size: options.PageSizeOption = None,
    relaxed: options.RelaxedOption = False,
    models: options.ModelsOption = None,
    model: options.ModelOption = None,
    upstream: options.UpstreamOption = None,
    host: Annotated[
        str,
        typer.Option(help="Address of the HTTPS port. Beyond loopback, whoever reaches it can use all data."),
    ] = "127.0.0.1",
    port: options.PortOption = 8443,
    http_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Plain HTTP port on loopback, for the inspector, tokens and controls; 0 picks a free one."
            " By default 8444, or a free one when that is busy or --port is 0.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(
            help="Another host name that clients use, for the certificate and the controls. May be repeated."
        ),
    ] = None,
    certificates: options.CertificatesOption = None,
    control_token: Annotated[
        str | None,
        typer.Option(
            envvar="FOUNDRY_EMULATOR_CONTROL_TOKEN",
            help="Bearer token that the controls and the inspector ask for."
            " Beyond loopback, one is made and printed if you give none.",
        ),
    ] = None,
    as_json: Annotated[
        bool,
        typer.Option(
            "--json",
            help="Once ready, print one line of JSON, with endpoint, control_url, control_token, ca_file"
            " and environment.",
        ),
    ] = False,
) -> None:
    """Serve over HTTPS until SIGINT, SIGTERM or SIGHUP, and print the variables that lead clients here.

    Example: foundry-emulator serve --database state.db --latency hosted
    """
    from ...server.app import Server
    from ...server.destinations import destinations_of

    signals = Signals()
    if http_port is None and port == 0:
        http_port = 0
    settings = (database, embedded, profile, seed, clock, faults, latency, page_size, relaxed)
    with (
        explaining_mistakes(),
        options.emulator_of(*settings) as emulator,
        Server(
            emulator,
            host=host,
            port=port,
            http_port=http_port,
            names=name or (),
            certificates=certificates,
            control_token=control_token,
            destinations=destinations_of(models, model, upstream),
        ) as server,
    ):
        _announce_and_wait(server, signals, as_json=as_json)


def _announce_and_wait(server: "Server", signals: Signals, *, as_json: bool) -> None:
    if server.exposed:
        typer.echo(
            "Warning: the emulator is exposed beyond loopback. Whoever reaches its port can read and write"
            " all data as any user. The controls and the inspector are exposed too, behind their token.",
            err=True,
        )
    typer.echo(_as_json(server) if as_json else _greeting(server))
    while not signals.next(timeout_seconds=0.5):
        pass


def forwarding_lines(server: "Server") -> list[str]:
    """Return the lines of a greeting that say where models and the rest of the project are."""
    destinations = server.destinations
    lines = []
    if destinations.models or destinations.function:
        lines.append(f"Models       {destinations.models or 'Your function'}")
    if destinations.upstream:
        lines.append(f"Upstream     {destinations.upstream}")
    return lines


def _as_json(server: "Server") -> str:
    return json.dumps(
        {
            "endpoint": server.endpoint,
            "control_url": server.control_url,
            "control_token": server.control_token,
            "ca_file": str(server.ca_file),
            "environment": server.environment(),
        }
    )


def _greeting(server: "Server") -> str:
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

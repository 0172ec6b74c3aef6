"""`serve` and `run`."""

import json
import os
import shlex
import signal
import subprocess
import threading
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Annotated
from urllib.parse import quote

import typer

from ..clock import Clock
from ..emulator import Emulator
from ..errors import EmulatorError
from ..faults.spec import load_faults
from ..paths import embedded_database
from ..profile import PROFILES, Profile
from ..server.app import Server
from .terminal import explaining_mistakes, printable


class ClockKind(StrEnum):
    REAL = "real"
    MANUAL = "manual"


DatabaseOption = Annotated[
    Path | None, typer.Option(help="SQLite file. Without one, data is kept in memory.")
]
EmbeddedOption = Annotated[bool, typer.Option("--embedded", help="Use the no-argument saver's database.")]
ProfileOption = Annotated[str, typer.Option(help=f"{', '.join(PROFILES)}, or a profile file.")]
SeedOption = Annotated[int, typer.Option(help="Ids, ties and random faults follow from it.")]
ClockOption = Annotated[ClockKind, typer.Option(help="A manual clock moves only when told to.")]
FaultsOption = Annotated[Path | None, typer.Option(help="TOML file of fault rules.")]
PageSizeOption = Annotated[int | None, typer.Option(min=1, max=100, help="Cap on a page's entries.")]
RelaxedOption = Annotated[bool, typer.Option("--relaxed", help="Lift the limits on keys, values and tags.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="HTTPS port; 0 picks a free one.")]


def serve(
    database: DatabaseOption = None,
    embedded: EmbeddedOption = False,
    profile: ProfileOption = "hosted",
    seed: SeedOption = 0,
    clock: ClockOption = ClockKind.REAL,
    faults: FaultsOption = None,
    page_size: PageSizeOption = None,
    relaxed: RelaxedOption = False,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: PortOption = 8443,
    http_port: Annotated[int, typer.Option(min=0, max=65535, help="Plain port for tokens and controls.")] = 0,
    name: Annotated[list[str] | None, typer.Option(help="Another host name that clients use.")] = None,
    certificates: Annotated[
        Path | None, typer.Option(help="Folder that keeps the CA across restarts.")
    ] = None,
    control_token: Annotated[
        str | None,
        typer.Option(envvar="FOUNDRY_EMULATOR_CONTROL_TOKEN", help="Made for you when beyond loopback."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Announce the server as one line of JSON.")] = False,
) -> None:
    """Serve State Store over HTTPS until interrupted."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with (
        explaining_mistakes(),
        _emulator(database, embedded, profile, seed, clock, faults, page_size, relaxed) as emulator,
        Server(
            emulator,
            host=host,
            port=port,
            http_port=http_port,
            names=name or (),
            certificates=certificates,
            control_token=control_token,
        ) as server,
    ):
        typer.echo(_as_json(server) if as_json else _greeting(server))
        while not stop.wait(0.5):  # a wait without a timeout misses signals that another thread receives
            pass


def run(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments, after --.")],
    database: DatabaseOption = None,
    embedded: EmbeddedOption = False,
    profile: ProfileOption = "hosted",
    seed: SeedOption = 0,
    clock: ClockOption = ClockKind.REAL,
    faults: FaultsOption = None,
    page_size: PageSizeOption = None,
    relaxed: RelaxedOption = False,
    port: PortOption = 0,
) -> None:
    """Run a command with Azure's SDK pointed at a fresh server, and return its exit status."""
    with (
        explaining_mistakes(),
        _emulator(database, embedded, profile, seed, clock, faults, page_size, relaxed) as emulator,
        emulator.serve(port=port) as server,
    ):
        status = _run_to_end(command, {**os.environ, **server.environment()})
        for rule in emulator.rules:
            if rule.fault.required and not rule.fired:
                typer.echo(f"Warning: this fault rule never fired: {rule.fault.as_written()}", err=True)
    raise typer.Exit(status)


def _run_to_end(command: list[str], environment: dict[str, str]) -> int:
    # Signals are passed on, not obeyed: the server outlives the command, which may need it to clean up.
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.put(received))
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        typer.echo(f"Error: cannot run {printable(command[0])}: {error.strerror}", err=True)
        return 127 if isinstance(error, FileNotFoundError) else 126
    while (status := child.poll()) is None:
        with suppress(Empty):
            received = signals.get(timeout=0.02)
            if received != signal.SIGINT or not _in_foreground():
                child.send_signal(received)
    return 128 - status if status < 0 else status


def _in_foreground() -> bool:
    """Whether a terminal's Ctrl-C has reached the command already."""
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return os.name == "nt"


def _emulator(
    database: Path | None,
    embedded: bool,
    profile_name: str,
    seed: int,
    clock: ClockKind,
    faults_file: Path | None,
    page_size: int | None,
    relaxed: bool,
) -> Emulator:
    if database and embedded:
        raise EmulatorError("Give either --database or --embedded.")
    profile = Profile.load(profile_name)
    if page_size:
        profile = profile.but(max_page_size=page_size)
    faults = load_faults(faults_file) if faults_file else []
    emulator = Emulator(
        embedded_database() if embedded else database,
        profile=profile.relaxed() if relaxed else profile,
        seed=seed,
        clock=Clock.manual() if clock is ClockKind.MANUAL else Clock(),
    )
    for fault in faults:
        emulator.fault(**fault.as_written())
    return emulator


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
            f"Inspector    {server.control_url}/{token}",
            f"Certificate  {server.ca_file}",
            "\nTo send Azure's SDK here, paste this into another shell:\n",
            *exports,
        ]
    )

"""The `run` command serves for as long as another command runs.

Signals are passed on, not obeyed: the server outlives the command, which may need it to clean up.
"""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from ...errors import EmulatorError
from . import options
from .signals import ENDING, OTHERS, Signals
from .terminal import explaining_mistakes, failing_as_a_shell, report, shell_status

if TYPE_CHECKING:
    from ...server.app import Server


def run(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments, after --.")],
    agent: Annotated[
        bool,
        typer.Option(
            "--agent",
            help="The command is a hosted agent. Set the platform's variables,"
            " and put a gateway in front of it. It must listen on PORT: yours, or 8088, or a free one.",
        ),
    ] = False,
    restart: Annotated[
        bool,
        typer.Option(
            "--restart", help="With --agent, start the agent again when it dies, as the platform does."
        ),
    ] = False,
    gateway_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="With --agent, the gateway's port on loopback; 0 picks a free one."
            " By default 8089, or a free one if that is taken.",
        ),
    ] = None,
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
    port: options.PortOption = 0,
    certificates: options.CertificatesOption = None,
) -> None:
    """Run a command with Azure's SDK pointed at a fresh server.

    Exits with the command's status, or 128 + N if signal N killed it.
    Exits 127 if there is no such command, 126 if it cannot be started, and 2 for a mistake in the options.

    Example: foundry-emulator run --agent --models model.py:reply -- python main.py
    """
    from ...server.app import Server
    from ...server.destinations import destinations_of
    from .supervising import run_agent

    with explaining_mistakes():
        if gateway_port is not None and not agent:
            raise EmulatorError("--gateway-port needs --agent.")
        if restart and not agent:
            raise EmulatorError("--restart needs --agent.")
        settings = (database, embedded, profile, seed, clock, faults, latency, page_size, relaxed)
        destinations = destinations_of(models, model, upstream)
        with (
            options.emulator_of(*settings) as emulator,
            Server(
                emulator, port=port, http_port=None, certificates=certificates, destinations=destinations
            ) as server,
        ):
            if agent:
                status = run_agent(command, server, gateway_port, restart=restart)
            else:
                status = _run_command(command, server)
            for rule in emulator.rules:
                if rule.fault.required and not rule.fired:
                    report(f"Warning: this fault rule never fired: {rule.fault.as_written()}")
    raise typer.Exit(status)


def _run_command(command: list[str], server: "Server") -> int:
    from ...hosting.process import CommandProcess

    signals = Signals(ENDING + OTHERS)
    with failing_as_a_shell(command):
        child = CommandProcess(command, {**os.environ, **server.environment()})
    with child:
        while True:
            return_code = child.poll()
            if return_code is not None:
                return shell_status(return_code)
            received = signals.next()
            if received:
                child.pass_on(received)

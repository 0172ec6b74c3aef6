"""`run`, for any command and for a hosted agent.

Signals are passed on, not obeyed: the server outlives the command, which may need it to clean up.
"""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import getproxies_environment

import typer

from ..agent.environment import agent_environment
from ..agent.gateway import USER_ID, Gateway
from ..agent.ports import LOOPBACK, choose_ports
from ..agent.process import AgentProcess
from ..faults.rule import Rule
from ..server.app import Server
from .signals import Signals
from .terminal import printable

SLOW_START_SECONDS = 30
STOP_SECONDS = 10

_FIRST_REQUESTS = {"/responses": '{"input": "Hello"}', "/invocations": '{"message": "Hello"}'}


def run(command: list[str], server: Server) -> int:
    signals = Signals()
    with _starting(command):
        child = subprocess.Popen(command, env={**os.environ, **server.environment()})
    while (code := child.poll()) is None:
        received = signals.next()
        if received and (received != signal.SIGINT or not _in_foreground()):
            child.send_signal(received)
    return _status(code)


def run_agent(command: list[str], server: Server, gateway_port: int | None) -> int:
    signals = Signals(with_hangup=True)
    with ExitStack() as stack:
        port, listener = choose_ports(os.environ.get("PORT", ""), gateway_port, stack)
        gateway = stack.enter_context(Gateway(listener, f"http://{LOOPBACK}:{port}"))
        typer.echo(f"Starting the agent on port {port}.")
        with _starting(command):
            agent = AgentProcess(command, agent_environment(os.environ, server.environment(), port))
        with agent:
            received = _watch(agent, gateway, server, signals)
            if received:
                typer.echo("Stopping the agent. Ctrl-C kills it.", err=True)
            _stop(agent, received or signal.SIGTERM, signals)
            code = agent.kill()
    if received:
        typer.echo("Stopped the agent.", err=True)
    else:
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        when = "" if gateway.ready else f" before it was ready on port {port}"
        typer.echo(f"The agent {how}{when}.", err=True)
    return _status(code)


def warn_of_idle_rules(rules: Iterable[Rule]) -> None:
    for rule in rules:
        if rule.fault.required and not rule.fired:
            typer.echo(f"Warning: this fault rule never fired: {rule.fault.as_written()}", err=True)


def _watch(agent: AgentProcess, gateway: Gateway, server: Server, signals: Signals) -> int | None:
    """Report on the agent until it ends, or until a signal comes, which is returned."""
    slow_at: float | None = time.monotonic() + SLOW_START_SECONDS
    announced = False
    while agent.poll() is None:
        if received := signals.next():
            return received
        if gateway.ready and not announced:
            typer.echo(_announcement(gateway, server))
            announced = True
        elif not announced and slow_at and time.monotonic() > slow_at:
            typer.echo(
                f"Still waiting for a 200 from {gateway.agent_url}/readiness."
                " If the agent listens on another port, set PORT to that one.",
                err=True,
            )
            slow_at = None
    return None


def _stop(agent: AgentProcess, number: int, signals: Signals) -> None:
    """Give the agent's processes time to end by themselves. Another signal cuts it short."""
    agent.send_signal(number)
    deadline = time.monotonic() + STOP_SECONDS
    while agent.is_alive() and time.monotonic() < deadline and not signals.next():
        pass


def _announcement(gateway: Gateway, server: Server) -> str:
    curl = ["curl", gateway.url + (gateway.route or "/readiness")]
    if getproxies_environment().keys() & {"http", "all"}:
        curl += ["--noproxy", LOOPBACK]
    if gateway.route:
        curl += ["-H", f"{USER_ID}: alice", "-H", "Content-Type: application/json"]
        curl += ["-d", _FIRST_REQUESTS[gateway.route]]
    return "\n".join(
        [
            f"\nGateway    {gateway.url}",
            f"Agent      {gateway.agent_url}",
            f"Inspector  {server.control_url}/",
            "\nThe agent is ready. To call it:\n",
            f"{shlex.join(curl)}\n",
        ]
    )


@contextmanager
def _starting(command: list[str]) -> Iterator[None]:
    """Fail as a shell does."""
    try:
        yield
    except OSError as error:
        typer.echo(f"Error: cannot run {printable(command[0])}: {error.strerror}", err=True)
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None


def _status(return_code: int) -> int:
    return 128 - return_code if return_code < 0 else return_code


def _in_foreground() -> bool:
    """Whether a terminal's Ctrl-C has reached the command already."""
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return os.name == "nt"

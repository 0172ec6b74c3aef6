"""Implements `run`, for any command and for a hosted agent.

Signals are passed on, not obeyed: the server outlives the command, which may need it to clean up.
"""

import os
import shlex
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from urllib.parse import quote
from urllib.request import getproxies_environment

import typer

from ..agent.environment import agent_environment
from ..agent.front_door import protocols_path
from ..agent.gateway import Gateway
from ..agent.ports import LOOPBACK, choose_ports
from ..agent.process import CommandProcess
from ..faults.rule import Rule
from ..server.app import Server
from ..server.destinations import KEY_VARIABLE
from ..service.users import USER_IDENTITY
from .serving import forwarding_lines
from .signals import ENDING, OTHERS, Signals
from .terminal import printable

SLOW_START_SECONDS = 30
STOP_SECONDS = 10

_FIRST_REQUESTS = {"/responses": '{"input": "Hello"}', "/invocations": '{"message": "Hello"}'}


def run(command: list[str], server: Server) -> int:
    signals = Signals(ENDING + OTHERS)
    with _start(command, {**os.environ, **server.environment()}) as child:
        while (code := child.poll()) is None:
            if received := signals.next():
                child.pass_on(received)
    return _status(code)


def run_agent(command: list[str], server: Server, gateway_port: int | None) -> int:
    signals = Signals(ENDING + OTHERS)
    with ExitStack() as stack:
        port, listener = choose_ports(os.environ.get("PORT", ""), gateway_port, stack)
        environment = agent_environment(os.environ, server.environment(), port)
        name = environment["FOUNDRY_AGENT_NAME"]
        gateway = stack.enter_context(Gateway(listener, port, name, server))
        typer.echo(f"Starting the agent on port {port}.")
        with _start(command, environment) as agent:
            if received := _watch(agent, gateway, server, name, signals):
                _report("Stopping the agent. Ctrl-C kills it.")
                agent.pass_on(received, to_all=True)
            else:
                agent.send_signal(signal.SIGTERM, to_all=True)
            _wait_for_the_end(agent, signals)
            code = agent.kill()
    if received:
        _report("Stopped the agent.")
    else:
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        when = "" if gateway.agent.has_been_ready else f" before it was ready on port {port}"
        _report(f"The agent {how}{when}.")
    return _status(code)


def warn_of_idle_rules(rules: Iterable[Rule]) -> None:
    for rule in rules:
        if rule.fault.required and not rule.fired:
            _report(f"Warning: this fault rule never fired: {rule.fault.as_written()}")


def _start(command: list[str], environment: Mapping[str, str]) -> CommandProcess:
    """Start the command without the key of `--models`, or fail as a shell does."""
    try:
        return CommandProcess(
            command, {name: environment[name] for name in environment if name != KEY_VARIABLE}
        )
    except OSError as error:
        _report(f"Error: cannot run {printable(command[0])}: {error.strerror}")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None


def _watch(
    agent: CommandProcess, gateway: Gateway, server: Server, name: str, signals: Signals
) -> int | None:
    """Report on the agent until it ends, or until a signal asks for its end. Return that signal."""
    slow_at: float | None = time.monotonic() + SLOW_START_SECONDS
    announced = False
    while agent.poll() is None:
        if (received := signals.next()) in ENDING:
            return received
        if received:
            agent.pass_on(received)
        if gateway.agent.has_been_ready and not announced:
            typer.echo(_announcement(gateway, server, name))
            announced = True
        elif not announced and slow_at and time.monotonic() > slow_at:
            _report(
                f"Still waiting for a 200 from {gateway.agent.url}/readiness."
                " If the agent listens on another port, set PORT to that one."
            )
            slow_at = None
    return None


def _wait_for_the_end(agent: CommandProcess, signals: Signals) -> None:
    """Give the agent's processes time to end by themselves. Another signal cuts it short."""
    deadline = time.monotonic() + STOP_SECONDS
    while agent.is_alive() and time.monotonic() < deadline and not signals.next():
        pass


def _announcement(gateway: Gateway, server: Server, name: str) -> str:
    front_door, route = gateway.url + protocols_path(quote(name, safe="")), gateway.agent.route
    curl = ["curl", gateway.url + "/readiness"]
    if route:
        curl = ["curl", f"{front_door}{'/openai' if route == '/responses' else ''}{route}?api-version=v1"]
        for header in (
            "Authorization: Bearer any",
            f"{USER_IDENTITY}: alice",
            "Content-Type: application/json",
        ):
            curl += ["-H", header]
        curl += ["-d", _FIRST_REQUESTS[route]]
    if getproxies_environment().keys() & {"http", "all"}:
        curl += ["--noproxy", LOOPBACK]
    python = [
        "from openai import OpenAI",
        f'client = OpenAI(base_url="{front_door}/openai",',
        '                api_key="any", default_query={"api-version": "v1"})',
        'print(client.responses.create(input="Hello").output_text)\n',
    ]
    return "\n".join(
        [
            f"\nFront door   {front_door}",
            f"Gateway      {gateway.url}",
            f"Agent        {gateway.agent.url}",
            f"Project      {server.endpoint}",
            f"Certificate  {server.ca_file}",
            *forwarding_lines(server),
            f"Inspector    {server.control_url}/",
            "\nThe agent is ready. To call it:\n",
            *(python if route == "/responses" else []),
            f"{shlex.join(curl)}\n",
        ]
    )


def _report(message: str) -> None:
    with suppress(OSError):  # After a hangup there is no terminal, and the agent must still be stopped.
        typer.echo(message, err=True)


def _status(return_code: int) -> int:
    return 128 - return_code if return_code < 0 else return_code

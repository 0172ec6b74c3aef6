"""Looks after the agent of `run --agent`: announces it, restarts it and stops it."""

import os
import shlex
import signal
import time
from contextlib import ExitStack
from urllib.request import getproxies_environment

import typer

from ...hosting.front_door import protocols_path
from ...hosting.hosted import HostedAgent
from ...hosting.ports import LOOPBACK, choose_ports
from ...hosting.process import CommandProcess
from ...server.app import Server
from ...service.users import USER_IDENTITY
from .serving import forwarding_lines
from .signals import ENDING, OTHERS, Signals
from .terminal import failing_as_a_shell, report, shell_status

SLOW_START_SECONDS = 30
STOP_SECONDS = 10
RESTART_PAUSE_SECONDS = 1  # An agent that keeps failing must not take a whole core.

_FIRST_PYTHON = """\
from openai import OpenAI
client = OpenAI(base_url="{base_url}",
                api_key="any", default_query={{"api-version": "v1"}})
print(client.responses.create(input="Hello").output_text)
"""


def run_agent(command: list[str], server: Server, gateway_port: int | None, *, restart: bool) -> int:
    """Run the agent until it ends or a signal ends it, and return the status to exit with."""
    signals = Signals(ENDING + OTHERS)
    with ExitStack() as stack:
        port, listener = choose_ports(os.environ.get("PORT", ""), gateway_port, stack)
        agent = HostedAgent(command, server, port, listener, os.environ)
        stack.callback(agent.close)
        while True:
            typer.echo(f"Starting the agent on port {port}.")
            with failing_as_a_shell(command):
                agent.start()
            received = _watch(agent, server, signals)
            code = _stop(agent.process, received, signals)
            if received:
                report("Stopped the agent.")
                return shell_status(code)
            report(_obituary(agent, code))
            # An agent that has never been ready would only fail in the same way again.
            if not (restart and agent.gateway.agent.has_been_ready):
                return shell_status(code)
            if signals.next(RESTART_PAUSE_SECONDS) in ENDING:
                return shell_status(code)


def _watch(agent: HostedAgent, server: Server, signals: Signals) -> int | None:
    """Report on the agent until it ends, or until a signal asks for its end. Return that signal."""
    connection = agent.gateway.agent
    is_announced = connection.has_been_ready
    slow_at = time.monotonic() + SLOW_START_SECONDS
    while agent.poll() is None:
        received = signals.next()
        if received in ENDING:
            return received
        if received:
            agent.process.pass_on(received)
        if is_announced:
            continue
        if connection.has_been_ready:
            typer.echo(_announcement(agent, server))
            is_announced = True
        elif time.monotonic() > slow_at:
            server.warn_once(
                f"Still waiting for a 200 from {connection.url}/readiness."
                " If the agent listens on another port, set PORT to that one."
            )
    return None


def _stop(process: CommandProcess, received: int | None, signals: Signals) -> int:
    """Give the agent's processes time to end by themselves, and kill the rest. A signal cuts that short."""
    if received:
        report("Stopping the agent. Ctrl-C kills it.")
        process.pass_on(received, to_all=True)
    else:
        process.send_signal(signal.SIGTERM, to_all=True)
    deadline = time.monotonic() + STOP_SECONDS
    while process.is_alive() and time.monotonic() < deadline and not signals.next():
        pass
    return process.kill()


def _obituary(agent: HostedAgent, code: int) -> str:
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    when = "" if agent.gateway.agent.has_been_ready else f" before it was ready on port {agent.port}"
    return f"The agent {how}{when}."


def _announcement(agent: HostedAgent, server: Server) -> str:
    """Return where the agent is, with a first call to paste."""
    gateway = agent.gateway
    front_door = gateway.url + protocols_path(agent.name)
    lines = [
        f"\nFront door   {front_door}",
        f"Gateway      {gateway.url}",
        f"Agent        {gateway.agent.url}",
        f"Project      {server.endpoint}",
        f"Certificate  {server.ca_file}",
        *forwarding_lines(server),
        f"Inspector    {server.control_url}/",
        "\nThe agent is ready. To call it:\n",
    ]
    if gateway.agent.route == "/responses":
        lines.append(_FIRST_PYTHON.format(base_url=f"{front_door}/openai"))
        curl = _curl(f"{front_door}/openai/responses", '{"input": "Hello"}')
    elif gateway.agent.route == "/invocations":
        curl = _curl(f"{front_door}/invocations", '{"message": "Hello"}')
    else:
        curl = ["curl", f"{gateway.url}/readiness"]
    if getproxies_environment().keys() & {"http", "all"}:
        curl += ["--noproxy", LOOPBACK]
    return "\n".join([*lines, shlex.join(curl), ""])


def _curl(url: str, body: str) -> list[str]:
    command = ["curl", f"{url}?api-version=v1"]
    for header in ("Authorization: Bearer any", f"{USER_IDENTITY}: alice", "Content-Type: application/json"):
        command += ["-H", header]
    return [*command, "-d", body]

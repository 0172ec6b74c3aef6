"""Chooses the ports of an agent and its gateway. A chosen one must be free, while a default gives way."""

import errno
import socket
from contextlib import ExitStack

from ..errors import EmulatorError
from ..server.listening import listen, listen_or_any

LOOPBACK = "127.0.0.1"
AGENT_PORT = 8088  # An agent may count on the platform's port.
GATEWAY_PORT = 8089


def choose_ports(variable: str, gateway_port: int | None, stack: ExitStack) -> tuple[int, socket.socket]:
    """Return a free port for the agent, given the user's `PORT`, and the gateway's socket."""
    agent_port = _number(variable) if variable.strip() else None
    if agent_port is not None and agent_port == gateway_port:
        raise EmulatorError(f"PORT and --gateway-port are both {agent_port}. The gateway needs its own.")
    with ExitStack() as until_chosen:
        if agent_port is None:
            agent = _default_agent_socket(stack, avoiding=gateway_port)
        else:
            advice = "Stop what is using it, or set PORT to another."
            if _is_taken_on_ipv6(agent_port):
                raise EmulatorError(f"Port {agent_port} is in use on ::1. {advice}")
            agent = _chosen(agent_port, advice)
        until_chosen.enter_context(agent)
        if gateway_port is None:
            gateway = listen_or_any(LOOPBACK, GATEWAY_PORT)
        else:
            gateway = _chosen(gateway_port, "Stop what is using it, or give another --gateway-port.")
        return agent.getsockname()[1], stack.enter_context(gateway)


def _number(variable: str) -> int:
    digits = variable.strip()
    if not (digits.isdecimal() and len(digits) <= 5 and 1 <= int(digits) <= 65_535):
        raise EmulatorError(f"PORT must be a number from 1 to 65535, not {variable!r}.")
    return int(digits)


def _chosen(port: int, advice: str) -> socket.socket:
    try:
        return listen(LOOPBACK, port)
    except EmulatorError as error:
        raise EmulatorError(f"{error}. {advice}") from None


def _default_agent_socket(stack: ExitStack, avoiding: int | None) -> socket.socket:
    # An agent takes seconds to open its port. Holding the UDP port of that number keeps another run off it.
    try:
        stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((LOOPBACK, AGENT_PORT))
    except OSError:
        return listen(LOOPBACK, 0)
    taken = avoiding == AGENT_PORT or _is_taken_on_ipv6(AGENT_PORT)
    return listen_or_any(LOOPBACK, 0 if taken else AGENT_PORT)


def _is_taken_on_ipv6(port: int) -> bool:
    """The gateway looks for the agent on ::1 too, where it must not find another server."""
    try:
        socket.create_server(("::1", port), family=socket.AF_INET6).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False

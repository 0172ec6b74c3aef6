"""Runs an agent's command behind a gateway. `run --agent` and the pytest fixture both stand on this."""

import socket
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from ..server.app import Server
from .environment import SESSION_VARIABLE, agent_environment
from .gateway import Gateway
from .process import CommandProcess


class HostedAgent:
    """The gateway serves on `listener` until `close()`, while the agent's processes come and go on `port`.

    `own` holds the user's variables.
    """

    def __init__(
        self,
        command: Sequence[str],
        server: Server,
        port: int,
        listener: socket.socket,
        own: Mapping[str, str],
        *,
        cwd: Path | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        self._command = command
        self._cwd = cwd
        self._output = output
        self._environment = agent_environment(own, server.environment(), port)
        self._process: CommandProcess | None = None
        # The gateway's thread may replace the process. Nobody must take that for the agent's death.
        self._lock = threading.RLock()
        self.port = port
        self.name = self._environment["FOUNDRY_AGENT_NAME"]
        drop_session = None if SESSION_VARIABLE in own else self._restart_without_session
        self.gateway = Gateway(listener, port, self.name, server, drop_session)

    @property
    def process(self) -> CommandProcess:
        """The process that was started last."""
        with self._lock:
            assert self._process
            return self._process

    def poll(self) -> int | None:
        """Return the agent's return code, once it has ended."""
        with self._lock:
            return self.process.poll()

    def start(self) -> None:
        """Start a process, after killing whatever is left of the last one. Raises `OSError` if it cannot."""
        with self._lock:
            self.kill()
            self._process = CommandProcess(self._command, self._environment, self._cwd, self._output)

    def kill(self) -> None:
        """End the agent and all that it started, with no chance to save anything."""
        with self._lock:
            if self._process:
                self._process.kill()

    def close(self) -> None:
        """Stop the gateway first, so that it starts no new process, and then kill the agent."""
        self.gateway.close()
        self.kill()

    def _restart_without_session(self) -> None:
        with self._lock:
            if self._environment[SESSION_VARIABLE]:
                self._environment[SESSION_VARIABLE] = ""
                self.start()

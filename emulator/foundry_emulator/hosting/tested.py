"""Defines the agent that the `foundry_agent` fixture gives to a test."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import TYPE_CHECKING

from ..base import BaseEmulator
from ..errors import EmulatorError
from ..server.app import Server
from ..server.destinations import Destinations
from ..server.listening import listen
from ..server.scripted.messages import ModelFunction
from ..service.calls import DEFAULT_USER
from ..service.users import USER_IDENTITY
from .connection import POLL_SECONDS, WAIT_SECONDS
from .front_door import protocols_path
from .hosted import HostedAgent
from .ports import LOOPBACK

if TYPE_CHECKING:
    from openai import OpenAI


class Agent:
    """A deployed agent, in a process of its own, which a test can call, kill and start again.

    Attributes:
        base_url: What the `openai` client needs as its `base_url`. It outlasts a restart.
        invocations_url: Where to POST to an agent that speaks the Invocations protocol.
    """

    def __init__(
        self,
        emulator: BaseEmulator,
        file: str | os.PathLike[str] | Sequence[str],
        folder: Path,
        *,
        model: ModelFunction | None,
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
    ) -> None:
        command = _command_for(file)
        if model is not None and not callable(model):
            raise EmulatorError(f"model must be a function from the messages to a reply, and not {model!r}.")
        variables = {
            **os.environ,
            "AGENTSERVER_STATE_ROOT": str(folder),  # A host would recover another test's tasks from there.
            "PYTHONUNBUFFERED": "1",  # A kill would lose what is still in a buffer.
            **env,
        }
        self._log = folder / "output.log"
        with ExitStack() as stack:
            server = stack.enter_context(
                Server(emulator, destinations=Destinations(function=model, is_sealed=True))
            )
            output = stack.enter_context(self._log.open("ab"))
            listener = stack.enter_context(listen(LOOPBACK, 0))
            self._gateway_port = listener.getsockname()[1]
            self._hosted = HostedAgent(
                command, server, _free_port(), listener, variables, cwd=Path(cwd or Path.cwd()), output=output
            )
            stack.callback(self._hosted.close)
            self._resources = stack.pop_all()
        # Nothing else starts the agent again, so a request must not wait for that.
        self._hosted.gateway.agent.has_ended = lambda: self._hosted.poll() is not None
        protocols = self._hosted.gateway.url + protocols_path(self._hosted.name)
        self.base_url = f"{protocols}/openai"
        self.invocations_url = f"{protocols}/invocations?api-version=v1"

    def client(self, user: str = DEFAULT_USER) -> "OpenAI":
        """Return an `openai` client that calls the agent as this user.

        It never retries, so that the test sees each failure, and decides what is sent again.
        """
        from openai import DefaultHttpxClient, OpenAI  # Only those who call this need the package.

        client = OpenAI(
            base_url=self.base_url,
            api_key="any",
            default_query={"api-version": "v1"},
            default_headers={USER_IDENTITY: user},
            max_retries=0,
            http_client=DefaultHttpxClient(trust_env=False),  # A proxy would not find this machine.
        )
        return self._resources.enter_context(client)

    @property
    def output(self) -> str:
        """All that the agent's processes have printed."""
        return self._log.read_text(errors="replace")

    def start(self) -> None:
        """Start a new process, and wait until it is ready. Raises `EmulatorError` if it never is."""
        try:
            self._hosted.start()
        except OSError as error:
            raise EmulatorError(f"The agent cannot be started: {error}") from None
        deadline = time.monotonic() + WAIT_SECONDS
        while not self._is_ready():
            status = self._hosted.poll()
            if status is not None:
                last_line = self.output.rstrip().rpartition("\n")[2]
                raise EmulatorError(f"The agent exited with status {status} before it was ready. {last_line}")
            if time.monotonic() > deadline:
                raise EmulatorError(
                    f"The agent did not answer GET /readiness within {WAIT_SECONDS} s."
                    f" It must listen on the port in PORT, which is {self._hosted.port}."
                )
            time.sleep(POLL_SECONDS)

    def kill(self) -> None:
        """Kill the agent as `kill -9` does. What it has stored stays in the emulator."""
        self._hosted.kill()

    def restart(self) -> None:
        """Kill the agent, if it still runs, and start it again."""
        self.kill()
        self.start()

    def close(self) -> None:
        """Kill the agent, and close its gateway and its clients. The fixture does this after the test."""
        self.kill()
        self._resources.close()

    def _is_ready(self) -> bool:
        with closing(HTTPConnection(LOOPBACK, self._gateway_port, timeout=WAIT_SECONDS)) as gateway:
            gateway.request("GET", "/readiness")
            return gateway.getresponse().status == 200


def _command_for(file: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    if not isinstance(file, str | os.PathLike):
        return list(file)
    path = Path(file).absolute()
    if not path.is_file():
        raise EmulatorError(f"The agent's file {path} does not exist. To run a command, give a list.")
    return [sys.executable, str(path)]


def _free_port() -> int:
    with listen(LOOPBACK, 0) as listener:
        port: int = listener.getsockname()[1]
    return port

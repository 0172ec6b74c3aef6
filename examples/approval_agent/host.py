"""agent.py in a process of its own, so that it can be killed."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx

START_TIMEOUT_SECONDS = 180


class Host:
    """Runs for the length of a `with` block. Its responses, refunds and log are kept in `folder`."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._environment = {**os.environ, **environment, "AGENTSERVER_STATE_ROOT": str(folder)}

    def __enter__(self) -> Self:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with (self._folder / "host.log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("agent.py")],
                cwd=self._folder,
                env={**self._environment, "PORT": str(port)},
                stdout=log,
                stderr=log,
            )
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """`kill -9`: the host gets no chance to save anything."""
        self.process.kill()
        self.process.wait()
        self.http.close()

    def refunds(self, order: str) -> list[int]:
        """The amount of each time that the tool ran for this order."""
        ledger = self._folder / "refunds.jsonl"
        paid = map(json.loads, ledger.read_text().splitlines() if ledger.exists() else [])
        return [each["amount"] for each in paid if each["order"] == order]

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get("/readiness").is_success:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"The host did not start:\n{(self._folder / 'host.log').read_text()}")

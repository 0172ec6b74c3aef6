"""Starts an agent under `foundry-emulator run --agent`, and kills both."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from openai import DefaultHttpxClient, OpenAI

AGENT = Path(__file__).with_name("agent.py")
SCRIPTED_MODEL = ("--models", f"{AGENT.with_name('model.py')}:reply")
START_TIMEOUT_SECONDS = 180


class Host:
    """Runs for the length of a `with` block. Its database, refunds and log are kept in `folder`."""

    def __init__(
        self,
        folder: Path,
        environment: Mapping[str, str] = {},
        agent: Path = AGENT,
        *,
        options: Sequence[str] = (),
    ) -> None:
        self.database = folder / "agent.db"
        self.log = folder / "host.log"
        self._folder = folder
        self._arguments = ["--database", str(self.database), *options, "--", sys.executable, str(agent)]
        # A killed emulator cannot remove its temporary files, so those go into the folder too.
        folders = {"AGENTSERVER_STATE_ROOT": str(folder), "TMPDIR": str(folder)}
        self._environment = {**os.environ, **folders, "HOST": "127.0.0.1", "PORT": "", **environment}

    def __enter__(self) -> Self:
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "foundry_emulator", "run", "--agent", *self._arguments],
                cwd=self._folder,
                env=self._environment,
                stdout=log,
                stderr=log,
            )
        try:
            self.urls = self._announced_urls()
        except BaseException:
            self._kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def openai(self, user: str) -> OpenAI:
        """Return the client that production would use, with another base URL."""
        return OpenAI(
            base_url=f"{self.urls['Front door']}/openai",
            api_key="any",
            default_query={"api-version": "v1"},
            default_headers={"x-ms-user-identity": user},
            max_retries=0,  # A failure is to be seen, and not hidden by a second attempt.
            http_client=DefaultHttpxClient(trust_env=False),  # A proxy would not find this machine.
        )

    def refunds(self, order: str) -> list[int]:
        """Return the amounts that the tool has paid for this order."""
        return amounts_paid(order, self._folder)

    def _kill(self) -> None:
        """Kill the emulator, which takes the agent with it. Neither gets a chance to save anything."""
        self.process.kill()
        self.process.wait()

    def _announced_urls(self) -> dict[str, str]:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            log = self.log.read_text()
            if "The agent is ready" in log:
                return dict(re.findall(r"^([A-Z][a-z ]+?)  +(\S+)$", log, re.MULTILINE))
            time.sleep(0.1)
        raise RuntimeError(f"The host did not start:\n{self.log.read_text()}")


def amounts_paid(order: str, folder: Path) -> list[int]:
    """Return what the agent that runs in `folder` has paid for this order."""
    ledger = folder / "refunds.jsonl"
    lines = ledger.read_text().splitlines() if ledger.exists() else []
    return [payment["amount"] for payment in map(json.loads, lines) if payment["order"] == order]

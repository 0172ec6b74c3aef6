"""An agent under `foundry-emulator run --agent`, in processes of their own, so that they can be killed."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import httpx

AGENT = Path(__file__).with_name("agent.py")
START_TIMEOUT_SECONDS = 180


class Host:
    """Runs for the length of a `with` block. Its database, refunds and log are kept in `folder`."""

    def __init__(self, folder: Path, environment: Mapping[str, str], agent: Path = AGENT) -> None:
        self.database = folder / "agent.db"
        self.log = folder / "host.log"
        self._folder = folder
        self._agent = agent
        # A killed emulator cannot remove its temporary files, so those go into the folder too.
        folders = {"AGENTSERVER_STATE_ROOT": str(folder), "TMPDIR": str(folder)}
        self._environment = {**os.environ, **folders, "HOST": "127.0.0.1", "PORT": "", **environment}

    def __enter__(self) -> Self:
        run = [sys.executable, "-m", "foundry_emulator", "run", "--agent", "--database", str(self.database)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*run, "--", sys.executable, self._agent],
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
        self.http = self.client("alice")
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        self.http.close()

    def client(self, user: str) -> httpx.Client:
        headers = {"x-agent-user-id": user}
        return httpx.Client(base_url=self.urls["Gateway"], headers=headers, timeout=120, trust_env=False)

    def refunds(self, order: str) -> list[int]:
        """The amount of each time that the tool ran for this order."""
        refunds = self._folder / "refunds.jsonl"
        paid = map(json.loads, refunds.read_text().splitlines() if refunds.exists() else [])
        return [each["amount"] for each in paid if each["order"] == order]

    def _kill(self) -> None:
        """`kill -9`, which takes the agent with the emulator. Neither gets a chance to save anything."""
        self.process.kill()
        self.process.wait()

    def _announced_urls(self) -> dict[str, str]:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if "The agent is ready" in (log := self.log.read_text()):
                return dict(re.findall(r"^(Gateway|Agent|Inspector) +(http\S+)$", log, re.MULTILINE))
            time.sleep(0.1)
        raise RuntimeError(f"The host did not start:\n{self.log.read_text()}")

"""Says what a probe or a check ran against, in a form that its user can publish."""

import json
import os
import platform
import re
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.client import HTTPException
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit
from urllib.request import urlopen

from ...errors import EmulatorError
from ...service.endpoints import stores_url

Kind = Literal["emulator in memory", "emulator server", "hosted Foundry", "other server"]

LATENCY_SAMPLES = 10
HEALTH_TIMEOUT_SECONDS = 10
AZURE_DOMAINS = (".azure.com", ".azure.us", ".azure.cn")
PACKAGES = ("foundry-statestore", "azure-core", "azure-identity")

# An error from a server or a library may quote any of these.
_PRIVATE = re.compile(
    r"""
    \w+://\S+                                          # a URL
    | \S+@\S+                                          # an email address
    | Bearer\s\S+ | eyJ[\w.-]+                         # a token
    | \b\d{1,3}(\.\d{1,3}){3}\b                        # an IPv4 address
    | \b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b    # the ID of a tenant, a principal or a request
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAME_IN_PATH = re.compile(r"/(?:projects|agents)/([^/]+)")


@dataclass
class Report:
    """The facts that `probe` and `foundry-saver check` give with their findings."""

    kind: Kind
    endpoint: str | None = None
    seed: int | None = None  # Only an emulator has one.
    control_url: str | None = None  # Only an emulator's server has one.
    latency_ms: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def about(cls, endpoint: str) -> Self:
        """Find out what serves an endpoint. An emulator says so, whatever its host name."""
        address = urlsplit(endpoint)
        control_url = f"https://{address.netloc}/_emulator"
        # Any failure means "not an emulator". The first real request explains one that matters.
        with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
            with urlopen(f"{control_url}/health", timeout=HEALTH_TIMEOUT_SECONDS) as reply:
                seed = int(json.load(reply)["seed"])
            return cls("emulator server", endpoint, seed, control_url)
        is_azure = (address.hostname or "").endswith(AZURE_DOMAINS)
        return cls("hosted Foundry" if is_azure else "other server", endpoint)

    def first_line(self) -> str:
        """Name the target, so that nobody takes an emulator's result for their project's."""
        line = f"Target: {self.kind}"
        if self.endpoint:
            line += f" at {self.endpoint}"
        if self.seed is not None:
            line += f", seed {self.seed}"
        if self._ignores_project_endpoint():
            return f"{line}. FOUNDRY_PROJECT_ENDPOINT is set, but is not used. To use it, give --endpoint."
        return f"{line}."

    async def measure(self, requests: Mapping[str, Callable[[], Awaitable[object]]]) -> None:
        """Time each kind of request, one at a time."""
        for operation, send in requests.items():
            samples_ms = []
            for _ in range(LATENCY_SAMPLES):
                started = time.perf_counter()
                await send()
                samples_ms.append((time.perf_counter() - started) * 1000)
            self.latency_ms[operation] = {
                "min": round(min(samples_ms), 1),
                "median": round(statistics.median(samples_ms), 1),
                "max": round(max(samples_ms), 1),
            }

    def facts(self, packages: Iterable[str] = ()) -> dict[str, Any]:
        """Return the start of a JSON report, with the versions of those `packages` that are installed."""
        versions = {"python": platform.python_version()}
        for package in (*PACKAGES, *packages):
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        return {
            "target": self.kind,
            "ignores_project_endpoint": self._ignores_project_endpoint(),
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": versions,
            "seed": self.seed,
            "latency_ms": self.latency_ms,
        }

    def redact(self, text: str, call_id: str | None = None) -> str:
        """Remove tokens, users and addresses from a message that goes into the report."""
        address = urlsplit(self.endpoint or "")
        host = address.hostname or ""
        account = host.partition(".")[0] if self.kind == "hosted Foundry" else ""
        names = [call_id, host, account, *_NAME_IN_PATH.findall(address.path), str(Path.home())]
        text = _PRIVATE.sub("[redacted]", text)
        for name in filter(None, names):
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "[redacted]", text, flags=re.IGNORECASE)
        return text

    def _ignores_project_endpoint(self) -> bool:
        configured = os.environ.get("FOUNDRY_PROJECT_ENDPOINT")
        if not configured:
            return False
        try:
            return self.endpoint is None or stores_url(configured) != stores_url(self.endpoint)
        except EmulatorError:
            return True

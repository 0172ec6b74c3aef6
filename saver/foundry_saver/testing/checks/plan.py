"""A plan says which scenarios to run, with which saver, and where. It refuses options that do not fit."""

import os
from collections.abc import AsyncIterator

from foundry_emulator import PROFILES, Emulator, Profile, Report

from ...client.endpoint import Endpoint
from ...errors import ConfigurationError
from . import runner, savers, workers
from .runner import Outcome
from .scenarios import SCENARIOS


class Plan:
    """The arguments are the options of `foundry-saver check`. `size` counts the outcomes that `run` gives."""

    def __init__(
        self,
        saver_name: str,
        names: list[str] | None,
        endpoint: str | None,
        profiles: list[str] | None,
        seed: int | None,
        call_id: str | None,
    ) -> None:
        self.names = list(dict.fromkeys(names or SCENARIOS))
        for name in self.names:
            if name not in SCENARIOS:
                raise ConfigurationError(f"No scenario is named {name!r}. They are: {', '.join(SCENARIOS)}.")
        self.saver_name = saver_name
        self.saver_type = savers.load(saver_name)
        self.call_id = call_id

        chosen = Endpoint.choose(endpoint=endpoint)
        if chosen.database:
            self.profiles = list(dict.fromkeys(profiles or PROFILES))
            self.report = Report("emulator in memory", seed=seed or 0)
            self._check_fits_in_memory()
        elif profiles or seed is not None:
            raise ConfigurationError(
                "--profile and --seed set up an emulator in memory, and cannot be used with an endpoint."
            )
        else:
            self.profiles = []
            self.report = Report.about(chosen.address)
        self.size = len(self.names) * max(len(self.profiles), 1)

    def run(self) -> AsyncIterator[Outcome]:
        """Measure the target's latency for the report, and yield the outcomes."""
        return self._at_endpoint() if self.report.endpoint else self._in_memory()

    def _check_fits_in_memory(self) -> None:
        if not savers.runs_in_memory(self.saver_type):
            raise ConfigurationError(
                "This saver neither takes a transport nor uses the Azure SDK, so it needs a server. "
                "Run: foundry-emulator run -- foundry-saver check ..."
            )
        for profile in self.profiles:
            Profile.load(profile)  # A wrong one is reported before any process starts.

    async def _in_memory(self) -> AsyncIterator[Outcome]:
        async with Emulator() as emulator:
            await runner.measure_latency(runner.connection_to(emulator), "check", self.report)
        seed = self.report.seed or 0
        outcomes = workers.on_emulators(self.names, self.profiles, self.saver_name, seed, self.call_id)
        async for outcome in outcomes:
            yield outcome

    async def _at_endpoint(self) -> AsyncIterator[Outcome]:
        from azure.identity.aio import DefaultAzureCredential  # Slow to import.

        # A saver built on the Azure SDK ignores its endpoint unless it is hosted.
        os.environ["FOUNDRY_HOSTING_ENVIRONMENT"] = os.environ.get("FOUNDRY_HOSTING_ENVIRONMENT") or "1"
        try:
            credential = DefaultAzureCredential()
        except ValueError as error:
            raise ConfigurationError(f"Azure's credential settings cannot be used: {error}") from None
        connection = {"credential": credential, "endpoint": self.report.endpoint}
        async with credential:
            with savers.calling_with(self.call_id):
                async for outcome in runner.on_store(self.names, connection, self.saver_type, self.report):
                    yield outcome

import os
from pathlib import Path

import pytest
from hypothesis import settings

import tests.offline.sitecustomize  # noqa: F401  (guards this process too)

for name in list(os.environ):
    if name.startswith(("FOUNDRY_", "AZURE_", "IDENTITY_")) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(
    PYTHONPATH=str(Path(__file__).parent / "offline"),
    APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL="true",
    APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED="true",
    OTEL_EXPERIMENTAL_RESOURCE_DETECTORS="otel",
    OTEL_SDK_DISABLED="true",
    LANGSMITH_TRACING="false",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def state_root(tmp_path, monkeypatch):
    """No test touches the real ~/.agentserver."""
    monkeypatch.setenv("AGENTSERVER_STATE_ROOT", str(tmp_path / "agentserver"))
    return tmp_path / "agentserver"

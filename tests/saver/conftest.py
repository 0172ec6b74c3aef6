import ssl
from contextlib import ExitStack
from functools import partial

import pytest

from foundry_saver import FoundryCheckpointSaver, FoundryStore
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS, Harness
from foundry_saver.testing.checks.series import Series
from tests.releases import released_saver

RELEASED = "bc0695b"


@pytest.fixture
def emulator(foundry_emulator):
    return foundry_emulator


@pytest.fixture
async def harness(emulator):
    connection = {
        "credential": emulator.credential,
        "endpoint": emulator.endpoint,
        "transport": emulator.transport(),
    }
    async with Harness(FoundryCheckpointSaver, connection, "test", emulator) as harness:
        yield harness


@pytest.fixture
def series(harness):
    return Series(harness.saver(), harness.thread())


@pytest.fixture
def served(foundry_server, monkeypatch):
    """The server's address, with its identity and certificate in place. The default stays embedded."""
    for name, value in foundry_server.environment().items():
        if not name.startswith("FOUNDRY_"):
            monkeypatch.setenv(name, value)
    trusting = ssl.create_default_context(cafile=foundry_server.ca_file)
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)  # made when aiohttp is imported
    return foundry_server.endpoint


@pytest.fixture
def new_store(emulator):
    """Makes stores that know nothing yet, as in a new process."""
    with ExitStack() as stores:
        yield lambda **options: stores.enter_context(FoundryStore(transport=emulator.transport(), **options))


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def published(emulator, monkeypatch):
    """Version 1.2.12, on the same emulator and prefix as `harness`."""
    from azure.ai.agentserver.core.storage import FoundryStateStore
    from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published

    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", emulator.endpoint)
    opening = partial(FoundryStateStore.get_or_create, transport=emulator.transport())
    monkeypatch.setattr(FoundryStateStore, "get_or_create", opening)
    return Published(emulator.credential, store_name_prefix="test", item_ttl_seconds=SHORT_TTL_SECONDS)


@pytest.fixture(scope="session")
def released_package(tmp_path_factory):
    return released_saver(RELEASED, tmp_path_factory.mktemp("released"))


@pytest.fixture
async def released(released_package, harness):
    options = {"store_name_prefix": "test", "item_ttl_seconds": SHORT_TTL_SECONDS}
    async with released_package.FoundryCheckpointSaver(**harness.connection, **options) as saver:
        yield saver

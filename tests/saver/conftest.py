import ssl
from contextlib import ExitStack

import pytest

from foundry_saver import FoundryCheckpointSaver, FoundryStore
from foundry_saver.checks.harness import Harness
from foundry_saver.checks.series import Series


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

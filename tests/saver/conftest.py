import pytest

from foundry_saver import FoundryCheckpointSaver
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

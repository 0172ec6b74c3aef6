import pytest

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.checks.rig import Rig
from foundry_saver.checks.series import Series


@pytest.fixture
def emulator(foundry_emulator):
    return foundry_emulator


@pytest.fixture
async def rig(emulator):
    connection = {
        "credential": emulator.credential,
        "endpoint": emulator.endpoint,
        "transport": emulator.transport(),
    }
    async with Rig(FoundryCheckpointSaver, connection, "test", emulator) as rig:
        yield rig


@pytest.fixture
def series(rig):
    return Series(rig.saver(), rig.thread())

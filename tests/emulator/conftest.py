import pytest

from tests.emulator.client import AGENT_BASE, SDK_BASE, Client


@pytest.fixture
def emulator(foundry_emulator):
    return foundry_emulator


@pytest.fixture
async def client(emulator):
    """In-process, with the store "s" made and the journal empty."""
    client = Client.of(emulator)
    await client.create_store()
    emulator.journal.clear()
    return client


@pytest.fixture(params=["foundry_emulator", "foundry_server"], ids=["in-process", "https"])
def door(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def door_client(door, client):
    """`client`, through each door."""
    door_client = Client.of(door)
    async with door_client.transport:
        yield door_client


@pytest.fixture(params=[SDK_BASE, AGENT_BASE], ids=["sdk-base", "agent-base"])
def api(request, door_client):
    """`client`, through each door and on each route base."""
    door_client.base = request.param
    return door_client

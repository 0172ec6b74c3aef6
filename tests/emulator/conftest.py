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
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def backend_client(backend, client):
    """`client`, in process and over HTTPS."""
    backend_client = Client.of(backend)
    async with backend_client.transport:
        yield backend_client


@pytest.fixture(params=[SDK_BASE, AGENT_BASE], ids=["sdk-base", "agent-base"])
def api(request, backend_client):
    """`client`, in process and over HTTPS and on each route base."""
    backend_client.base = request.param
    return backend_client

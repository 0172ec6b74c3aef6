"""A try that timed out lands after its retry, and after whatever came next. It must change nothing."""

import itertools

import pytest
from azure.core.exceptions import ServiceResponseError

from foundry_saver import FoundryStore
from foundry_saver.client.api import Client
from foundry_saver.client.caller import Caller
from foundry_saver.client.connection import Connection
from foundry_saver.client.endpoint import Endpoint
from foundry_saver.format import memories, packing
from tests.saver.spy import Spy
from tests.saver.store.test_store import NOTES, noise


class Late(Spy):
    """Keeps back the first try of each write, until `land` is called."""

    def __init__(self, emulator):
        super().__init__(emulator)
        self.kept = {}

    async def send(self, request, **options):
        request_id = request.headers["x-ms-client-request-id"]
        if request.method != "GET" and request_id not in self.kept:
            self.kept[request_id] = request
            raise ServiceResponseError("timed out")
        return await super().send(request)

    async def land(self):
        """Deliver them one by one, and yield after each."""
        for request in list(self.kept.values()):
            await super().send(request)
            yield


@pytest.mark.parametrize("sizes", list(itertools.product(["absent", "small", "large"], repeat=2)), ids=str)
async def test_a_memory_stays_as_the_last_call_left_it(emulator, monkeypatch, sizes):
    monkeypatch.setattr(memories, "MAX_TEXT_BYTES", 100)
    monkeypatch.setattr(packing, "PART_BYTES", 200)
    late = Late(emulator)
    async with FoundryStore(transport=late) as store:
        for seed, size in enumerate(["small", *sizes]):
            value = {"absent": None, "small": {"n": seed}, "large": noise(seed, 500)}[size]
            await store.aput(NOTES, "k", value)
        async for _ in late.land():
            assert [item.value for item in await store.asearch(NOTES)] == ([value] if value else [])
            assert getattr(await store.aget(NOTES, "k"), "value", None) == value


async def test_a_replaced_item_keeps_its_last_value(emulator):
    late = Late(emulator)
    async with Connection(Endpoint.choose(transport=late)) as connection:
        client = Client(connection, Caller())
        await client.create_store({"name": "s"})
        for question in range(3):
            await client.replace_item("s", "k", {"question": question}, {})
        async for _ in late.land():
            assert (await client.get_item("s", "k"))["value"] == {"question": 2}

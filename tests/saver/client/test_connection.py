"""Where the saver connects, and what passes over the connection."""

import asyncio
import gzip
import json
import logging
import random
import ssl
import uuid
import zlib
from dataclasses import dataclass, field
from functools import partialmethod

import aiohttp
import brotli
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer
from azure.ai.agentserver.core.storage import FoundryStorageEndpoint
from azure.core.pipeline.transport import AioHttpTransport

import foundry_saver as errors
from foundry_emulator import Emulator, Profile
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import chat, log_of, transcript
from foundry_saver.testing.checks.series import Series
from tests.saver.spy import Spy

PROJECT = "https://example.invalid/api/projects/p"
THREAD = {"configurable": {"thread_id": "t"}}


@pytest.mark.parametrize(
    ("endpoint", "base", "features"),
    [
        (PROJECT, "/storage", None),
        (f" {PROJECT}/\n", "/storage", None),
        (f"{PROJECT}/storage/", "/storage", None),
        (FoundryStorageEndpoint.from_endpoint(PROJECT), "/storage", None),
        (f"{PROJECT}/agents/a", "/agents/a/endpoint", "StateStores=V1Preview"),
        (f"{PROJECT}/agents/a/endpoint/state_stores", "/agents/a/endpoint", "StateStores=V1Preview"),
        (f"{PROJECT}/agents/a/endpoint/protocols/openai", "/agents/a/endpoint", "StateStores=V1Preview"),
    ],
)
def test_an_explicit_endpoint_is_honoured(emulator, endpoint, base, features, monkeypatch):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", "https://other.invalid/api/projects/q")
    spy = Spy(emulator)
    with FoundryCheckpointSaver(emulator.credential, endpoint, transport=spy, require_user=False) as saver:
        assert saver.get_tuple(THREAD) is None
    assert spy.requests[0].url.startswith(f"{PROJECT}{base}/state_stores/")
    assert spy.requests[0].headers.get("Foundry-Features") == features


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"endpoint": "http://127.0.0.1/api/projects/p"}, "https"),
        ({"endpoint": ""}, "https"),
        ({"endpoint": "https://[oops"}, "https"),
        ({"endpoint": f"{PROJECT}?sig=secret"}, "query"),
        ({"store_name_prefix": "//"}, "store_name_prefix"),
        ({"item_ttl_seconds": 0}, "item_ttl_seconds"),
        ({"item_ttl_seconds": 1.5}, "item_ttl_seconds"),
    ],
)
def test_a_wrong_argument_is_named(arguments, named):
    with pytest.raises(ValueError, match=named):
        FoundryCheckpointSaver(**arguments)


def test_a_hosted_environment_without_an_endpoint_is_refused(monkeypatch):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    with pytest.raises(errors.ConfigurationError, match="FOUNDRY_PROJECT_ENDPOINT"):
        FoundryCheckpointSaver()


@pytest.mark.parametrize(("project", "level"), [("", "INFO"), (PROJECT, "WARNING")])
def test_the_embedded_database_is_logged_once_and_a_project_endpoint_alone_does_not_replace_it(
    monkeypatch, state_root, caplog, project, level
):
    caplog.set_level(logging.INFO, "foundry_saver")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", project)  # as for a model, on a developer's machine
    for _ in range(2):
        with FoundryCheckpointSaver() as saver:
            assert saver.get_tuple(THREAD) is None
    database = state_root / "foundry-statestore.db"
    assert database.exists()
    assert [(record.levelname, str(database) in record.message) for record in caplog.records] == [
        (level, True)
    ]


async def test_each_request_has_an_id_of_its_own_and_the_api_version(emulator):
    async with FoundryCheckpointSaver(transport=(spy := Spy(emulator))) as saver:
        await chat(saver).ainvoke({"log": [0]}, THREAD)
    ids = {uuid.UUID(request.headers["x-ms-client-request-id"]) for request in spy.requests}
    assert len(ids) == len(spy.requests) > 3
    assert all("?api-version=v1" in request.url for request in spy.requests)


@pytest.mark.parametrize("max_value_bytes", [1_000_000, 1 << 20])
@pytest.mark.parametrize("size", [740_000, 770_000, 3_000_000])
async def test_large_values_are_stored_whatever_the_stores_megabyte(max_value_bytes, size):
    values = {"noise": random.Random(0).randbytes(size)}
    with Emulator(profile=Profile(max_value_bytes=max_value_bytes)) as emulator:
        async with FoundryCheckpointSaver(transport=emulator.transport()) as saver:
            await (series := Series(saver, THREAD)).put(0, values)
            await series.write(0, "task", list(values.items()))
        assert (await series.get()).checkpoint["channel_values"] == values
        assert await series.written(0) == [values["noise"]]
        await saver.aclose()


@pytest.mark.foundry(profile=Profile(max_value_bytes=990_000))
async def test_a_store_that_measures_values_more_strictly_gets_them_packed(harness, series, emulator):
    await series.put(0, values := {"text": "x" * 760_000})
    assert 400 in [entry.status for entry in emulator.journal]
    assert (await series.through(harness.saver()).get()).checkpoint["channel_values"] == values


@pytest.mark.foundry(profile=Profile(absent_store_listing=400))
async def test_a_store_may_answer_400_for_the_listing_of_an_absent_one(harness):
    graph, config = chat(saver := harness.saver()), harness.thread()
    assert [each async for each in saver.alist(config)] == []
    await graph.ainvoke({"log": ["deleted"]}, config)
    await harness.delete_store(config)
    await graph.ainvoke({"log": [0]}, config)
    assert await log_of(graph, config) == transcript(1)


async def test_a_400_for_the_listing_of_a_store_that_exists_is_not_an_empty_thread(series, emulator):
    await series.put(0)
    with emulator.fault("status", status=400, operation="list_keys"), pytest.raises(errors.StoreRefusedError):
        await series.latest()


def test_an_untrusted_certificate_is_named_and_not_retried(foundry_server):
    class Counting(AioHttpTransport):
        tries = 0

        async def send(self, request, **options):
            Counting.tries += 1
            return await super().send(request, **options)

    saver = FoundryCheckpointSaver(foundry_server.credential, foundry_server.endpoint, transport=Counting())
    with saver, pytest.raises(errors.ConfigurationError, match="certificate"):
        list(saver.list(None))
    assert Counting.tries == 1


@dataclass
class EmptyStore:
    """A server that lists no stores. It encodes each reply in the next of the encodings offered."""

    endpoint: str = ""
    statuses: list = field(default_factory=list)  # of the next replies
    connections: list = field(default_factory=list)  # of each request
    offered: list = field(default_factory=list)

    async def answer(self, request):
        self.connections.append(request.transport)
        self.offered = request.headers["Accept-Encoding"].replace(",", " ").split()
        encoding = self.offered[len(self.connections) % len(self.offered)]
        encode = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress}[encoding]
        return web.Response(
            status=self.statuses.pop() if self.statuses else 200,
            body=encode(json.dumps({"data": [], "has_more": False}).encode()),
            headers={"Content-Encoding": encoding},
        )


@pytest.fixture
async def empty_store(monkeypatch):
    """Trusted by the transport that a saver makes for itself."""
    authority, serving, store = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), EmptyStore()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting := ssl.create_default_context())
    init = aiohttp.TCPConnector.__init__
    monkeypatch.setattr(aiohttp.TCPConnector, "__init__", partialmethod(init, ssl=trusting))
    (app := web.Application()).router.add_get("/{path:.*}", store.answer)
    await (server := TestServer(app, host="127.0.0.1")).start_server(ssl=serving)
    store.endpoint = str(server.make_url("/api/projects/p"))
    yield store
    await server.close()


async def everything(saver):
    return [each async for each in saver.alist(None)]


async def test_every_encoding_that_a_request_offers_is_decoded(empty_store, caplog):
    caplog.set_level(logging.INFO, "foundry_saver")
    async with FoundryCheckpointSaver(Emulator.credential, empty_store.endpoint) as saver:
        assert await everything(saver) == []
        for _ in empty_store.offered:
            assert await everything(saver) == []
    assert "Retrying" not in caplog.text


async def test_one_connection_is_reused_after_failures_and_released_on_close(empty_store):
    async with FoundryCheckpointSaver(Emulator.credential, empty_store.endpoint) as saver:
        empty_store.statuses += [400, 503]
        with pytest.raises(errors.StoreRefusedError):
            await everything(saver)
        assert await everything(saver) == []
        (connection,) = set(empty_store.connections)
        assert len(empty_store.connections) == 3
        assert not connection.is_closing()
    async with asyncio.timeout(10):
        while not connection.is_closing():  # noqa: ASYNC110  (a transport has no event to wait on)
            await asyncio.sleep(0.001)


def test_the_fixture_uses_no_real_credential_in_a_hosted_shell(monkeypatch, request, emulator):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", PROJECT)
    assert request.getfixturevalue("foundry_saver").get_tuple(THREAD) is None
    assert len(emulator.journal) > 0


def test_a_project_may_be_named_storage(emulator):
    project = "https://example.invalid/api/projects/storage"
    with FoundryCheckpointSaver(emulator.credential, project, transport=(spy := Spy(emulator))) as saver:
        saver.get_tuple(THREAD)
    assert spy.requests[0].url.startswith(f"{project}/storage/state_stores/")


async def test_a_proxy_in_the_environment_is_used_whatever_netrc_holds(empty_store, monkeypatch, tmp_path):
    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.close()

    asked = []
    (tmp_path / "netrc").write_text("default login anonymous password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr("foundry_saver.client.retries.MAX_FAILURES", 1)
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        async with FoundryCheckpointSaver(Emulator.credential, empty_store.endpoint) as saver:
            with pytest.raises(errors.StoreUnavailableError):
                await everything(saver)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        async with FoundryCheckpointSaver(Emulator.credential, empty_store.endpoint) as saver:
            assert await everything(saver) == []
    assert asked[0].startswith(b"CONNECT 127.0.0.1:")

"""What errors say, and what they keep to themselves."""

import json
import logging
import pickle
import socket
import sqlite3
import traceback

import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ServiceRequestError
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import foundry_saver as errors
from foundry_emulator import Profile
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.client import retries
from foundry_saver.client.api import Client
from foundry_saver.testing.checks.series import Series
from tests.saver.spy import Spy

THREAD = {"configurable": {"thread_id": "t"}}


class Credential:
    def get_token(self, *scopes, **options):
        return AccessToken("classified-token", 2**40)


@pytest.mark.parametrize(
    ("status", "headers", "error_type", "tries", "says"),
    [
        (500, {}, errors.StoreUnavailableError, 10, "HTTP 500"),
        (None, {}, errors.StoreUnavailableError, 10, "no reply"),
        (429, {"Retry-After": "125"}, errors.StoreUnavailableError, 3, "a wait of 125 s"),
        (429, {"Retry-After": "3600"}, errors.StoreUnavailableError, 1, "a wait of 3600 s"),
        (401, {}, errors.AccessDeniedError, 1, "HTTP 401"),
        (403, {}, errors.AccessDeniedError, 1, "role"),
        (400, {}, errors.StoreRefusedError, 1, "HTTP 400"),
        (302, {"Location": "https://other.invalid"}, errors.StoreRefusedError, 1, "HTTP 302"),
    ],
)
async def test_errors_are_typed_bounded_and_hold_no_secret(
    emulator, caplog, status, headers, error_type, tries, says
):
    def fail_and_quote_the_request(request, response):
        if request.method == "PUT":
            failed.append(request.headers["x-ms-client-request-id"])
            quoted = f"{request.url} {request.headers['Authorization']} classified state"
            if status is None:
                raise ServiceRequestError(quoted)
            response.status_code, response.headers = status, headers
            response.content = json.dumps({"error": dict.fromkeys(["code", "message", "param"], quoted)})

    caplog.set_level(logging.DEBUG)
    failed = []
    async with FoundryCheckpointSaver(
        Credential(), transport=Spy(emulator, fail_and_quote_the_request)
    ) as saver:
        with pytest.raises(error_type, match=says) as raised:
            await Series(saver, THREAD).put(0)
    error = pickle.loads(pickle.dumps(raised.value))
    assert failed == [error.request_id] * tries
    assert error.request_id in str(error)
    (logged,) = [record.message for record in caplog.records if record.levelno == logging.ERROR]
    assert logged == f"put failed: {error}"
    lines = "".join(traceback.format_exception(raised.value)).splitlines()
    shown = caplog.text + "".join(line for line in lines if not line.startswith("  "))  # less the source
    assert "://" not in shown
    assert "classified" not in shown


@pytest.mark.foundry(profile=Profile(max_tags=2))
async def test_a_refusal_names_its_status_and_field(series):
    with pytest.raises(errors.StoreRefusedError, match="field tags") as raised:
        await series.put(0)
    assert pickle.loads(pickle.dumps(raised.value)).status == 400


async def test_a_failed_read_is_logged_as_an_error(series, emulator, caplog):
    with emulator.fault("status", status=503), pytest.raises(errors.StoreUnavailableError):
        await series.latest()
    assert [record.levelno for record in caplog.records if record.name == "foundry_saver"] == [logging.ERROR]


@pytest.mark.parametrize(
    ("failure", "says"),
    [(None, "connection was refused.*host and port"), (socket.gaierror(), "host name was not found.*DNS")],
)
def test_a_server_that_cannot_be_reached_is_named(monkeypatch, failure, says):
    def resolve(*arguments, **options):
        raise failure

    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    if failure:
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        host = f"{'localhost' if failure else '127.0.0.1'}:{not_listening.getsockname()[1]}"
        saver = FoundryCheckpointSaver(Credential(), f"https://{host}/api/projects/p")
        with saver, pytest.raises(errors.StoreUnavailableError, match=says):
            list(saver.list(None))


@pytest.mark.parametrize(
    ("harm", "cure", "says"),
    [
        ("max_page_count = 1", "max_page_count = 1000000", "disk is full. Free some space"),
        ("query_only = true", "query_only = false", "read-only. Make the file and its folder writable"),
    ],
)
async def test_an_embedded_database_that_cannot_be_written_is_named_at_once(
    monkeypatch, caplog, harm, cure, says
):
    def connect(*arguments, real=sqlite3.connect, **options):
        connections.append(real(*arguments, **options))
        return connections[-1]

    connections = []
    monkeypatch.setattr(sqlite3, "connect", connect)
    caplog.set_level(logging.INFO, "foundry_saver")
    async with FoundryCheckpointSaver() as saver:
        await (series := Series(saver, THREAD)).put(0)
        connections[-1].execute(f"PRAGMA {harm}")  # SQLite then fails just as on such a disk
        with pytest.raises(errors.StoreUnavailableError, match=f"{says}.*AGENTSERVER_STATE_ROOT"):
            await series.put(1, {"text": "x" * 100_000})
        assert "Retrying" not in caplog.text
        assert await series.latest() == 0
        connections[-1].execute(f"PRAGMA {cure}")
        await series.put(1)
        assert await series.latest() == 1


def test_a_damaged_embedded_database_is_named_and_left_alone(state_root):
    state_root.mkdir()
    (database := state_root / "foundry-statestore.db").write_text("notes " * 100)
    with FoundryCheckpointSaver() as saver:
        with pytest.raises(errors.ConfigurationError, match=r"foundry-statestore\.db"):
            saver.get_tuple(THREAD)
        assert database.read_text() == "notes " * 100
        database.unlink()
        assert saver.get_tuple(THREAD) is None


async def test_a_blob_that_cannot_be_decoded_is_damage_and_is_logged(harness, series, caplog):
    class Garbling(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "msgpack", b"\xc1classified"

    await series.through(harness.saver(serde=Garbling())).put(0)
    with pytest.raises(errors.DamagedThreadError, match="cannot be decoded"):
        await series.latest()
    ((_, level, message),) = caplog.record_tuples
    assert level == logging.ERROR
    assert "cannot be decoded" in message
    assert "classified" not in message


@pytest.mark.parametrize("user_isolation", [True, False])
async def test_a_thread_in_a_newer_format_is_skipped_in_a_listing_and_can_be_deleted(
    emulator, monkeypatch, caplog, user_isolation
):
    def put_item(client, store, key, value, tags, real=Client.put_item, **options):
        return real(client, store, key, value, {**tags, "fmt": "99"}, **options)

    async def listed():
        return [each.config["configurable"]["thread_id"] async for each in saver.alist(None)]

    async with FoundryCheckpointSaver(transport=emulator.transport(), user_isolation=user_isolation) as saver:
        await Series(saver, THREAD).put(0)
        with monkeypatch.context() as newer_release:
            newer_release.setattr(Client, "put_item", put_item)
            await (newer := Series(saver, {"configurable": {"thread_id": "newer"}})).put(0)
        assert await listed() == ["t"]
        ((_, level, message),) = caplog.record_tuples
        assert (level, "'newer'" in message, "Upgrade" in message) == (logging.WARNING, True, True)
        await saver.adelete_thread("newer")
        assert await newer.latest() is None


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (FoundryCheckpointSaver, lambda saver: saver.get_tuple(THREAD)),
        (FoundryCheckpointSaver, lambda saver: list(saver.list(THREAD))),
        (FoundryCheckpointSaver, lambda saver: list(saver.list(None))),
        (FoundryCheckpointSaver, lambda saver: saver.delete_thread("t")),
        (errors.FoundryStore, lambda store: store.get(("notes",), "k")),
        (errors.FoundryStore, lambda store: store.search(())),
        (errors.FoundryStore, lambda store: store.put(("notes",), "k", {})),
        (errors.FoundryStore, lambda store: store.delete(("notes",), "k")),
    ],
)
def test_a_wrong_project_is_not_an_empty_one(emulator, kind, call):
    emulator.fault("status", status=404)
    with kind(transport=emulator.transport()) as own:
        for _ in range(2):
            with pytest.raises(errors.ConfigurationError, match="project's name"):
                call(own)


def test_only_the_first_absent_store_costs_a_look_at_the_project(foundry_saver, emulator):
    for thread_id in "abc":
        assert foundry_saver.get_tuple({"configurable": {"thread_id": thread_id}}) is None
    assert [entry.operation for entry in emulator.journal].count("list_stores") == 1

"""Where the saver connects, how it retries, and what its errors say."""

import asyncio
import logging
import pickle
import traceback

import pytest
from azure.ai.agentserver.core.storage import FoundryStorageEndpoint
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError

import foundry_saver as errors
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.checks.series import Series
from foundry_saver.client import retries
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
    ],
)
def test_an_explicit_endpoint_is_honoured(emulator, endpoint, base, features, monkeypatch):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", "https://other.invalid/api/projects/q")
    with FoundryCheckpointSaver(emulator.credential, endpoint, transport=(spy := Spy(emulator))) as saver:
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


def test_a_damaged_embedded_database_is_named_and_left_alone(state_root):
    state_root.mkdir()
    (database := state_root / "foundry-statestore.db").write_text("notes " * 100)
    with pytest.raises(errors.ConfigurationError, match=r"foundry-statestore\.db"):
        FoundryCheckpointSaver().get_tuple(THREAD)
    assert database.read_text() == "notes " * 100


@pytest.mark.parametrize(
    ("fault", "error_type", "attempts"),
    [
        ({"effect": "status", "status": 500}, errors.StoreUnavailableError, 10),
        ({"effect": "reset"}, errors.StoreUnavailableError, 10),
        ({"effect": "status", "status": 429, "retry_after_seconds": 125}, errors.StoreUnavailableError, 3),
        ({"effect": "status", "status": 429, "retry_after_seconds": 3600}, errors.StoreUnavailableError, 1),
        ({"effect": "status", "status": 403}, errors.AccessDeniedError, 1),
        ({"effect": "status", "status": 400}, errors.StoreRefusedError, 1),
    ],
)
async def test_errors_are_typed_bounded_and_hold_no_secret(series, emulator, fault, error_type, attempts):
    started, values = emulator.clock.now(), {"text": "classified"}
    with emulator.fault(**fault, operation="put_item") as rule, pytest.raises(error_type) as raised:
        await series.put(0, values)
    assert rule.fired == attempts
    assert emulator.clock.now() - started <= 330
    shown = "".join(traceback.format_exception(pickle.loads(pickle.dumps(raised.value)))) + str(raised.value)
    assert not any(secret in shown for secret in ("://", "Bearer", "classified"))
    assert raised.value.__cause__ is None


async def test_retry_after_is_waited_for(series, emulator):
    emulator.fault("status", status=429, retry_after_seconds=7, first=1)
    await series.put(0)
    first, second, *_ = emulator.journal
    assert 7 <= second.time - first.time < 8


async def test_a_wide_task_gets_through_a_rate_limit(series, emulator):
    await series.put(0)
    emulator.fault("rate_limit", per_second=3)
    await series.write(0, "task", [("log", index) for index in range(40)])
    assert await series.written(0) == list(range(40))


async def test_a_request_that_hangs_is_tried_again(series, emulator, monkeypatch):
    monkeypatch.setattr(retries, "ATTEMPT_TIMEOUT_SECONDS", 0.2)
    await series.put(0)
    emulator.fault("hold", operation="get_item", first=1)
    assert await series.latest() == 0


async def test_a_failed_read_is_logged_as_an_error(series, emulator, caplog):
    with emulator.fault("status", status=503), pytest.raises(errors.StoreUnavailableError):
        await series.latest()
    assert [record.levelno for record in caplog.records if record.name == "foundry_saver"] == [logging.ERROR]


async def test_a_reply_that_is_not_json_is_retried(emulator):
    def garble(request, response):
        if len(spy.requests) == 1:
            response.content = b"<html>"

    async with FoundryCheckpointSaver(transport=(spy := Spy(emulator, garble))) as saver:
        await (series := Series(saver, THREAD)).put(0)
        assert await series.latest() == 0


async def test_a_store_that_measures_values_more_strictly_gets_them_packed(emulator):
    def refuse_long_bodies(request, response):
        if len(request.content or "") > 900_000:
            response.status_code = 400

    async with FoundryCheckpointSaver(transport=Spy(emulator, refuse_long_bodies)) as saver:
        await (series := Series(saver, THREAD)).put(0, {"text": "x" * 700_000})
        assert (await series.get()).checkpoint["channel_values"] == {"text": "x" * 700_000}


async def test_a_users_credential_is_asked_once_on_the_users_loop_and_not_closed(emulator):
    class Credential:
        def __init__(self):
            self.calls = []

        async def get_token(self, *scopes, **options):
            self.calls.append((asyncio.get_running_loop(), scopes))
            return AccessToken("token", 2**40)

        async def close(self):
            self.calls.append("closed")

    async with FoundryCheckpointSaver(
        credential := Credential(), PROJECT, transport=emulator.transport()
    ) as saver:
        await Series(saver, THREAD).put_each(range(3))
    assert credential.calls == [(asyncio.get_running_loop(), ("https://ai.azure.com/.default",))]


def test_a_credential_that_fails_says_so_without_its_details(emulator):
    class Credential:
        def get_token(self, *scopes, **options):
            raise ClientAuthenticationError("https://login.invalid/secret")

    saver = FoundryCheckpointSaver(Credential(), PROJECT, transport=emulator.transport())
    with saver, pytest.raises(errors.AccessDeniedError, match="Sign in") as raised:
        saver.get_tuple(THREAD)
    assert "secret" not in str(raised.value)


def test_an_untrusted_certificate_is_named_and_not_retried(foundry_server):
    saver = FoundryCheckpointSaver(foundry_server.credential, foundry_server.endpoint)
    with saver, pytest.raises(errors.ConfigurationError, match="certificate"):
        saver.get_tuple(THREAD)


async def test_one_pool_is_reused_after_failures_and_released_on_close(foundry_server, emulator):
    transport = foundry_server.transport()
    async with FoundryCheckpointSaver(
        emulator.credential, foundry_server.endpoint, transport=transport
    ) as saver:
        await (series := Series(saver, THREAD)).put_each(range(10))
        pool = transport.session.connector
        with emulator.fault("status", status=400, operation="get_item"), pytest.raises(errors.SaverError):
            await series.history()
        assert not pool._acquired
        assert await series.latest() == 9
        assert sum(map(len, pool._conns.values())) <= 4
    assert pool.closed


def test_a_misspelt_credential_setting_is_named(monkeypatch, foundry_server):
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "Nonsense")
    with pytest.raises(errors.ConfigurationError, match="AZURE_TOKEN_CREDENTIALS"):
        FoundryCheckpointSaver(endpoint=foundry_server.endpoint).get_tuple(THREAD)


def test_the_fixture_uses_no_real_credential_in_a_hosted_shell(monkeypatch, request, emulator):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", PROJECT)
    assert request.getfixturevalue("foundry_saver").get_tuple(THREAD) is None
    assert len(emulator.journal) > 0

"""A user's credential is asked where it can answer, and is never closed."""

import asyncio
import gc
import threading
import uuid
from contextlib import AsyncExitStack
from types import SimpleNamespace
from typing import ClassVar

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from azure.core.credentials import AccessToken, AccessTokenInfo
from azure.core.exceptions import ClientAuthenticationError
from azure.identity.aio import ChainedTokenCredential, ManagedIdentityCredential

from foundry_saver import AccessDeniedError, ConfigurationError, FoundryCheckpointSaver, StoreUnavailableError
from foundry_saver.client import credentials, pipeline, retries
from foundry_saver.client.concurrency import CALLER_LOOP
from foundry_saver.client.credentials import UserCredential
from foundry_saver.testing.checks.series import Series

THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture(autouse=True, scope="module")
def collect_abandoned_credentials():
    """A credential whose loop has ended cannot be closed. aiohttp must not log that in a later test."""
    yield
    gc.collect()


class LoopBound:
    """Like a credential with an aiohttp session. Its tokens have expired, so each request needs another."""

    def __init__(self):
        self.loop = None

    async def get_token(self, *scopes, **options):
        self.loop = self.loop or asyncio.get_running_loop()
        if self.loop is not asyncio.get_running_loop():
            raise RuntimeError("attached to a different loop")
        return AccessToken("token", 0)


class Uncopyable(LoopBound):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Forgetful(ManagedIdentityCredential):
    """A real one, which goes to its endpoint for every request."""

    async def get_token(self, *scopes, **options):
        return AccessToken((await super().get_token(str(uuid.uuid4()))).token, 0)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(credentials, "BLOCKED_LOOP_SECONDS", 0.05)


@pytest.mark.parametrize(
    "order", ["sync async sync", "async sync async", "async async", "blocking async blocking"]
)
@pytest.mark.parametrize("make", [LoopBound, Forgetful])
def test_an_async_credential_renews_its_token_whatever_kind_of_call_came_first(
    foundry_server, emulator, monkeypatch, order, make
):
    async def blocking():
        return saver.get_tuple(THREAD)

    for name in ("IDENTITY_ENDPOINT", "IDENTITY_HEADER"):
        monkeypatch.setenv(name, foundry_server.environment()[name])
    calls = {
        "sync": lambda: saver.get_tuple(THREAD),
        "async": lambda: asyncio.run(saver.aget_tuple(THREAD)),
        "blocking": lambda: asyncio.run(blocking()),
    }
    with FoundryCheckpointSaver(make(), transport=emulator.transport()) as saver:
        for kind in order.split():
            assert calls[kind]() is None


@pytest.mark.parametrize("sync_first", [True, False])
async def test_a_credential_that_is_shared_stays_on_its_owners_loop(emulator, monkeypatch, sync_first):
    monkeypatch.setattr(credentials, "BLOCKED_LOOP_SECONDS", 10)
    async with FoundryCheckpointSaver(credential := Uncopyable(), transport=emulator.transport()) as saver:
        if sync_first:
            await asyncio.to_thread(saver.get_tuple, THREAD)
        await saver.aget_tuple(THREAD)
        await asyncio.to_thread(saver.get_tuple, THREAD)
    assert credential.loop is asyncio.get_running_loop()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
async def test_a_credential_that_has_connected_leaves_no_half_copied_loop(emulator):
    await (credential := LoopBound()).get_token()
    async with FoundryCheckpointSaver(credential, transport=emulator.transport()) as saver:
        assert await saver.aget_tuple(THREAD) is None
    gc.collect()


def test_a_credential_that_no_loop_can_ask_is_named(emulator):
    with FoundryCheckpointSaver(Uncopyable(), transport=emulator.transport()) as saver:
        asyncio.run(saver.aget_tuple(THREAD))
        with pytest.raises(ConfigurationError, match="Give a sync credential"):
            saver.get_tuple(THREAD)


async def test_a_users_credential_is_asked_once_on_the_users_loop_and_not_closed(emulator):
    calls = []

    class Credential:
        async def get_token(self, *scopes, **options):
            calls.append((asyncio.get_running_loop(), scopes))
            return AccessToken("token", 2**40)

        async def close(self):
            calls.append("closed")

    credential = await asyncio.to_thread(Credential)
    saver = await asyncio.to_thread(FoundryCheckpointSaver, credential, transport=emulator.transport())
    async with saver:
        await Series(saver, THREAD).put_each(range(3))
    assert calls == [(asyncio.get_running_loop(), ("https://ai.azure.com/.default",))]


async def test_a_sync_call_does_not_wait_for_a_token_that_its_own_blocked_loop_must_fetch(
    emulator, monkeypatch
):
    monkeypatch.setattr(retries, "ATTEMPT_TIMEOUT_SECONDS", 5)
    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    loop, found = asyncio.get_running_loop(), []

    class Credential:
        async def get_token(self, *scopes, **options):
            if asyncio.get_running_loop() is loop and not found:  # just as the async call awaits its token
                found.append(saver.get_tuple(THREAD))
            return AccessToken("token", 2**40)

    async with FoundryCheckpointSaver(Credential(), transport=emulator.transport()) as saver:
        assert await saver.aget_tuple(THREAD) is None
    assert found == [None]


async def test_a_sync_credential_blocks_no_event_loop(emulator):
    threads = []

    class Credential:
        def get_token(self, *scopes, **options):
            with pytest.raises(RuntimeError, match="no running event loop"):
                asyncio.get_running_loop()
            threads.append(threading.current_thread())
            return AccessToken("token", 2**40)

    async with FoundryCheckpointSaver(Credential(), transport=emulator.transport()) as saver:
        await saver.aget_tuple(THREAD)
    assert len(threads) == 1


def test_a_credential_that_fails_says_so_without_its_details(emulator):
    class Credential:
        def get_token(self, *scopes, **options):
            raise ClientAuthenticationError("https://login.invalid/secret")

    saver = FoundryCheckpointSaver(Credential(), transport=emulator.transport())
    with saver, pytest.raises(AccessDeniedError, match="Sign in") as raised:
        saver.get_tuple(THREAD)
    assert "secret" not in str(raised.value)


def test_a_misspelt_credential_setting_is_named(monkeypatch, foundry_server):
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "Nonsense")
    with pytest.raises(ConfigurationError, match="AZURE_TOKEN_CREDENTIALS"):
        FoundryCheckpointSaver(endpoint=foundry_server.endpoint).get_tuple(THREAD)


class Closable(LoopBound):
    closed: ClassVar = []

    async def close(self):
        self.closed.append(self)


def test_a_copy_that_stands_in_for_a_credential_is_closed_and_the_original_is_not(emulator):
    with FoundryCheckpointSaver(credential := Closable(), transport=emulator.transport()) as saver:
        asyncio.run(saver.aget_tuple(THREAD))
        saver.get_tuple(THREAD)
    assert Closable.closed
    assert credential not in Closable.closed


@pytest.mark.parametrize("is_async", [False, True])
def test_a_credential_may_have_only_get_token_info(emulator, is_async):
    def get_token_info(*scopes, options=None):
        return AccessTokenInfo("token", 2**40)

    async def aget_token_info(*scopes, options=None):
        return get_token_info()

    credential = SimpleNamespace(get_token_info=aget_token_info if is_async else get_token_info)
    with FoundryCheckpointSaver(credential, transport=emulator.transport()) as saver:
        assert saver.get_tuple(THREAD) is None


def test_what_is_no_credential_is_named(emulator):
    with pytest.raises(ConfigurationError, match="which a str lacks"):
        FoundryCheckpointSaver("a key", transport=emulator.transport())


class Slow:
    sign_ins = 0

    async def get_token(self, *scopes, **options):
        self.sign_ins += 1
        await asyncio.sleep(0.2)
        return AccessToken("token", 2**40)


async def test_a_sign_in_may_take_longer_than_a_request(emulator, monkeypatch):
    monkeypatch.setattr(retries, "ATTEMPT_TIMEOUT_SECONDS", 0.1)
    async with FoundryCheckpointSaver(credential := Slow(), transport=emulator.transport()) as saver:
        assert await saver.aget_tuple(THREAD) is None
    assert credential.sign_ins == 1


async def test_a_sign_in_that_never_ends_is_named(emulator, monkeypatch):
    monkeypatch.setattr(pipeline, "SIGN_IN_SECONDS", 0.001)
    monkeypatch.setattr(retries, "MAX_FAILURES", 1)
    async with FoundryCheckpointSaver(Slow(), transport=emulator.transport()) as saver:
        with pytest.raises(StoreUnavailableError, match="signing in did not finish"):
            await saver.aget_tuple(THREAD)


@pytest.fixture
async def identity_statuses(monkeypatch):
    """The statuses with which a platform's identity endpoint answers, before it gives tokens."""

    async def answer(request):
        if statuses:
            return web.json_response({"error": "no"}, status=statuses.pop())
        return web.json_response({"access_token": "t", "expires_on": str(2**32), "resource": "r"})

    statuses = []
    (app := web.Application()).router.add_get("/token", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("IDENTITY_ENDPOINT", str(server.make_url("/token")))
        monkeypatch.setenv("IDENTITY_HEADER", "any")
        yield statuses


@pytest.mark.parametrize("is_chained", [False, True])
async def test_an_outage_of_the_identity_endpoint_is_retried_and_named(
    emulator, identity_statuses, is_chained
):
    def new_saver():
        credential = ManagedIdentityCredential(retry_total=0)
        credential = ChainedTokenCredential(credential) if is_chained else credential
        opened.push_async_callback(credential.close)
        return FoundryCheckpointSaver(credential, transport=emulator.transport())

    async with AsyncExitStack() as opened:
        identity_statuses += [503] * 4
        async with new_saver() as saver:
            assert await saver.aget_tuple(THREAD) is None
        identity_statuses += [503] * 100
        async with new_saver() as saver:
            with pytest.raises(StoreUnavailableError, match="identity service gave no token"):
                await saver.aget_tuple(THREAD)


def test_a_loop_that_ends_while_it_is_asked_for_a_token_hangs_nothing():
    class Waiting:
        async def get_token(self, *scopes, **options):
            if threading.current_thread() is users_thread:
                asked.set()
                await asyncio.Event().wait()
            return AccessToken("token", 2**31)

    async def users_program():
        made.append(UserCredential(Waiting()))
        ready.set()
        await asyncio.to_thread(asked.wait)

    made, ready, asked = [], threading.Event(), threading.Event()
    users_thread = threading.Thread(target=lambda: asyncio.run(users_program()))
    users_thread.start()
    ready.wait()
    assert asyncio.run(made[0].get_token("scope")).token == "token"


async def test_a_loop_that_closes_before_it_is_asked_leaves_no_warning(recwarn):
    credential, ended = UserCredential(LoopBound()), asyncio.new_event_loop()
    ended.close()
    CALLER_LOOP.set(ended)
    assert (await credential.get_token("scope")).token == "token"
    gc.collect()
    assert not [warning for warning in recwarn if "get_token' was never awaited" in str(warning.message)]

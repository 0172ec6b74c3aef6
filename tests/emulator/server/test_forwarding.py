"""`--models` and `--upstream`, between a bare client and stand-ins on loopback."""

import asyncio
import gzip
import json
import os
import socket
import ssl
import sys
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from foundry_emulator import EmulatorError
from foundry_emulator.server.app import Server
from foundry_emulator.server.destinations import KEY_VARIABLE, Destinations, destinations_of
from tests.commands import EMULATOR, run, serving
from tests.emulator.client import Client
from tests.stand_ins import AZURE_TOKEN, signed_in_at, stand_in

KEY = "key-of-the-user"
CHAT = "/openai/v1/chat/completions"
TOOLBOX = "/toolboxes/tasks/mcp?api-version=v1"


@pytest.fixture
def others(monkeypatch):
    """These are a model server, a project, and a third server that no request may reach."""
    left = threading.Event()

    async def answer(request):
        if "endless" in request.query:
            reply = web.StreamResponse()
            await reply.prepare(request)
            await reply.write(b"first\n")
            try:
                await asyncio.Event().wait()
            finally:
                left.set()
        if "to" in request.query:
            return web.Response(status=307, headers={"Location": request.query["to"]})
        status = int(request.query.get("status", 200))
        return web.Response(status=status, body=b"as it \xff was", headers={"Retry-After": "7"})

    with stand_in(answer) as models, stand_in(answer) as project, stand_in(answer) as third:
        for name, value in signed_in_at(project).items():
            monkeypatch.setenv(name, value)
        yield SimpleNamespace(models=models, project=project, third=third, left=left)
        assert third.requests == []


@asynccontextmanager
async def forwarding(emulator, **destinations):
    """Give a server, whose `send` calls its project with the token that an agent would get."""
    with Server(emulator, destinations=Destinations(**destinations)) as server:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=server.ca_file))
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(30)) as http:
            variables = server.environment()
            identity = {"X-IDENTITY-HEADER": variables["IDENTITY_HEADER"]}
            reply = await http.get(variables["IDENTITY_ENDPOINT"], headers=identity)
            server.token, server.http = (await reply.json())["access_token"], http

            def send(path, headers=(), **request):
                headers = {"Authorization": f"Bearer {server.token}", **dict(headers)}
                url = URL(server.endpoint + path, encoded=True)
                return http.post(url, headers=headers, allow_redirects=False, **request)

            server.send = send
            yield server


@pytest.fixture
async def both(emulator, others):
    models = f"{others.models.url}/v1"
    async with forwarding(emulator, models=models, key=KEY, upstream=others.project.project) as server:
        yield server


async def error_of(reply):
    return reply.status, (await reply.json())["error"]["message"]


def sent_to(server):
    return [(request.path, request.headers.get("authorization")) for request in server.requests]


async def test_each_destination_gets_its_own_requests_with_its_own_credential(both, others):
    withheld = {"api-key": both.token, "Cookie": "a=1", "x-agent-foundry-call-id": "call"}
    for path in (CHAT, TOOLBOX):
        await both.send(path, withheld | {"Mcp-Session-Id": "7"}, data=b"body")
    assert sent_to(others.models) == [("/v1/chat/completions", f"Bearer {KEY}")]
    assert sent_to(others.project) == [(f"/api/projects/real{TOOLBOX}", f"Bearer {AZURE_TOKEN}")]
    for request in others.models.requests + others.project.requests:
        assert (request.body, request.headers["mcp-session-id"]) == (b"body", "7")
        assert not request.headers.keys() & {name.lower() for name in withheld}


async def test_a_model_server_without_a_key_gets_no_token(emulator, others):
    async with forwarding(emulator, models=others.models.url, upstream=others.project.project) as server:
        await server.send(CHAT)
    assert sent_to(others.models) == [("/chat/completions", None)]


async def test_the_chosen_model_replaces_any_but_one_for_embeddings(emulator, others):
    asked = {"model": "gpt-4o", "input": "é"}
    zipped = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    async with forwarding(emulator, upstream=others.project.project, model="mine") as server:
        await server.send(CHAT, json=asked)
        await server.send("/openai/v1/responses", zipped, data=gzip.compress(json.dumps(asked).encode()))
        await server.send("/openai/v1/embeddings", json=asked)
        await server.send(TOOLBOX, json=asked)
    bodies = [json.loads(request.body) for request in others.project.requests]
    assert bodies == [asked | {"model": model} for model in ("mine", "mine", "gpt-4o", "gpt-4o")]


@pytest.mark.parametrize("status", [200, 401, 429, 503])
async def test_status_body_and_retry_after_pass_unchanged(both, emulator, status):
    reply = await both.send(f"{CHAT}?status={status}")
    assert (reply.status, await reply.read(), reply.headers["Retry-After"]) == (
        status,
        b"as it \xff was",
        "7",
    )
    assert [(each.operation, each.key, each.status) for each in emulator.journal] == [
        ("call_model", "chat/completions", status)
    ]


async def test_a_stream_passes_as_it_comes_and_ends_when_its_caller_leaves(both, others):
    reply = await both.send(f"{CHAT}?endless")
    assert await reply.content.readline() == b"first\n"
    assert not others.left.is_set()
    reply.close()
    assert await asyncio.to_thread(others.left.wait, 30)


async def test_only_the_token_of_this_run_is_forwarded_and_never_for_a_web_page(both, others, caplog):
    public = await both.http.get(URL(both.endpoint).with_path("/msi/token"))
    for headers, status in [
        ({"Authorization": ""}, 401),
        ({"Authorization": f"Bearer {(await public.json())['access_token']}"}, 401),
        ({"Origin": others.third.url}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        assert [(await both.send(path, headers)).status for path in (CHAT, TOOLBOX)] == [status, status]
    assert others.models.requests == others.project.requests == []
    assert caplog.text.count("DefaultAzureCredential gets it") == 1


async def test_no_path_or_host_leads_out_of_the_destination(both, others):
    third = f"127.0.0.1:{others.third.port}"
    for rest in ("../x", "%2e%2e/x", "..%2fx", "%252e%252e/x", "..;/x", "a%5c..", f"/{third}/x", "a%0d%0ab"):
        for base in ("/openai/v1/", "/toolboxes/"):
            assert (await both.send(base + rest)).status == 400, rest
    assert others.models.requests == others.project.requests == []
    await both.send(f"/openai/v1/@{third}", {"Host": third, "X-Forwarded-Host": third})
    (request,) = others.models.requests
    assert request.headers["host"] == f"127.0.0.1:{others.models.port}"
    assert "x-forwarded-host" not in request.headers


async def test_a_redirect_is_not_followed_and_is_passed_on_only_within_the_destination(both, others):
    away = await both.send(f"{CHAT}?to={others.third.url}/v1/x")
    within = await both.send(f"{CHAT}?to=/v1/other")
    assert (away.status, away.headers.get("Location")) == (307, None)
    assert within.headers["Location"] == "/api/projects/local/openai/v1/other"
    assert len(others.models.requests) == 2


async def test_storage_stays_here_however_its_path_is_spelled(both, others):
    for path in ("/storage/new", "/Storage/responses", "/%73torage/responses", "/tasks", "//storage/new"):
        assert (await both.send(path)).status in (404, 501), path
    for number, base in enumerate(["", "/", "/agents/a"]):
        reply = await both.send(f"{base}/storage/state_stores?api-version=v1", json={"name": f"s{number}"})
        assert reply.status == 201, base
    assert others.project.requests == []


async def test_no_token_or_key_is_shown(both, caplog):
    caplog.set_level("DEBUG", "foundry_emulator")
    for path in (f"{CHAT}?key={both.token}", TOOLBOX, "/openai/v1/../x"):
        await both.send(path)
    pages = [await both.http.get(f"{both.control_url}/{page}") for page in ("", "requests", "journal")]
    shown = "".join([caplog.text, repr(both.destinations), *[await page.text() for page in pages]])
    assert "call_project" in shown and "IDENTITY_HEADER" in shown
    assert [secret for secret in (both.token, KEY, AZURE_TOKEN) if secret in shown] == []


@pytest.mark.parametrize(
    ("named", "statuses"),
    [
        ({}, [200, 200, 429]),
        ({"operation": ["read", "write"]}, [200, 200, 429]),
        ({"service": "models"}, [429, 200, 201]),
        ({"operation": "call_model", "key": "chat/*"}, [429, 200, 201]),
        ({"operation": "call_project"}, [200, 429, 201]),
    ],
    ids=str,
)
@pytest.mark.parametrize("effect", ["status", "outage"])
async def test_a_rule_hits_forwarded_requests_only_if_it_names_them(both, emulator, effect, named, statuses):
    emulator.fault(effect, status=429, **named)
    for name in ("first", "second"):  # An outage spreads only once it has begun.
        replies = [await both.send(CHAT), await both.send(TOOLBOX)]
        stored = await Client.of(emulator).create_store(name)
        assert [*(reply.status for reply in replies), stored.status_code] == statuses


async def test_a_rule_can_cut_a_models_stream(both, emulator):
    emulator.fault("cut_body", service="models")
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await both.send(f"{CHAT}?endless")).read()


async def test_the_missing_flag_is_named_once(emulator, caplog):
    async with forwarding(emulator) as server:
        for path, words, flag in 2 * [
            (CHAT, "A model was called", "--models"),
            ("/connections", "'connections' routes", "--upstream"),
            (TOOLBOX, "'toolboxes' routes", "--upstream"),
        ]:
            status, message = await error_of(await server.send(path))
            assert (status, words in message, flag in message) == (404, True, True)
            assert caplog.text.count(message) == 1


@pytest.mark.parametrize("base", ["", "/api/projects/local"])
async def test_an_azure_deployment_is_called_as_the_model_of_that_name(both, others, base):
    path = f"{base}/openai/deployments/gpt-4o/chat/completions"
    url = URL(both.endpoint).with_path(path).with_query({"api-version": "2024-10-21"})
    key = both.environment()["AZURE_OPENAI_API_KEY"]
    assert (await both.http.post(url, headers={"api-key": "another"}, json={})).status == 401
    assert (await both.http.post(url, headers={"api-key": key}, json={"model": None})).status == 200
    assert sent_to(others.models) == [("/v1/chat/completions", f"Bearer {KEY}")]
    assert others.models.requests[0].body == b'{"model": "gpt-4o"}'


async def test_an_unreachable_server_is_named(emulator, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        async with forwarding(emulator, models=url, key=KEY) as server:
            status, message = await error_of(await server.send(CHAT))
    assert status == 502 and f"--models, {url}, did not answer" in message and message in caplog.text


async def test_a_failed_sign_in_is_named(both, others, monkeypatch, caplog):
    monkeypatch.setenv("IDENTITY_HEADER", "signed out")
    status, message = await error_of(await both.send(TOOLBOX))
    assert status == 502 and "sign-in to Azure" in message and message in caplog.text
    assert others.project.requests == []


@pytest.mark.parametrize(
    ("models", "model", "upstream", "problem"),
    [
        ("localhost:11434/v1", None, None, "--models must be a URL"),
        ("", None, None, "--models must be a URL"),
        ("http://localhost:port", None, None, "--models must be a URL"),
        ("http://models.invalid/v1", None, None, "must use https"),
        ("http://localhost.invalid/v1", None, None, "must use https"),
        (f"https://me:{KEY}@models.invalid/v1", None, None, KEY_VARIABLE),
        (f"https://models.invalid/v1?key={KEY}", None, None, KEY_VARIABLE),
        (None, "mine", None, "--model needs --models or --upstream"),
        ("http://localhost/v1", " ", None, "name of a model"),
        (None, None, "http://project.invalid/api/projects/p", "must use https"),
        (None, None, "https://project.invalid/", "a project's endpoint"),
        (None, None, "https://project.invalid/api/projects/p/openai/v1", "a project's endpoint"),
    ],
)
def test_a_wrong_option_is_explained_without_its_key(models, model, upstream, problem):
    with pytest.raises(EmulatorError, match=problem) as raised:
        destinations_of(models, model, upstream)
    assert KEY not in str(raised.value)


def test_options_may_be_pasted_with_spaces_and_slashes(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\r\n")
    found = destinations_of(" http://[::1]:1/v1/ ", "mine ", "HTTPS://project.invalid/api/projects/p/\n")
    assert found == Destinations("http://[::1]:1/v1", KEY, "mine", "https://project.invalid/api/projects/p")


CALLING = f"""
import os, requests
from azure.identity import DefaultAzureCredential
assert "{KEY}" not in str(os.environ)
token = DefaultAzureCredential().get_token("https://ai.azure.com/.default").token
url, headers = os.environ["FOUNDRY_PROJECT_ENDPOINT"] + "{CHAT}", {{"Authorization": "Bearer " + token}}
requests.post(url, headers=headers, json={{"model": "theirs"}}).raise_for_status()
"""


def test_both_commands_take_the_flags_and_the_key_stays_with_the_emulator(others, monkeypatch):
    options, command = ["--models", others.models.url, "--model", "mine"], [sys.executable, "-c", CALLING]
    without_key = dict(os.environ)
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    results = [run(*EMULATOR, "run", *options, "--", *command)]
    with serving(*options) as (_, announced):
        results.append(run(*command, env=without_key | announced["environment"]))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2
    assert sent_to(others.models) == [("/chat/completions", f"Bearer {KEY}")] * 2
    assert {request.body for request in others.models.requests} == {b'{"model": "mine"}'}

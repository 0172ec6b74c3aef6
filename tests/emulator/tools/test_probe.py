import asyncio
import json
import os
import signal
import socket
import subprocess
from dataclasses import replace

import pytest

from foundry_emulator import Clock, Emulator, EmulatorError, Profile, Report, run_blocking
from foundry_emulator.profile import PROFILES
from foundry_emulator.service.endpoints import project_storage_url, stores_url
from foundry_emulator.service.wire import reply
from foundry_emulator.tools.probe import questions
from foundry_emulator.tools.probe.answers import Answer
from foundry_emulator.tools.probe.client import MAX_REQUESTS
from foundry_emulator.tools.probe.responses import SETTINGS as RESPONSES_SETTINGS
from foundry_emulator.tools.probe.responses import ScratchResponse
from foundry_emulator.tools.probe.scratch import ScratchStore
from foundry_emulator.transport import InProcessTransport
from tests.commands import EMULATOR, run
from tests.emulator.client import Client, ok

PROJECT = "https://account.example/api/projects/shop"
HOSTED = Profile().model_dump()


def scratch_store(emulator, handle=None, endpoint=Emulator.endpoint):
    transport = InProcessTransport(handle or emulator._handle, emulator.clock)
    return ScratchStore(stores_url(endpoint), emulator.credential, transport)


async def probe(store, call_id=None):
    response = ScratchResponse(project_storage_url(store._url), store.client, call_id)
    return await questions.probe(store, response, Report("emulator in memory"), call_id)


async def settings(store, call_id=None):
    return {setting: answer.value for setting, answer in (await probe(store, call_id)).items()}


async def store_names(emulator):
    return [store["name"] for store in ok(await Client.of(emulator).send("GET"))["data"]]


def rewriting_pages(emulator, change):
    """A store that differs from the emulator in a way for which there is no setting."""

    async def handle(request):
        response = await emulator._handle(request)
        if ":keys" not in request.url:
            return response
        return change(request, json.loads(response.body)) or response

    return scratch_store(emulator, handle)


def one_line_error(result):
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", PROFILES)
async def test_each_built_in_profile_is_recovered(name):
    async with Emulator(profile=name, clock=Clock.manual()) as emulator:
        found = await settings(scratch_store(emulator))
        assert len(emulator.journal) < 200
    unanswered = {"max_page_size": None} if PROFILES[name].short_pages else {}
    assert found == PROFILES[name].model_dump() | unanswered


@pytest.mark.parametrize(
    "change",
    [
        {"order": "scrambled", "replace_moves": True},
        {"order": "key-hash"},
        {"cursor": "id"},
        {"vanished_cursor": "empty"},
        {"before": "first"},
        {"replace_moves": True},
        {"listing_lag_seconds": 3},
        {"max_page_size": 1},
        {"max_page_size": 99},
        {"tag_filter": "loose"},
        {"listed_tags": "null"},
        {"listed_tags": "partial"},
        {"absent_store_listing": 400},
        {"long_store_names": True},
        {"user_header": "ignored"},
        {"unseen_conversation": "error"},
        {"malformed_id": "refused"},
        {"malformed_id": "refused", "unseen_conversation": "error"},
        {"null_item_id": "refused"},
        {"unknown_item_cursor": "ignored"},
        {"unknown_call_id": "refused"},
        {"max_response_bytes": 5000},
        {"empty_tag_filter": "ignored"},
        {"tag_filter": "loose", "empty_tag_filter": "ignored"},
        {"max_key_length": 129, "max_value_bytes": 1000, "max_tags": 15, "max_tag_length": 300},
    ],
    ids=str,
)
async def test_each_setting_is_told_from_the_others(change):
    async with Emulator(profile=Profile(**change), clock=Clock.manual()) as emulator:
        assert await settings(scratch_store(emulator)) == HOSTED | change


@pytest.mark.foundry(profile=Profile(missing_call_id="refused"))
async def test_responses_storage_that_wants_a_call_id_is_asked_only_with_one(emulator):
    answers = await probe(scratch_store(emulator))
    assert {answers[setting] for setting in RESPONSES_SETTINGS} == {Answer(None, "status 403", asked=False)}
    emulator.map_user("ann", "call-1")
    assert await settings(scratch_store(emulator), "call-1") == HOSTED | {"missing_call_id": "refused"}


@pytest.mark.foundry(profile=Profile(response_ttl_seconds=1))
async def test_a_response_that_expires_during_the_probe_is_noticed(emulator):
    assert await settings(scratch_store(emulator)) == HOSTED | {"response_ttl_seconds": None}


async def test_a_refusal_to_name_users_is_not_taken_for_keeping_them_apart(emulator):
    emulator.fault("status", status=403, store="*-users", operation="get_item", nth=2)
    answers = await probe(scratch_store(emulator))
    assert answers["user_header"] == Answer(None, "refused with status 403")
    assert await store_names(emulator) == []


async def test_a_limit_beyond_the_search_is_a_lower_bound():
    async with Emulator(profile=Profile(max_key_length=4096), clock=Clock.manual()) as emulator:
        assert (await probe(scratch_store(emulator)))["max_key_length"] == Answer(512, "or more")


async def test_a_clock_that_stands_still_gives_no_answer_that_needs_time(emulator):
    store = ScratchStore(
        stores_url(emulator.endpoint),
        emulator.credential,
        InProcessTransport(emulator._handle, Clock.manual()),
    )
    assert await settings(store) == HOSTED | {"order": None, "replace_moves": None}


async def test_writes_too_slow_to_tie_give_no_order(emulator):
    emulator.fault("latency", seconds=1)
    assert await settings(scratch_store(emulator)) == HOSTED | {"order": None}


async def test_an_opaque_cursor_is_echoed_and_not_named(emulator):
    async def handle(request):
        response = await emulator._handle(replace(request, url=request.url.replace("=opaque-", "=")))
        body = json.loads(response.body) if ":keys" in request.url else {}
        return reply(200, body | {"last_id": f"opaque-{body['last_id']}"}) if body.get("data") else response

    assert await settings(scratch_store(emulator, handle)) == HOSTED | {"cursor": None}


async def test_behaviour_without_a_setting_is_described(emulator):
    def change(request, page):
        if "tags.b=" in request.url:
            return reply(200, {"data": [], "has_more": False})
        if "before=" in request.url or "tags.a=" in request.url:
            return reply(400, {})
        if "error" in page:
            entry = {"id": "it_1", "key": "next", "created_at": 1, "updated_at": 1}
            return reply(200, {"data": [entry], "has_more": False})
        return None

    answers = await probe(rewriting_pages(emulator, change))
    assert {setting: answer.note for setting, answer in answers.items() if answer.value is None} == {
        "vanished_cursor": "the listing goes on",
        "before": "refused",
        "absent_store_listing": "a listing",
        "tag_filter": "refused",
        "empty_tag_filter": "misses an item that matches",
    }


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ({"data": [], "has_more": True, "last_id": "again"}, "limit of 400 requests"),
        ({"data": [], "has_more": True}, "gives no cursor"),
        ({"data": [], "has_more": False}, "omits an acknowledged item"),
        ("<html>Sign in</html>", "not State Store's"),
    ],
)
async def test_a_broken_listing_ends_the_probe_and_its_store(emulator, page, message):
    with pytest.raises(EmulatorError, match=message):
        await probe(rewriting_pages(emulator, lambda *_: reply(200, page)))
    assert len(emulator.journal) <= MAX_REQUESTS
    assert await store_names(emulator) == []


@pytest.mark.foundry(profile=Profile(long_store_names=True))
async def test_it_touches_only_stores_and_a_response_of_its_own(emulator, client):
    stores = [scratch_store(emulator), scratch_store(emulator)]
    for store in stores:
        await probe(store)
    assert stores[0].name != stores[1].name
    touched = {entry.store.rstrip("-").removesuffix("-users") for entry in emulator.journal}
    assert touched - {""} == {store.name for store in stores}
    made, deleted = (
        [entry.key for entry in emulator.journal if entry.operation == operation and entry.status < 300]
        for operation in ("create_response", "delete_response")
    )
    assert len(made) == 2 and made == deleted
    assert sum(store.client.requests for store in stores) == len(emulator.journal)
    assert await store_names(emulator) == ["s"]


async def test_transient_faults_change_no_answer(emulator):
    emulator.fault("lose_reply", operation="create_store", nth=1)
    emulator.fault("status", status=408, operation="create_item", nth=1, after_commit=True)
    emulator.fault("status", status=503, operation="list_keys", nth=5)
    emulator.fault("status", status=429, operation="put_item", nth=30)
    assert await settings(scratch_store(emulator)) == HOSTED
    assert await store_names(emulator) == []


async def test_a_failure_is_not_taken_for_a_limit(emulator):
    emulator.fault("status", status=500, key="limit")
    with pytest.raises(EmulatorError, match="500"):
        await probe(scratch_store(emulator))
    assert await store_names(emulator) == []


async def test_cancelling_during_creation_leaves_no_store(emulator):
    held = emulator.fault("hold", operation="create_store")
    probing = asyncio.create_task(probe(scratch_store(emulator)))
    await asyncio.to_thread(held.wait)
    probing.cancel()
    for _ in range(20):
        await store_names(emulator)  # time for a deletion that does not wait
    held.disarm()
    with pytest.raises(asyncio.CancelledError):
        await probing
    writes = [entry.operation for entry in emulator.journal if entry.store]
    assert writes == ["create_store", "delete_store"]


@pytest.mark.parametrize(
    ("endpoint", "base"),
    [
        *((PROJECT + end, "/storage") for end in ("", "/", " \n", "/storage/", "/storage/state_stores")),
        *(
            (f"{PROJECT}/agents/clerk{end}", "/agents/clerk/endpoint")
            for end in (
                "",
                "/endpoint/",
                "/endpoint/state_stores",
                "/endpoint/protocols/invocations?api-version=v1",
            )
        ),
    ],
)
def test_endpoints_as_people_paste_them(endpoint, base):
    assert stores_url(endpoint) == f"{PROJECT}{base}/state_stores"


@pytest.mark.parametrize(
    "endpoint", ["", "account.example", "https://", "https://a b", "https://a:99999", "https://[::1"]
)
def test_a_mistyped_endpoint_is_refused(endpoint):
    with pytest.raises(EmulatorError, match="URL"):
        stores_url(endpoint)


@pytest.mark.parametrize("project", ["storage", "agents"])
def test_a_project_may_be_named_like_a_route(project):
    endpoint = f"https://account.example/api/projects/{project}"
    assert stores_url(endpoint) == f"{endpoint}/storage/state_stores"
    assert stores_url(f"{endpoint}/storage") == f"{endpoint}/storage/state_stores"


async def test_an_agents_endpoint_is_sent_the_preview_header(emulator):
    seen = set()

    async def handle(request):
        seen.add(("/agents/clerk/endpoint/" in request.url, request.headers.get("foundry-features")))
        return await emulator._handle(request)

    found = await settings(scratch_store(emulator, handle, f"{emulator.endpoint}/agents/clerk"))
    assert found == HOSTED | dict.fromkeys(RESPONSES_SETTINGS)
    assert seen == {(True, "StateStores=V1Preview")}


def test_under_run_the_hosted_profile_agrees():
    result = run(*EMULATOR, "run", "--", *EMULATOR, "probe")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Target: emulator server at https://127.0.0.1:")
    assert "FOUNDRY_PROJECT_ENDPOINT" not in result.stdout
    assert f"{len(HOSTED)} of {len(HOSTED)} answers agree" in result.stdout


@pytest.mark.foundry(seed=9)
def test_the_json_report_in_which_questions_out_of_reach_do_not_count(emulator, foundry_server):
    emulator.clock.resume()
    emulator.fault("status", status=403, service="responses")
    emulator.fault("latency", seconds=0.02, operation="get_item")
    elsewhere = {"FOUNDRY_PROJECT_ENDPOINT": f"{foundry_server.endpoint}-other"}
    options = ["--json", "--endpoint", foundry_server.endpoint, "--call-id=call-7"]
    result = run(*EMULATOR, "probe", *options, env=os.environ | foundry_server.environment() | elsewhere)
    assert result.returncode == 0, result.stderr
    assert "FOUNDRY_PROJECT_ENDPOINT is set, but is not used" in result.stderr.splitlines()[0]

    report = json.loads(result.stdout)
    assert (report["target"], report["seed"], report["ignores_project_endpoint"]) == (
        "emulator server",
        9,
        True,
    )
    assert report["latency_ms"]["get_item"]["min"] >= 20
    verdicts = {answer["setting"]: answer["verdict"] for answer in report["answers"]}
    assert verdicts == dict.fromkeys(HOSTED, "agrees") | dict.fromkeys(RESPONSES_SETTINGS, "not asked")
    assert "127.0.0.1" not in result.stdout
    assert "call-7" not in result.stdout


def test_a_difference_exits_1_and_the_saved_profile_loads(tmp_path):
    saved = tmp_path / "found.toml"
    result = run(*EMULATOR, "run", "--profile", "hostile", "--", *EMULATOR, "probe", "--save", saved)
    assert result.returncode == 1, result.stderr
    assert ["order", "arbitrary", "scrambled", "differs"] in map(str.split, result.stdout.splitlines())
    assert Profile.load(saved) == PROFILES["hostile"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_probe_deletes_its_store(emulator, foundry_server, number):
    underway = emulator.fault("hold", operation="list_keys")
    environment = os.environ | foundry_server.environment()
    del environment["FOUNDRY_PROJECT_ENDPOINT"]
    command = [*EMULATOR, "probe", "--endpoint", f"{foundry_server.endpoint}/agents/clerk"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        underway.wait(60)
        assert len(run_blocking(store_names(emulator))) == 1
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert len(errors.splitlines()) == 1
    assert run_blocking(store_names(emulator)) == []


def test_a_store_that_cannot_be_deleted_is_named(emulator, foundry_server):
    emulator.fault("status", status=403, operation=["put_item", "delete_store"])
    result = run(*EMULATOR, "probe", env=os.environ | foundry_server.environment())
    assert "403" in one_line_error(result)
    [name] = run_blocking(store_names(emulator))
    assert f"the store {name} could not be deleted" in result.stderr


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"FOUNDRY_HOSTING_ENVIRONMENT": ""}, "Give --endpoint"),
        ({"FOUNDRY_PROJECT_ENDPOINT": "http://127.0.0.1/api/projects/local"}, "https://"),
        ({"SSL_CERT_FILE": ""}, "certificate"),
        ({"IDENTITY_HEADER": "wrong"}, "ManagedIdentityCredential"),
    ],
    ids=["no endpoint", "plain http", "untrusted", "no token"],
)
def test_what_keeps_it_from_running_exits_2(emulator, foundry_server, variables, message):
    result = run(*EMULATOR, "probe", env=os.environ | foundry_server.environment() | variables)
    assert message in one_line_error(result)
    assert "could not be deleted" not in result.stderr
    assert len(emulator.journal) == 0


def test_an_endpoint_that_does_not_answer_exits_2(foundry_server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"https://127.0.0.1:{unheard.getsockname()[1]}/api/projects/local"
        result = run(
            *EMULATOR, "probe", "--endpoint", endpoint, env=os.environ | foundry_server.environment()
        )
    assert endpoint in one_line_error(result)

"""`foundry-saver check`, in a process of its own, as users run it."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from foundry_emulator import Emulator
from foundry_emulator.profile import PROFILES
from foundry_emulator.server.app import Server
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks import runner
from foundry_saver.testing.checks.scenarios import SCENARIOS
from foundry_saver.testing.checks.series import Series
from tests.commands import EMULATOR, SAVER, run
from tests.releases import with_published

PUBLISHED = "langchain_azure_ai.agents.hosting:FoundryCheckpointSaver"

USERS_SAVERS = """
import os

from foundry_saver import FoundryCheckpointSaver

class Forgetful(FoundryCheckpointSaver):
    async def aput_writes(self, *arguments):
        print("Dropped them.")

class Broken(FoundryCheckpointSaver):
    async def aput(self, *arguments):
        raise OSError("disk [red]full\\x1b[2J\\nreally")

class Indiscreet(FoundryCheckpointSaver):
    def alist(self, *arguments, **options):
        raise OSError(f"{os.environ['FOUNDRY_PROJECT_ENDPOINT']} refused call-7 of ada@example.com")

class Elsewhere(FoundryCheckpointSaver):
    def __init__(self, store_name_prefix, **options):
        super().__init__(store_name_prefix="mine", **options)

class NeedsServer(FoundryCheckpointSaver):
    def __init__(self, credential, endpoint, store_name_prefix, item_ttl_seconds):
        super().__init__(credential, endpoint)
"""


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    (tmp_path / "savers.py").write_text(USERS_SAVERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def emulator():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def server(emulator):
    """It keeps its controls behind a token, and so is as near to hosted storage as a test can get."""
    with Server(emulator, control_token="secret") as server:
        yield server


@pytest.fixture
def hosted(server):
    """A hosted agent's environment, with the stand-in identity."""
    return {**os.environ, **server.environment()}


@pytest.fixture
def in_control(hosted):
    return {**hosted, "FOUNDRY_EMULATOR_CONTROL_TOKEN": "secret"}


@pytest.fixture
def signed_in(hosted):
    """A credential, and no word of where the store is."""
    return {name: value for name, value in hosted.items() if not name.startswith("FOUNDRY_")}


@pytest.fixture
def requests(emulator, monkeypatch):
    """Each request as it arrived. The journal keeps neither paths nor headers."""
    seen, handle = [], emulator._handle

    async def record(request, **options):
        seen.append(request)
        return await handle(request, **options)

    monkeypatch.setattr(emulator, "_handle", record)
    return seen


def only(*names):
    return [f"--only={name}" for name in names]


def check(*options, env=None):
    return run(*SAVER, "check", *options, env=env)


def check_under_run(*options, env=None):
    return run(*EMULATOR, "run", "--", *SAVER, "check", *options, env=env)


def report(result):
    return {each["name"]: (each["status"], each["detail"]) for each in json.loads(result.stdout)["scenarios"]}


def statuses(result):
    return {name: status for name, (status, _) in report(result).items()}


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def assert_could_not_run(result, *mentions):
    assert result.returncode == 2, result.stderr
    (line,) = [
        line for line in (result.stdout + result.stderr).splitlines() if not line.startswith("Target: ")
    ]
    assert line.startswith("Error: ")
    for mention in mentions:
        assert mention in line


def saver_on(emulator, **options):
    return FoundryCheckpointSaver(transport=emulator.transport(), **options)


def stores(emulator):
    async def names(threads):
        return [store["name"] async for page in threads.named("any").client.list_stores() for store in page]

    with saver_on(emulator) as saver:
        return saver._run(names)


# Reports


def test_with_no_endpoint_the_table_has_a_column_for_each_profile():
    unused = {"FOUNDRY_PROJECT_ENDPOINT": "https://127.0.0.1/api/projects/mine"}
    result = check("--seed=3", *only("ties", "vanished-item"), env=os.environ | unused)
    assert (result.returncode, result.stderr) == (0, "")
    assert lines(result)[:4] == [
        "Target: emulator in memory, seed 3. FOUNDRY_PROJECT_ENDPOINT is set, but is not used. "
        "To use it, give --endpoint.",
        f"scenario {' '.join(PROFILES)}",
        "ties" + " passed" * len(PROFILES),
        "vanished-item" + " passed" * len(PROFILES),
    ]
    assert "the saver gives: 11 10 9 8 7 6 5 4 3 2 1 0" in lines(result)
    assert lines(result)[-1] == "2 passed, 0 failed"


def test_at_an_endpoint_the_table_gives_each_claim_or_reason(server, hosted):
    result = check(*only("backfill", "weekly-chat"), env=hosted)
    assert (result.returncode, result.stderr) == (0, "")
    assert lines(result)[:4] == [
        f"Target: emulator server at {server.endpoint}, seed 0.",
        "scenario result",
        f"backfill passed {SCENARIOS['backfill'].__doc__}",
        "weekly-chat skipped needs the emulator's clock",
    ]
    assert lines(result)[-1] == "1 passed, 0 failed, 1 skipped"


def test_the_json_report_says_what_was_checked_and_holds_nothing_private(emulator, server, hosted):
    emulator.fault("latency", seconds=0.02, operation="get_item")
    result = check("--json", "--saver=savers:Indiscreet", "--call-id=call-7", *only("replay"), env=hosted)
    assert result.stderr.startswith("Target: emulator server at ")
    document = json.loads(result.stdout)
    assert (document["target"], document["seed"], document["saver"]) == (
        "emulator server",
        0,
        "savers:Indiscreet",
    )
    assert {"python", "foundry-statestore", "langgraph"} <= document["versions"].keys()
    assert document["latency_ms"]["get_item"]["min"] >= 20
    assert report(result) == {"replay": ("failed", "OSError: [redacted] refused [redacted] of [redacted]")}
    assert "127.0.0.1" not in result.stdout


def test_a_failure_exits_1_and_a_savers_prints_stay_out_of_the_json(hosted):
    result = check("--json", "--saver=savers:Forgetful", *only("limit-zero", "growing-null-task"), env=hosted)
    assert result.returncode == 1
    assert report(result) == {
        "limit-zero": ("passed", "`limit=0` gives nothing."),
        "growing-null-task": ("failed", "writes: expected [1, 2, 3], found []"),
    }


def test_a_failure_on_one_profile_fails_the_scenario_and_names_the_profile():
    Path("lagging.toml").write_text("listing_lag_seconds = 60")
    result = check("--json", "--profile=hosted", f"--profile={Path.cwd()}/lagging.toml", *only("replay"))
    assert result.returncode == 1
    document = json.loads(result.stdout)
    assert (document["target"], document["profiles"]) == ("emulator in memory", ["hosted", "lagging.toml"])
    verdict, reason = report(result)["replay"]
    assert verdict == "failed"
    assert reason.startswith("lagging.toml: StoreUnavailableError: State Store does not list")


def test_a_savers_error_stays_text_in_the_table():
    result = check("--saver=savers:Broken", "--profile=hosted", *only("replay"))
    assert result.returncode == 1
    assert r"replay failed OSError: disk [red]full\x1b[2J\nreally" in lines(result)


async def test_a_scenario_that_hangs_fails_and_says_so(monkeypatch):
    async def hangs(harness):
        harness.emulator("faults").fault("hold")
        await Series(harness.saver(), harness.thread()).put(0)

    monkeypatch.setitem(SCENARIOS, "hangs", hangs)
    monkeypatch.setattr(runner, "SCENARIO_TIMEOUT_SECONDS", 0.2)
    outcome = await runner.on_emulator("hangs", "hosted")
    assert (outcome.status, outcome.detail) == ("failed", "did not finish in 0.2 seconds")


def test_a_store_that_lists_by_id_is_inconclusive(emulator, hosted, monkeypatch):
    handle = emulator._handle

    async def list_by_key(request, **options):
        response = await handle(request, **options)
        if "items:keys" in request.url and response.status == 200:
            page = json.loads(response.body)
            page["data"].sort(key=lambda entry: entry["key"], reverse=True)
            return replace(response, body=json.dumps(page).encode())
        return response

    monkeypatch.setattr(emulator, "_handle", list_by_key)
    result = check("--json", *only("ties"), env=hosted)
    assert result.returncode == 0
    verdict = ("inconclusive", "the store did not list a wrong checkpoint first in 12 tries")
    assert report(result) == {"ties": verdict}
    assert stores(emulator) == []


# Endpoints


@pytest.mark.parametrize(
    ("scope", "base", "feature"),
    [("", "/storage", None), ("/agents/refunds", "/agents/refunds/endpoint", "StateStores=V1Preview")],
)
def test_an_endpoint_is_used_as_given(server, signed_in, requests, scope, base, feature):
    options = ["--endpoint", server.endpoint + scope, "--call-id=call-7"]
    result = check("--json", *options, *only("approval"), env=signed_in)
    assert (result.returncode, statuses(result)) == (0, {"approval": "passed"})
    assert {request.url.partition("/state_stores")[0] for request in requests} == {
        f"/api/projects/local{base}"
    }
    assert {request.headers.get("foundry-features") for request in requests} == {feature}
    assert {request.headers.get("x-agent-foundry-call-id") for request in requests} == {"call-7"}


async def test_a_whole_run_touches_nothing_else_and_cleans_up(emulator, hosted, requests):
    async with saver_on(emulator, store_name_prefix="foundry-saver-check") as saver:
        bystander = Series(saver, {"configurable": {"thread_id": "0"}})
        await bystander.put(0, run_id="b")  # `across-threads` deletes a run of this name
        emulator.journal.clear()
        requests.clear()
        result = check("--json", env=hosted)
        journal = list(emulator.journal)
        creations = [each for each in requests if each.method == "POST" and "/items" not in each.url]
        assert await bystander.history() == [0]

    assert result.returncode == 0, result.stdout
    assert list(report(result)) == list(SCENARIOS)
    assert {outcome for outcome in report(result).values() if outcome[0] != "passed"} == {
        ("skipped", f"needs the emulator's {need}") for need in ("clock", "faults", "journal", "users")
    }
    (prefix,) = {
        each.store.removeprefix("memories:")[: len("foundry-saver-check-") + 12]
        for each in journal
        if each.store
    }
    assert prefix.startswith("foundry-saver-check-")
    assert max(json.loads(each.body)["item_ttl_seconds"] for each in creations) <= 1800
    assert stores(emulator) == ["foundry-saver-check/0"]


def test_with_an_emulators_controls_nothing_is_skipped_and_they_are_put_back(emulator, in_control):
    emulator.clock.freeze()
    start = emulator.clock.now()
    names = ["backfill", "delayed-write", "few-fetches", "vanished-item", "expired-thread", "users-apart"]
    result = check("--json", *only(*names), env=in_control)
    assert statuses(result) == dict.fromkeys(names, "passed")
    assert emulator.clock.now() == pytest.approx(start, abs=0.001)
    assert [
        rule for rule in emulator.rules if rule.armed or "foundry-saver-check-" not in rule.fault.store
    ] == []
    assert stores(emulator) == []


async def test_the_clock_is_not_moved_past_the_expiry_of_someones_data(emulator, in_control):
    async with saver_on(emulator) as saver:
        bystander = Series(saver, {"configurable": {"thread_id": "mine"}})
        await bystander.put(0)
        result = check("--json", *only("expired-thread", "vanished-item"), env=in_control)
        assert await bystander.history() == [0]
    assert statuses(result) == {"expired-thread": "skipped", "vanished-item": "passed"}


def test_the_embedded_database_keeps_its_time():
    result = run(
        *EMULATOR, "run", "--embedded", "--", *SAVER, "check", "--json", *only("expired-thread", "backfill")
    )
    assert statuses(result) == {"expired-thread": "skipped", "backfill": "passed"}


# Cleaning up


def interrupt(environment, number, rule, **options):
    """Send a signal once `rule` has fired."""
    command = [*SAVER, "check", *only("replay", "limit-zero")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes, **options) as process:
        try:
            while not rule.fired and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(number)
            said = process.stderr.readline()
            rule.disarm()
            printed, rest = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, printed.count("\n"), said + rest) == (130, 1, "Interrupted. Cleaning up.\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_scenario_cleans_up_and_stops(emulator, hosted, number):
    interrupt(hosted, number, emulator.fault("hold", tags={"step": "2"}))
    assert stores(emulator) == []
    assert not any(entry.store.endswith("-1/0") for entry in emulator.journal)


def test_sigterm_works_in_a_background_job_which_ignores_sigint(emulator, hosted):
    rule = emulator.fault("hold", tags={"step": "2"})
    interrupt(hosted, signal.SIGTERM, rule, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    assert stores(emulator) == []


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "with-its-workers"])
def test_a_signal_ends_a_run_on_emulators_and_leaves_no_worker(send):
    command = [*SAVER, "check", "--saver=savers:Forgetful", *only("growing-null-task", *SCENARIOS)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert "Dropped them." in process.stderr.readline()
        send(process.pid, signal.SIGINT)
        printed, said = process.communicate(timeout=60)  # A worker would keep the pipes open.
    assert (process.returncode, printed.count("\n")) == (130, 1)
    assert said.replace("Dropped them.", "").strip() == "Interrupted. Cleaning up."


def test_ctrl_c_while_the_workers_start_prints_no_traceback():
    # With this, each process reports its imports, and a second report of one comes from a worker.
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    options = {"stderr": subprocess.PIPE, "text": True, "env": environment, "start_new_session": True}
    with subprocess.Popen([*SAVER, "check"], **options) as process:
        reports = (line for line in process.stderr if line.endswith(" pydantic\n"))
        assert next(reports)
        assert next(reports)
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130
    assert "Traceback" not in said


def test_a_signal_does_not_cut_cleaning_up_short(emulator, hosted):
    interrupt(hosted, signal.SIGINT, emulator.fault("status", status=429, operation="delete_store"))
    assert stores(emulator) == []


def test_a_store_whose_creation_was_under_way_is_removed(emulator, hosted):
    interrupt(hosted, signal.SIGINT, emulator.fault("latency", seconds=0.3, operation="create_store"))
    assert ("create_store", 201) in [(entry.operation, entry.status) for entry in emulator.journal]
    assert stores(emulator) == []


def test_stores_that_cannot_be_removed_are_named(emulator, hosted):
    emulator.fault("status", status=403, operation="delete_store")
    result = check(*only("limit-zero"), env=hosted)
    (left,) = stores(emulator)
    assert_could_not_run(result, "Could not clean up", left.partition("/")[0], "HTTP 403")


# Could not run


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        (["--saver=nowhere:Saver"], "No module named 'nowhere'"),
        (["--saver=savers:Missing"], "no attribute 'Missing'"),
        (["--saver=argparse:Namespace"], "not a LangGraph saver"),
        (["--saver=langgraph.checkpoint.memory:InMemorySaver"], "unexpected keyword argument"),
        (["--saver=savers:NeedsServer"], "foundry-emulator run -- "),
        (["--only=tie"], "No scenario is named 'tie'. They are: ties, backfill"),
        (["--profile=hostel"], "'hostel' is neither a file nor one of"),
        (["--call-id=a\nb"], "--call-id"),
        (["--endpoint=http://127.0.0.1/api/projects/local"], "https address"),
        (["--endpoint="], "FOUNDRY_PROJECT_ENDPOINT"),
    ],
)
def test_a_mistake_in_the_options(signed_in, options, mention):
    assert_could_not_run(check("--json", *options, env=signed_in), mention)


@pytest.mark.parametrize(
    ("option", "mention"),
    [
        ("--profile=hostile", "cannot be used with an endpoint"),
        ("--seed=1", "cannot be used with an endpoint"),
        ("--saver=savers:Broken", "could not store a checkpoint. OSError: disk"),
        ("--saver=savers:Elsewhere", "made no store named"),
    ],
)
def test_a_mistake_that_shows_at_an_endpoint(hosted, option, mention):
    assert_could_not_run(check(option, env=hosted), mention)


@pytest.mark.parametrize(
    ("variables", "mention"),
    [
        ({"FOUNDRY_PROJECT_ENDPOINT": ""}, "Set FOUNDRY_PROJECT_ENDPOINT"),  # as under `tox -e hosted`
        ({"IDENTITY_HEADER": "wrong"}, "gave no token"),
        ({"AZURE_TOKEN_CREDENTIALS": "misspelt"}, "AZURE_TOKEN_CREDENTIALS"),
        ({"SSL_CERT_FILE": os.devnull}, "certificate is not trusted"),
    ],
)
def test_a_mistake_in_the_environment(emulator, hosted, variables, mention):
    assert_could_not_run(check(env=hosted | variables), mention)
    assert len(emulator.journal) == 0


@pytest.mark.parametrize(("status", "mention"), [(403, "denied access"), (404, "no State Store")])
def test_an_endpoint_that_refuses(emulator, hosted, status, mention):
    emulator.fault("status", status=status)
    result = check(env=hosted)
    assert_could_not_run(result, f"HTTP {status}", mention)
    assert "clean up" not in result.stderr


def test_an_endpoint_that_is_unreachable(signed_in):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        endpoint = f"https://127.0.0.1:{not_listening.getsockname()[1]}/api/projects/local"
        result = check("--endpoint", endpoint, env=signed_in)
    assert result.stdout == f"Target: other server at {endpoint}.\n"
    assert_could_not_run(result, "the connection was refused")
    assert "clean up" not in result.stderr


# The published saver


def failures_in_the_manual(version):
    """Read the table of results, whose rows are: scenarios, 1.2.11, 1.2.12, why."""
    page = (Path(__file__).parents[4] / "docs/checks.md").read_text()
    failures = set()
    for names, *verdicts in re.findall(
        r"^\| (`.*?) \| (fails|passes) \| (fails|passes) \|", page, re.MULTILINE
    ):
        if verdicts[["1.2.11", "1.2.12"].index(version)] == "fails":
            failures.update(re.findall("`(.*?)`", names))
    return failures


@pytest.mark.parametrize("version", ["1.2.11", "1.2.12"])
def test_the_manual_gives_the_published_savers_results(version, state_root):
    environment = os.environ | (with_published(version) if version == "1.2.11" else {})
    result = check("--json", "--saver", PUBLISHED, "--profile=reversed", env=environment)
    assert json.loads(result.stdout)["versions"]["langchain-azure-ai"] == version
    failed = {name for name, status in statuses(result).items() if status == "failed"}
    assert failed == failures_in_the_manual(version)
    skipped = {detail for status, detail in report(result).values() if status == "skipped"}
    assert skipped == {"checks FoundryStore, and not this saver"}
    assert not state_root.exists()


def test_1_2_11_fails_the_three_cases_of_order_under_every_profile():
    names = ["ties", "backfill", "delayed-write"]
    result = check("--saver", PUBLISHED, *only(*names), env=os.environ | with_published("1.2.11"))
    assert result.returncode == 1
    assert lines(result)[2:5] == [name + " failed" * len(PROFILES) for name in names]


def test_1_2_11_fails_a_delayed_write_on_a_served_emulator():
    options = ["--json", "--saver", PUBLISHED, *only("delayed-write")]
    result = check_under_run(*options, env=os.environ | with_published("1.2.11"))
    assert (result.returncode, report(result)) == (
        1,
        {"delayed-write": ("failed", "latest: expected 3, found 1")},
    )


def test_a_saver_on_the_azure_sdk_follows_endpoint_and_call_id(server, signed_in, requests, state_root):
    options = ["--saver", PUBLISHED, "--endpoint", server.endpoint, "--call-id=call-7"]
    result = check("--json", *options, *only("replay"), env=signed_in)
    assert (result.returncode, statuses(result)) == (0, {"replay": "passed"})
    on_items = [request for request in requests if "/items" in request.url]
    assert {request.headers.get("x-agent-foundry-call-id") for request in on_items} == {"call-7"}
    assert not state_root.exists()

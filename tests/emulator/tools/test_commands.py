"""`serve` and `run`."""

import json
import signal
import socket
import ssl
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from urllib.request import urlopen

import certifi
import pytest
import trustme
from typer.testing import CliRunner

from foundry_emulator import PROFILES, Clock, Emulator, EmulatorError
from foundry_emulator.server.app import Server
from foundry_emulator.tools.cli import app
from tests.commands import EMULATOR, run, serving
from tests.emulator.client import Client, ok, served_client
from tests.emulator.server.test_http_controls import SeemsPublic

UNMODIFIED_CODE = """
import asyncio, operator, sys
from typing import Annotated
from azure.ai.agentserver.core.storage import FoundryStateStore
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver
from langgraph.graph import StateGraph

async def main():
    async with await FoundryStateStore.get_or_create("s") as store:
        await store.set_item("k", {"n": 1})
        print((await store.get_item("k")).value)
    builder = StateGraph(Annotated[list, operator.add]).add_node("echo", lambda _: ["echo"])
    async with FoundryCheckpointSaver() as saver:
        graph = builder.set_entry_point("echo").compile(saver)
        for word in ("one", "two"):
            said = await graph.ainvoke([word], {"configurable": {"thread_id": "t"}}, durability="sync")
    print(said, sys.argv[1:])

asyncio.run(main())
"""


@pytest.fixture
def invoke(monkeypatch):
    """The command in this process, where starting it costs nothing."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


async def test_the_sdk_and_the_published_saver_work_unmodified_under_run(tmp_path, state_root):
    options = ["--database", tmp_path / "a.db", "--profile", "insertion"]
    result = run(*EMULATOR, "run", *options, "--", sys.executable, "-c", UNMODIFIED_CODE, "--seed")
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["{'n': 1}", "['one', 'echo', 'two', 'echo'] ['--seed']"]
    assert not (state_root / "state_stores").exists()
    async with Emulator(tmp_path / "a.db") as emulator:
        assert len(ok(await Client.of(emulator).send("GET"))["data"]) == 2


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ([sys.executable, "-c", "raise SystemExit(7)"], 7),
        ([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"], 137),
        (["no-such-command"], 127),
        ([Path(__file__).parent], 126),
    ],
)
def test_run_returns_the_commands_exit_status(invoke, command, status):
    assert invoke("run", "--", *command).exit_code == status


def test_run_warns_of_a_rule_that_never_fired(invoke, tmp_path):
    (tmp_path / "faults.toml").write_text('[[fault]]\neffect = "reset"')
    result = invoke("run", "--faults", tmp_path / "faults.toml", "--", sys.executable, "-c", "")
    assert result.exit_code == 0
    assert "never fired: {'effect': 'reset'}" in result.stderr


def test_run_passes_a_signal_on_and_serves_until_the_command_has_ended():
    script = """
import os, signal, urllib.request
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigtimedwait([signal.SIGTERM], 20) or exit(1)
print(urllib.request.urlopen(os.environ["FOUNDRY_EMULATOR_CONTROL_URL"] + "/health").status)
exit(3)
"""
    with subprocess.Popen(
        [*EMULATOR, "run", sys.executable, "-c", script], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (b"200\n", 3)


async def test_serve_takes_its_options_and_shuts_down_cleanly(tmp_path, capfd):
    (tmp_path / "faults.toml").write_text('[[fault]]\neffect = "status"\nstatus = 408\nnth = 1')
    options = [
        "--database",
        tmp_path / "a.db",
        "--clock",
        "manual",
        "--page-size",
        1,
        "--relaxed",
        "--seed",
        5,
    ]
    with serving(*options, "--faults", tmp_path / "faults.toml") as (process, announced):
        assert announced["endpoint"].startswith("https://127.0.0.1:")
        with urlopen(announced["control_url"] + "/health") as health:  # noqa: ASYNC210
            assert json.load(health) == {"status": "ok", "seed": 5}
        client = served_client(announced)
        async with client.transport:
            assert (await client.create_store()).status_code == 408
            store = ok(await client.create_store())
            for key in ("a", "b" * 200):
                ok(await client.put(key))
            assert len(await client.pages()) == 2
        process.terminate()
        assert process.wait(10) == 0
    assert capfd.readouterr().err == ""
    assert [path.name for path in tmp_path.glob("a.db*")] == ["a.db"]
    assert not Path(announced["ca_file"]).exists()  # noqa: ASYNC240
    async with Emulator(seed=5, clock=Clock.manual()) as twin:
        assert ok(await Client.of(twin).create_store()) == store


def test_serve_tells_a_person_what_to_export_and_ends_on_ctrl_c():
    with subprocess.Popen([*EMULATOR, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        endpoint = process.stdout.readline().split()[-1]
        process.send_signal(signal.SIGINT)
        assert f"export FOUNDRY_PROJECT_ENDPOINT={endpoint}\n" in process.stdout.read()
        assert process.wait(10) == 0


@pytest.mark.parametrize("exposed", [False, True])
def test_serve_listens_on_loopback_unless_told_and_warns_beyond_it(invoke, monkeypatch, exposed):
    asked = []

    def listen(host, port):
        asked.append(host)
        listener = socket.create_server(("127.0.0.1", port))
        return SeemsPublic(fileno=listener.detach()) if host == "0.0.0.0" else listener

    monkeypatch.setattr("foundry_emulator.server.app.listen", listen)
    monkeypatch.setattr("foundry_emulator.tools.cli.signals.Signals.next", lambda *_, **__: signal.SIGINT)
    result = invoke("serve", "--port", 0, *["--host", "0.0.0.0"] * exposed)
    assert (result.exit_code, asked) == (0, ["0.0.0.0" if exposed else "127.0.0.1", "127.0.0.1"])
    assert ("controls and the inspector are exposed" in result.stderr) == exposed
    assert ("/?token=" in result.stdout) == exposed


def test_mistakes_get_one_line_and_status_2(invoke, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("my notes\n" * 100)
    Path("faults.toml").write_text('[[fault]]\neffect = "latency"')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, named in [
            (["--database", "notes.txt"], "notes.txt"),
            (["--database", "a.db", "--embedded"], "either"),
            (["--profile", "\x1b[2J"], r"\x1b[2J"),
            (["--faults", "faults.toml"], "rule 1: seconds"),
            (["--faults", "absent.toml"], "absent.toml"),
            (["--certificates", "notes.txt"], "notes.txt"),
            (["--name", "two words"], "two words"),
            (["--port", taken.getsockname()[1]], "Cannot listen"),
        ]:
            result = invoke("serve", "--port", 0, *options)
            assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1), options
            assert named in result.stderr


async def test_a_certificate_folder_keeps_clients_trusting_a_restarted_server(emulator, tmp_path):
    with Server(emulator, certificates=tmp_path / "ca") as first:
        transport = first.transport()
    with Server(emulator, certificates=tmp_path / "ca") as second:
        async with transport:
            ok(await Client(transport, second.endpoint.replace("127.0.0.1", "localhost")).create_store())
    assert (tmp_path / "ca" / "ca.key").stat().st_mode & 0o077 == 0
    (tmp_path / "ca" / "ca.key").unlink()
    with pytest.raises(EmulatorError, match=r"ca\.key"):
        Server(emulator, certificates=tmp_path / "ca")


def authority_in(path):
    path.parent.mkdir(exist_ok=True)
    trustme.CA().cert_pem.write_to_path(path)
    return path.read_text()


def trusted_through(emulator, variable):
    """Return the certificates in the file that the variable names, without the server's own."""
    with emulator.serve() as server:
        bundle = Path(server.environment()[variable]).read_text()
        assert bundle.count(server.ca_file.read_text()) == 1
        return bundle.replace(server.ca_file.read_text(), "")


@pytest.fixture
def system_trust(tmp_path, monkeypatch):
    """As on Ubuntu 20.04, Python has a folder of authorities and no bundle."""
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    paths = {"openssl_cafile": str(tmp_path / "absent.pem"), "openssl_capath": str(tmp_path / "system")}
    defaults = ssl.get_default_verify_paths()._replace(cafile=None, **paths)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: defaults)
    return authority_in(tmp_path / "system/5ed36f99.0")


def test_a_python_without_a_bundle_keeps_the_systems_authorities_and_certifis(emulator, system_trust):
    trusted = trusted_through(emulator, "SSL_CERT_FILE")
    assert system_trust in trusted
    assert trusted.count("BEGIN CERTIFICATE") == certifi.contents().count("BEGIN CERTIFICATE") + 1


@pytest.mark.parametrize(
    ("own", "path", "read_through"),
    [
        ("SSL_CERT_FILE", "mine/5ed36f99.0", "SSL_CERT_FILE"),
        ("SSL_CERT_DIR", "mine", "SSL_CERT_FILE"),
        ("SSL_CERT_DIR", "absent:mine", "CURL_CA_BUNDLE"),
        ("REQUESTS_CA_BUNDLE", "mine", "REQUESTS_CA_BUNDLE"),
    ],
)
def test_the_users_authorities_are_kept_and_no_others_added(
    emulator, system_trust, tmp_path, monkeypatch, own, path, read_through
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(own, path)
    mine = authority_in(tmp_path / "mine/5ed36f99.0")
    authority_in(tmp_path / "mine/not-hashed.pem")
    assert trusted_through(emulator, read_through) == mine


def test_run_keeps_the_inspectors_port_from_one_start_to_the_next(invoke, monkeypatch, capfd):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setattr("foundry_emulator.server.app.INSPECTOR_PORT", port)
    invoke("run", "--", "sh", "-c", "echo $FOUNDRY_EMULATOR_CONTROL_URL")
    assert f"http://127.0.0.1:{port}/" in capfd.readouterr().out


def test_the_version_is_the_packages(invoke):
    result = invoke("--version")
    assert (result.exit_code, result.stdout) == (0, f"foundry-emulator {version('foundry-statestore')}\n")


def test_help_imports_nothing_heavy():
    script = """
import sys
from foundry_emulator.tools.cli import app
for command in ([], ["serve"], ["run"], ["probe"], ["import"]):
    app([*command, "--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""
    result = run(sys.executable, "-c", script)
    assert result.stdout.count("Usage:") == 5
    assert all(name in result.stdout for name in PROFILES)
    heavy = {"langgraph", "langchain_core", "sqlalchemy", "aiohttp", "azure.core"}
    assert heavy & set(result.stderr.split()) == set()

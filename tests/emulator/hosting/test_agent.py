"""`run --agent` and its gateway, around a small agent that shows what it was given."""

import asyncio
import gzip
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import aiohttp
import httpx
import psutil
import pytest
from aiohttp import web
from yarl import URL

from foundry_emulator import Emulator, Profile
from foundry_emulator.errors import EmulatorError
from foundry_emulator.hosting import ports
from foundry_emulator.hosting.environment import agent_environment
from foundry_emulator.hosting.gateway import Gateway
from foundry_emulator.server.listening import listen
from foundry_emulator.service.users import user_of_call
from tests.commands import EMULATOR, run
from tests.emulator.client import Client

# Its child holds the output open, so the end of the output shows that no process is left.
AGENT = """
import http.server, os, signal, subprocess, sys
if "stubborn" in sys.argv:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
else:
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
subprocess.Popen(["sleep", "600"])
if "broken" in sys.argv:
    sys.exit(3)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_OPTIONS(self):
        self.send_error(404)
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def free_port():
    with listen("127.0.0.1", 0) as listener:
        return listener.getsockname()[1]


@pytest.fixture
async def served(foundry_server):
    """A gateway and a client of it. The agent is this test's own, and is ready once `ready` is set."""
    ready, left, more = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def readiness(request):
        return web.Response(status=200 if ready.is_set() else 503)

    async def echo(request):
        headers = {name.lower(): ",".join(request.headers.getall(name)) for name in request.headers}
        seen = {"path": request.raw_path, "headers": headers, "body": (await request.read()).hex()}
        return web.json_response(seen, status=307, headers=[("Set-Cookie", "a=1"), ("Location", "/")])

    async def stream(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(b"first\n")
        try:
            await more.wait()
        except asyncio.CancelledError:
            left.set()
            raise
        if "cut" in request.query:
            request.transport.abort()
        else:
            await reply.write(b"second\n")
        return reply

    app = web.Application(client_max_size=2**24)
    app.add_routes(
        [
            web.get("/readiness", readiness),
            web.get("/stream", stream),
            web.post("/invocations{rest:.*}", echo),
        ]
    )
    runner = web.AppRunner(app, handler_cancellation=True, auto_decompress=False)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with Gateway(listen("127.0.0.1", 0), runner.addresses[0][1], "mine", foundry_server) as gateway:
        async with aiohttp.ClientSession(
            gateway.url, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(total=30)
        ) as http:
            gateway.http, gateway.runner = http, runner
            gateway.events = {"ready": ready, "left": left, "more": more}
            yield gateway
    await runner.cleanup()


async def echoed(served, path="/invocations", **request):
    served.events["ready"].set()
    async with served.http.post(path, allow_redirects=False, **request) as reply:
        assert (reply.status, reply.headers["Set-Cookie"]) == (307, "a=1")
        return await reply.json()


async def test_each_request_gets_its_user_and_a_new_call_id(served):
    asked = [
        {},
        {},
        {"X-Agent-User-Id": "ann b-1", "X-Agent-Foundry-Call-Id": "own"},
        {"x-ms-user-id": "bob"},
    ]
    seen = [(await echoed(served, headers=headers))["headers"] for headers in asked]
    call_ids = [headers["x-agent-foundry-call-id"] for headers in seen]
    users = ["default", "default", "ann b-1", "bob"]
    assert [headers["x-agent-user-id"] for headers in seen] == users
    assert [user_of_call(call_id, {}) for call_id in call_ids] == users
    assert len(set(call_ids)) == 4
    assert not any("cookie" in headers for headers in seen)


async def test_the_rest_of_a_request_arrives_as_it_was_sent(served):
    path, body = "/invocations/a%2Fb?x=%41+1&x=2", gzip.compress(os.urandom(1_100_000))
    seen = await echoed(
        served, URL(path, encoded=True), data=bytearray(body), headers={"Content-Encoding": "gzip"}
    )
    assert (seen["path"], seen["body"], seen["headers"]["content-encoding"]) == (path, body.hex(), "gzip")


async def test_a_request_waits_for_the_agent_to_be_ready(served):
    early = asyncio.create_task(served.http.post("/invocations", allow_redirects=False))
    for _ in range(10):
        assert (await served.http.get("/readiness")).status == 503
    assert not (early.done() or served.agent.ready)
    served.events["ready"].set()
    assert (await early).status == 307
    assert served.agent.route == "/invocations"


async def test_a_stream_is_not_buffered(served):
    served.events["ready"].set()
    async with served.http.get("/stream") as reply:
        assert await reply.content.readline() == b"first\n"
        served.events["more"].set()
        assert await reply.content.read() == b"second\n"


async def test_each_side_sees_the_other_break_off_a_stream(served):
    served.events["ready"].set()
    async with served.http.get("/stream") as reply:
        await reply.content.readline()
        reply.close()
    await asyncio.wait_for(served.events["left"].wait(), 30)
    async with served.http.get("/stream?cut") as reply:
        served.events["more"].set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()


async def test_what_the_gateway_cannot_pass_on_is_explained(served):
    await echoed(served)
    for headers, status, words in [
        ({"x-agent-user-id": "Zoë"}, 400, "printable ASCII"),
        ({"Upgrade": "websocket"}, 501, "WebSockets"),
    ]:
        reply = await served.http.get("/responses", headers=headers)
        assert reply.status == status
        assert words in (await reply.json())["error"]["message"]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, {"OTEL_SDK_DISABLED": "true", "LANGSMITH_TRACING": "false"}),
        ({"OTEL_SDK_DISABLED": "false", "LANGSMITH_TRACING": "true"}, {}),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, {"OTEL_SDK_DISABLED": None}),
        ({"APPLICATIONINSIGHTS_CONNECTION_STRING": "mine"}, {"OTEL_SDK_DISABLED": None}),
        ({"APPLICATIONINSIGHTS_CONNECTION_STRING": ""}, {"OTEL_SDK_DISABLED": "true"}),
        ({"LANGCHAIN_TRACING_V2": "true"}, {"LANGSMITH_TRACING": None, "OTEL_SDK_DISABLED": "true"}),
        ({"FOUNDRY_AGENT_SESSION_ID": "mine", "HTTPS_PROXY": "http://127.0.0.1:1"}, {}),
    ],
)
def test_the_users_own_settings_win(foundry_server, own, expected):
    ours = foundry_server.environment()
    environment = agent_environment({**own, "FOUNDRY_PROJECT_ENDPOINT": "mine"}, ours, 1)
    assert {name: environment.get(name) for name in own | expected} == own | expected
    assert environment["FOUNDRY_PROJECT_ENDPOINT"] == foundry_server.endpoint


def test_both_spellings_of_no_proxy_keep_their_own_exceptions(foundry_server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "upper.test")
    monkeypatch.setenv("no_proxy", "lower.test")
    environment = foundry_server.environment()
    assert environment["NO_PROXY"].startswith("upper.test,127.0.0.1")
    assert environment["no_proxy"].startswith("lower.test,127.0.0.1")


@pytest.mark.parametrize(
    ("settings", "statuses"),
    [({}, [201, 400]), ({"long_store_names": True}, [201, 201]), ({"long_store_names": False}, [400, 400])],
    ids=str,
)
async def test_only_the_stock_hosts_stores_may_have_long_names_unless_a_profile_says(settings, statuses):
    async with Emulator(profile=Profile(**settings)) as emulator:
        names = [
            prefix.ljust(171, "a") for prefix in ("langchain_azure_ai.agents.hosting/responses/", "mine")
        ]
        assert [(await Client.of(emulator).create_store(name)).status_code for name in names] == statuses


def test_default_ports_give_way_even_before_the_first_agent_listens(monkeypatch):
    monkeypatch.setattr(ports, "AGENT_PORT", agent_port := free_port())
    monkeypatch.setattr(ports, "GATEWAY_PORT", gateway_port := free_port())
    with ExitStack() as stack:
        first, second = (ports.choose_ports("", None, stack) for _ in range(2))
        assert (first[0], first[1].getsockname()[1]) == (agent_port, gateway_port)
        assert second[0] != agent_port and second[1].getsockname()[1] != gateway_port


def test_a_port_that_cannot_be_used_is_named():
    with listen("127.0.0.1", 0) as taken, ExitStack() as stack:
        port = taken.getsockname()[1]
        for variable, gateway_port, message in [
            (str(port), 0, f"port {port}: .*in use.* set PORT"),
            (str(free_port()), port, f"port {port}: .*in use.* --gateway-port"),
            (f" {port} ", port, "needs its own"),
            *((wrong, 0, "PORT must be a number") for wrong in ("http", "0", "65536", "-1", "9" * 5000)),
        ]:
            with pytest.raises(EmulatorError, match=message):
                ports.choose_ports(variable, gateway_port, stack)


@contextmanager
def running(*arguments, options=()):
    port = free_port()
    agent = [sys.executable, "-c", AGENT, *arguments]
    command = [*EMULATOR, "run", "--agent", "--gateway-port", "0", *options, *agent]
    environment = os.environ | {"PORT": str(port)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process, port
        finally:
            process.kill()


def read_until(process, start):
    said = ""
    for line in process.stdout:
        said += line
        if line.startswith(start):
            return said
    pytest.fail(said)


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 0), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_a_signal_leaves_no_process_behind(number, status, request):
    # Under nohup the command would inherit an ignored hangup, and rightly go on.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    with running() as (process, port):
        assert re.search(f"Agent +http://127.0.0.1:{port}\n", read_until(process, "curl"))
        process.send_signal(number)
        said, _ = process.communicate(timeout=60)
    assert process.returncode == status
    assert number == signal.SIGKILL or said.endswith("Stopped the agent.\n")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_second_ctrl_c_kills_an_agent_that_ignores_the_first():
    with running("stubborn") as (process, _):
        for seen in ("curl", "Stopping"):
            read_until(process, seen)
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 137


def test_with_restart_an_agent_that_dies_is_started_again_behind_the_same_gateway():
    with running(options=["--restart"]) as (process, _):
        gateway = re.search(r"Gateway +(\S+)", read_until(process, "curl"))[1]
        (agent,) = (child for child in psutil.Process(process.pid).children() if AGENT in child.cmdline())
        agent.kill()
        read_until(process, "The agent was killed by signal 9.")
        assert httpx.get(f"{gateway}/anything", timeout=60).status_code == 200
        process.send_signal(signal.SIGINT)
        said, _ = process.communicate(timeout=60)
    assert (process.returncode, said.endswith("Stopped the agent.\n")) == (0, True)


@pytest.mark.parametrize("options", [[], ["--restart"]], ids=str)
def test_an_agent_that_exits_at_start_is_reported_and_its_children_are_ended(options):
    with running("broken", options=options) as (process, port):
        said, _ = process.communicate(timeout=60)
    assert process.returncode == 3
    assert said.endswith(f"The agent exited with status 3 before it was ready on port {port}.\n")


def test_the_session_outlives_a_restart(tmp_path):
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    command = [*EMULATOR, "run", "--agent", "--database", tmp_path / "a.db", "--", *show]
    first, second = (json.loads(run(*command).stdout.splitlines()[-1]) for _ in range(2))
    assert first["FOUNDRY_AGENT_SESSION_ID"] == second["FOUNDRY_AGENT_SESSION_ID"] != ""
    assert first["FOUNDRY_HOSTING_ENVIRONMENT"] and first["FOUNDRY_AGENT_NAME"] and int(first["PORT"])

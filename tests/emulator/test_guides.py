"""The guides' examples, run as they are printed. test_hosted_agents.py runs the hosted agent's."""

import os
import shlex
import shutil
import sys
from urllib.parse import urlsplit

import pytest

from tests.commands import code_blocks, run, serving
from tests.emulator.client import Client, ok, served_client

CURL, SERVE, CONTAINER = code_blocks("other-languages", "sh")
(NODE,) = code_blocks("other-languages", "js")
(REQUESTS,) = code_blocks("other-languages", "py")

# What a container's network would do for the name.
RESOLVING = """
import socket, sys
sys.modules["aiodns"] = None
lookup = socket.getaddrinfo
socket.getaddrinfo = lambda host, *a, **k: lookup("127.0.0.1" if host == "emulator" else host, *a, **k)
"""
SAVING = """
from langgraph.checkpoint.base import empty_checkpoint
from foundry_saver import FoundryCheckpointSaver
config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
FoundryCheckpointSaver(require_user=False).put(config, empty_checkpoint(), {}, {})
"""


async def store_names(client):
    async with client.transport:
        return sorted(store["name"] for store in ok(await client.send("GET"))["data"])


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("curl", ["sh", "-c", CURL]),
        ("node", ["node", "--input-type=module", "-e", NODE]),
        ("requests", [sys.executable, "-c", REQUESTS]),
    ],
    ids=["curl", "node", "requests"],
)
async def test_a_client_needs_only_the_servers_variables(foundry_server, name, command):
    if not (shutil.which(command[0]) or os.environ.get("CI")):
        pytest.skip(f"This example needs `{command[0]}` on PATH.")
    result = run(*command, env=os.environ | foundry_server.environment())
    assert f"from-{name}" in result.stdout, result.stderr
    assert await store_names(Client.of(foundry_server)) == [f"from-{name}"]


async def test_a_client_reaches_the_service_under_another_host_name(tmp_path):
    options = shlex.split(SERVE.replace("0.0.0.0", "127.0.0.1").replace("$TOKEN", "secret"))[2:]
    with serving(*options) as (_, announced):
        port = urlsplit(announced["endpoint"]).port
        (tmp_path / ".curlrc").write_text(f"resolve = emulator:{port}:127.0.0.1\nfail\n")
        python = shlex.join([sys.executable, "-c", RESOLVING + REQUESTS + SAVING])
        script = CONTAINER.replace(":8443", f":{port}") + CURL + python
        environment = os.environ | {"CURL_HOME": str(tmp_path), "TOKEN": "secret"}
        result = run("sh", "-ec", script, cwd=tmp_path, env=environment)
        assert (result.returncode, '"frozen": false' in result.stdout) == (0, True), result.stderr
        curl, requests, thread = await store_names(served_client(announced))
    assert (curl, requests, thread[-2:]) == ("from-curl", "from-requests", "/t")

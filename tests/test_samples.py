"""Agents shaped as Microsoft's samples are, unedited under each flag, and called by the real clients."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from examples.approval_agent.client import answer, approve, ask, respond
from examples.approval_agent.host import AGENT, Host
from examples.approval_agent.model import reply
from foundry_emulator import Clock
from foundry_emulator.server.scripted.model import ScriptedModel
from tests.commands import armed, code_blocks, until, wait_for_last_write
from tests.stand_ins import AZURE_TOKEN, signed_in_at, stand_in

AGENTS = Path(__file__).with_name("agents")


async def scripted_model(request):
    """Follow the example's script on a server of its own."""
    route = request.path.partition("/v1")[2]
    response = await ScriptedModel(reply, Clock()).answer(route, await request.read())
    return web.Response(body=response.body, headers=response.headers)


@pytest.mark.parametrize(
    ("file", "route", "flag"),
    [(AGENT, "chat/completions", "--upstream"), (AGENTS / "framework_refunds.py", "responses", "--models")],
    ids=["langgraph", "agent-framework"],
)
def test_a_sample_asks_for_approval_and_runs_its_tool(tmp_path, file, route, flag):
    with stand_in(scripted_model) as server:
        settings = f"FOUNDRY_PROJECT_ENDPOINT={server.project}\nAZURE_AI_MODEL_DEPLOYMENT_NAME=deployed\n"
        (tmp_path / ".env").write_text(settings)
        options, expected = {
            "--models": ([f"{server.url}/v1", "--model", "local"], (f"/v1/{route}", "key", "local")),
            "--upstream": (
                [server.project],
                (f"/api/projects/real/openai/v1/{route}", AZURE_TOKEN, "deployed"),
            ),
        }[flag]
        environment = signed_in_at(server) | {"FOUNDRY_EMULATOR_MODELS_KEY": "key"}
        host = Host(tmp_path, environment, shutil.copy(file, tmp_path), options=[flag, *options])
        with host, host.openai("alice") as client:
            question = ask(client, "A", 120, stream=True)
            wait_for_last_write(host, question.id)
            assert host.refunds("A") == []
            with armed(host, {"effect": "status", "status": 429, "service": "models", "first": 1}) as fired:
                assert answer(client, question, approve(question)).output_text == "Refunded 120 for order A."
            assert (host.refunds("A"), fired) == ([120], [1])
    assert [
        (each.path, each.headers["authorization"].removeprefix("Bearer "), json.loads(each.body)["model"])
        for each in server.requests
    ] == [expected] * 2
    assert AZURE_TOKEN not in host.log.read_text()


def test_without_a_flag_the_terminal_says_which_to_add(tmp_path):
    with Host(tmp_path) as host, host.openai("alice") as client:
        for order in "AB":
            with pytest.raises(RuntimeError, match="--models"):
                ask(client, order, 120)
    assert host.log.read_text().count("Warning: A model was called") == 1


def test_the_guides_command_reloads_the_agent_when_it_is_saved(tmp_path):
    def say(text):
        sent = httpx.post(f"{gateway}/responses", json={"input": text, "conversation": "c"}, timeout=120)
        return sent.raise_for_status().json()["output"][0]["content"][0]["text"]

    (main := tmp_path / "main.py").write_text(code_blocks("hosted-agent", "py")[0])
    _, *command = shlex.split(code_blocks("hosted-agent", "sh")[0].splitlines()[-1])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"HOST": "127.0.0.1", "PORT": "", "PATH": path}
    with (
        (log := tmp_path / "log").open("w") as output,
        subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            gateway = until(lambda: re.search(r"Gateway +(\S+)\n", log.read_text()))[1]
            assert say("one") == "You said: one"
            main.write_text(main.read_text().replace("You said", "I heard"))
            until(lambda: httpx.get(f"{gateway}/readiness", timeout=120).status_code == 503)
            assert say("two") == "I heard: one, two"
        finally:
            process.terminate()


def resilient_host(folder, host_class):
    (folder / "main.py").write_text(code_blocks("hosted-agent", "py")[0])
    for name in ("wait", "steps"):
        (folder / name).touch()
    return Host(folder, {"HOST_CLASS": host_class}, shutil.copy(AGENTS / "langgraph_resilient.py", folder))


def steps_in(folder):
    return [line.split() for line in (folder / "steps").read_text().splitlines()]


def test_a_background_response_completes_after_its_agent_was_killed(tmp_path):
    host = resilient_host(tmp_path, "ResponsesHostServer")
    with host, host.openai("alice") as client:
        begun = client.responses.create(input="one", background=True, store=True)
        ((_, pid),) = until(lambda: steps_in(tmp_path)[1:])
        os.kill(int(pid), signal.SIGKILL)
        assert host.process.wait(60) == 128 + signal.SIGKILL
    (tmp_path / "wait").unlink()
    with host, host.openai("alice") as client:
        until(lambda: client.responses.retrieve(begun.id).status not in ("queued", "in_progress"))
        ended = client.responses.retrieve(begun.id)
        assert (ended.status, ended.output_text) == ("completed", "You said: one")
        assert [step for step, _ in steps_in(tmp_path)] == ["prepare", "wait", "wait"]
        assert respond(client, input="two", previous_response_id=begun.id).output_text == "You said: one, two"
    assert "\nWarning: " not in host.log.read_text()


def test_a_background_invocation_completes_in_its_session_after_the_kill(tmp_path):
    def call(method, path="", body=None):
        url = f"{host.urls['Front door']}/invocations{path}?api-version=v1&agent_session_id=trip"
        headers = {"Authorization": "Bearer any", "x-ms-user-identity": "alice"}
        return httpx.request(method, url, json=body, headers=headers, timeout=120).raise_for_status().json()

    host = resilient_host(tmp_path, "InvocationsHostServer")
    with host:
        path = "/" + call("POST", body={"message": "one", "background": True})["id"]
        until(lambda: steps_in(tmp_path)[1:])
    (tmp_path / "wait").unlink()
    with host:
        until(lambda: call("GET", path)["status"] not in ("queued", "in_progress"))
        assert call("GET", path)["response"] == "You said: one"
        assert [step for step, _ in steps_in(tmp_path)] == ["prepare", "wait", "wait"]
        assert call("POST", body={"message": "two"})["response"] == "You said: one, two"

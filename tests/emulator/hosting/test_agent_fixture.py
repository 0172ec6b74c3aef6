"""`foundry_agent`, around a small agent that starts at once. tests/test_real_host.py has the real host."""

import os
import sys

import httpx
import openai
import psutil
import pytest

from foundry_emulator import EmulatorError

AGENT = """
import http.server, json, os
print("Started")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()
        seen = {"pid": os.getpid(), "cwd": os.getcwd(), "user": self.headers["x-agent-user-id"]}
        self.wfile.write(json.dumps({**seen, **os.environ}).encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.fixture
def main(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.py").write_text(AGENT)
    return "main.py"


def seen_by(agent):
    headers = {"Authorization": "Bearer any", "x-ms-user-identity": "ann"}
    return httpx.post(agent.invocations_url, headers=headers, json={}).json()


def test_the_agent_gets_its_folder_its_variables_and_its_user(foundry_agent, main, tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "1")
    (tmp_path / "elsewhere").mkdir()
    env = {"MINE": "1", "FOUNDRY_PROJECT_ENDPOINT": "mine"}
    seen = seen_by(foundry_agent(main, env=env, cwd="elsewhere"))
    assert (seen["cwd"], seen["user"], seen["MINE"]) == (str(tmp_path / "elsewhere"), "ann", "1")
    assert seen["FOUNDRY_PROJECT_ENDPOINT"].startswith("https://127.0.0.1:")
    assert seen["AGENTSERVER_STATE_ROOT"] != os.environ["AGENTSERVER_STATE_ROOT"]


def test_a_killed_agent_answers_503_until_it_is_started_again(foundry_agent, main):
    agent = foundry_agent([sys.executable, main])
    first = seen_by(agent)["pid"]
    agent.kill()
    assert not psutil.pid_exists(first)
    with pytest.raises(openai.InternalServerError, match="not running"):
        agent.client().responses.create(input="Hi")
    agent.start()
    second = seen_by(agent)["pid"]
    agent.restart()
    assert len({first, second, seen_by(agent)["pid"]}) == agent.output.count("Started") == 3


@pytest.mark.parametrize(
    ("file", "options", "problem"),
    [
        ("absent.py", {}, r"absent\.py does not exist"),
        (["no-such-command"], {}, "cannot be started"),
        ("main.py", {"cwd": "absent"}, "cannot be started.*absent"),
        ("main.py", {"model": "gpt-4o"}, "model must be a function"),
        (
            [sys.executable, "-c", "import absent"],
            {},
            "status 1 before it was ready.*No module named 'absent'",
        ),
    ],
)
def test_an_agent_that_cannot_start_is_explained(foundry_agent, main, file, options, problem):
    with pytest.raises(EmulatorError, match=problem):
        foundry_agent(file, **options)


def test_only_a_failing_test_shows_the_output_and_none_leaves_a_process(pytester):
    pytester.makepyfile(
        main=AGENT,
        test_main="""
        def test_passes(foundry_agent):
            foundry_agent("main.py")

        def test_fails(foundry_agent):
            foundry_agent("main.py").restart()
            assert False
        """,
    )
    before = psutil.Process().children(recursive=True)
    result = pytester.runpytest_inprocess("-p", "no:asyncio", "-rA")
    result.assert_outcomes(passed=1, failed=1)
    assert (result.stdout.str().count("foundry agent output"), result.outlines.count("Started")) == (1, 2)
    assert psutil.Process().children(recursive=True) == before


def test_an_agent_with_no_model_is_kept_from_the_developers_own(foundry_agent, main, monkeypatch):
    for name in ("AZURE_OPENAI_ENDPOINT", "AZURE_AI_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(name, "the developer's")
    assert "the developer's" not in seen_by(foundry_agent(main)).values()

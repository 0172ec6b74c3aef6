"""The deploy guide's recipe on the real `langgraph dev`, which wraps the saver and forwards few methods."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from foundry_saver import FoundryCheckpointSaver, FoundryStore
from foundry_saver.testing.checks.graphs import asks, delta_state, line

pytestmark = pytest.mark.skipif(
    not find_spec("langgraph_runtime_inmem"), reason="needs langgraph-cli[inmem]: use `-e langgraph-dev`"
)

SETTINGS = """{
  "dependencies": ["."],
  "graphs": {"agent": "./agent.py:graph"},
  "checkpointer": {"path": "./storage.py:saver"},
  "store": {"path": "./storage.py:store"}
}
"""
STORAGE = """from foundry_saver import FoundryCheckpointSaver, FoundryStore

saver = FoundryCheckpointSaver(keep_last=10)
store = FoundryStore()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    settings = json.loads(SETTINGS)
    settings["graphs"]["pruning"] = "./agent.py:pruning"
    (folder / "langgraph.json").write_text(json.dumps(settings))
    (folder / "storage.py").write_text(
        STORAGE.replace("FoundryStore()", 'FoundryStore(ttl={"default_ttl": 60})')
    )
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    return folder


@pytest.fixture
def state_root(project, monkeypatch):
    """Let the tests open the server's database."""
    monkeypatch.setenv("AGENTSERVER_STATE_ROOT", str(project))


@pytest.fixture(scope="module")
def client(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # With a licence or an API key, the server would report to LangSmith.
    keys = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(keys)} | {
        "AGENTSERVER_STATE_ROOT": str(project),
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=project, env=environment) as server:
        try:
            wait_until_up(server, f"http://127.0.0.1:{port}/ok")
            with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client:
                yield client
        finally:
            server.terminate()


def wait_until_up(server, address):
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            return httpx.get(address).raise_for_status()
        time.sleep(0.2)
    pytest.fail("`langgraph dev` did not start.")


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


def say(client, thread, words):
    return client.runs.wait(thread, "agent", input={"log": [words]})["log"]


def prune(client, thread, strategy):
    client.runs.wait(None, "pruning", input={"thread_id": thread, "strategy": strategy})


def transcript(turns):
    return [entry for turn in range(turns) for entry in (f"turn {turn}", f"saw {2 * turn + 1}")]


def stored(thread):
    with FoundryCheckpointSaver() as saver:
        return len(list(saver.list({"configurable": {"thread_id": thread}})))


def test_a_delta_chat_keeps_its_whole_history_under_keep_last(client, thread):
    for turn in range(12):
        assert say(client, thread, f"turn {turn}") == transcript(turn + 1)
    assert 10 <= stored(thread) < 30  # of 36
    history = client.threads.get_history(thread, limit=10)
    assert [each["values"]["log"] for each in history[::3]] == [transcript(n) for n in (12, 11, 10, 9)]


def test_a_pruned_chat_keeps_its_whole_history(client, thread):
    for turn in range(9):
        say(client, thread, f"turn {turn}")
    prune(client, thread, "keep_latest")
    assert stored(thread) == 1
    assert client.threads.get_state(thread)["values"]["log"] == transcript(9)
    assert say(client, thread, "turn 9") == transcript(10)


def test_delete_all_empties_the_thread(client, thread):
    say(client, thread, "turn 0")
    prune(client, thread, "delete_all")
    assert stored(thread) == 0
    assert say(client, thread, "turn 0") == transcript(1)


def test_a_paused_thread_is_copied_answered_and_deleted(client, thread):
    say(client, thread, "ask me")
    copy = client.threads.copy(thread)["thread_id"]
    for each, answer in ((copy, "no"), (thread, "yes")):
        assert client.runs.wait(each, "agent", command={"resume": answer})["log"] == ["ask me", answer]
    client.threads.delete(copy)
    assert (stored(copy), stored(thread)) == (0, 3)


def test_a_thread_that_was_begun_outside_the_server_goes_on_under_it(client, thread):
    say(client, thread, "turn 0")  # The server knows a thread's graph from its first run.
    with FoundryCheckpointSaver() as saver:
        saver.delete_thread(thread)
        graph = line(saver, delta_state(), {"reply": asks("Well?")})
        graph.invoke({"log": ["ask me"]}, {"configurable": {"thread_id": thread}})
        saver.copy_thread(thread, "paused")
    assert client.runs.wait(thread, "agent", command={"resume": "yes"})["log"] == ["ask me", "yes"]
    with FoundryCheckpointSaver() as saver:
        saver.delete_thread(thread)
        saver.copy_thread("paused", thread)
    client.threads.update_state(thread, {"log": ["edit"]}, as_node="reply")
    assert say(client, thread, "more") == ["ask me", "edit", "more", "saw 3"]


def test_history_is_paged_by_what_the_sdk_calls_a_checkpoint(client, thread):
    say(client, thread, "turn 0")
    first, second = client.threads.get_history(thread, limit=2)
    assert client.threads.get_history(thread, limit=1, before=first["checkpoint"]) == [second]


def test_memories_go_to_the_store(client, thread):
    client.store.put_item(["notes"], "food", {"name": "toast"})
    say(client, thread, "remember tea")
    assert client.store.get_item(["notes"], "drink")["value"] == {"name": "tea"}
    with FoundryStore(ttl={"default_ttl": 60}) as store:
        assert store.get(("notes",), "drink").value == {"name": "tea"}

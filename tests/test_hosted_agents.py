"""Stock hosts under `run --agent`, with no code for the emulator, killed and restarted on one database."""

import json
import os
import re
import shutil
import sys
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import httpx
import openai
import pytest

from examples.approval_agent.client import respond
from examples.approval_agent.host import Host
from tests.commands import armed, code_blocks, run, wait_for_last_write
from tests.stand_ins import signed_in_at, stand_in

AGENTS = Path(__file__).with_name("agents")
RESPONSES_AGENTS = {
    "checkpoints": "main.py",
    "stored-history": "langgraph_history.py",
    "agent-framework": "framework.py",
}
PROJECT_CLIENT = """
import sys
from azure.ai.projects import AIProjectClient
from azure.identity import DefaultAzureCredential
project = AIProjectClient(sys.argv[1], DefaultAzureCredential(), allow_preview=True)
client = project.get_openai_client(agent_name="as-deployed")
conversation = client.conversations.create().id
client.responses.create(input="one", conversation=conversation)
*_, last = client.responses.create(input="two", conversation=conversation, stream=True)
print(last.response.id, last.response.output_text)
"""


def say(http, text, after=None, **fields):
    """Return the response, which must have completed."""
    request = {"input": text, **({"previous_response_id": after["id"]} if after else {}), **fields}
    reply = http.post("/responses", json=request).raise_for_status()
    response = events_of(reply)[-1]["response"] if fields.get("stream") else reply.json()
    if response["status"] != "completed":
        raise RuntimeError(response)
    return response


def say_streamed(host, http, text, after=None, **fields):
    response = say(http, text, after, stream=True, **fields)
    wait_for_last_write(host, response["id"])
    return response


def events_of(reply):
    return [json.loads(line.removeprefix("data:")) for line in reply.iter_lines() if line.startswith("data:")]


def text_of(response):
    messages = [item for item in response["output"] if item["type"] == "message"]
    return "".join(part["text"] for message in messages for part in message["content"])


def direct(host, user):
    """Return a client of the gateway's direct routes."""
    return httpx.Client(base_url=host.urls["Gateway"], headers={"x-agent-user-id": user}, timeout=120)


def printed_curl(host):
    (line,) = (line for line in host.log.read_text().splitlines() if line.startswith("curl "))
    return run("sh", "-c", line).stdout


@contextmanager
def started_twice(folder, file, before_the_kill):
    """The guide's agent is `main.py`, and the other LangGraph agents import its graph."""
    shutil.copytree(AGENTS, folder, dirs_exist_ok=True)
    (folder / "main.py").write_text(code_blocks("hosted-agent", "py")[0])
    host = Host(folder, {}, folder / file)
    with host, direct(host, "alice") as alice:
        earlier = before_the_kill(host, alice)
    with host, direct(host, "alice") as alice, direct(host, "bob") as bob:
        yield SimpleNamespace(host=host, file=file, alice=alice, bob=bob, earlier=earlier)


@pytest.fixture(scope="module", params=RESPONSES_AGENTS)
def agent(request, tmp_path_factory):
    def before_the_kill(host, alice):
        with host.openai("alice") as client:
            conversation = client.conversations.create()
            front_door = client.responses.create(input="one", conversation=conversation.id)
        return {
            "front door": front_door,
            "chain": say_streamed(host, alice, "two", say(alice, "one")),
            "conversation": say(alice, "one", conversation="kept"),
            "private": say(alice, "secret", conversation="private"),
        }

    with started_twice(
        tmp_path_factory.mktemp("host"), RESPONSES_AGENTS[request.param], before_the_kill
    ) as agent:
        yield agent


def test_the_printed_curl_line_works(agent):
    assert "You said: Hello" in printed_curl(agent.host)


def test_the_guides_curl_line_works(agent):
    line = code_blocks("hosted-agent", "sh")[1].replace("http://127.0.0.1:8089", agent.host.urls["Gateway"])
    assert "You said: one" in run("sh", "-c", line).stdout
    assert text_of(say(agent.alice, "two", conversation="demo")) == "You said: one, two"


def test_a_chain_goes_on_after_the_kill(agent):
    third = say(agent.alice, "three", agent.earlier["chain"])
    fourth = say_streamed(agent.host, agent.alice, "four", third)
    assert text_of(fourth) == "You said: one, two, three, four"


def test_a_conversation_goes_on_after_the_kill(agent):
    say_streamed(agent.host, agent.alice, "two", conversation="kept")
    assert text_of(say(agent.alice, "three", conversation="kept")) == "You said: one, two, three"


def test_a_response_and_its_input_items_can_be_fetched_after_the_kill(agent):
    path = f"/responses/{agent.earlier['chain']['id']}"
    assert text_of(agent.alice.get(path).json()) == "You said: one, two"
    first = agent.alice.get(f"{path}/input_items", params={"order": "asc", "limit": 2}).json()
    rest = agent.alice.get(f"{path}/input_items", params={"order": "asc", "after": first["last_id"]}).json()
    assert [item["content"][0]["text"] for item in first["data"] + rest["data"]] == [
        "one",
        "You said: one",
        "two",
    ]
    assert (first["has_more"], rest["has_more"]) == (True, False)


def test_a_deleted_response_is_gone(agent):
    name = say(agent.alice, "one")["id"]
    assert agent.alice.delete(f"/responses/{name}").status_code == 200
    assert agent.alice.get(f"/responses/{name}").status_code == 404
    assert (
        agent.alice.post("/responses", json={"input": "two", "previous_response_id": name}).status_code == 404
    )


def test_one_user_can_neither_read_delete_nor_continue_anothers(agent):
    for response in (agent.earlier["private"], say(agent.alice, "secret")):
        path = f"/responses/{response['id']}"
        attempts = [
            agent.bob.get(path),
            agent.bob.get(f"{path}/input_items"),
            agent.bob.delete(path),
            agent.bob.post("/responses", json={"input": "mine", "previous_response_id": response["id"]}),
        ]
        assert [attempt.status_code for attempt in attempts] == [404] * 4
        assert text_of(agent.alice.get(path).json()) == "You said: secret"
    assert text_of(say(agent.bob, "mine", conversation="private")) == "You said: mine"


def test_the_openai_client_continues_a_conversation_in_its_session_after_the_kill(agent):
    first = agent.earlier["front door"]
    name = first.conversation.id
    with agent.host.openai("alice") as alice, agent.host.openai("bob") as bob:
        second = respond(alice, input="two", conversation=name, stream=True)
        assert (second.output_text, second.agent_session_id) == ("You said: one, two", first.agent_session_id)
        wait_for_last_write(agent.host, second.id)
        items = alice.conversations.items.list(name, order="asc", limit=3)
        assert [item.content[0].text for item in items] == ["one", "You said: one", "two", second.output_text]
        assert alice.conversations.retrieve(name).id == name
        with pytest.raises(openai.NotFoundError):
            bob.responses.create(input="mine", conversation=name)
        assert alice.conversations.delete(name).deleted
        with pytest.raises(openai.NotFoundError):
            alice.responses.create(input="three", conversation=name)


def test_a_streamed_answer_joins_its_conversation_only_after_the_stream_has_ended(agent):
    # The guide warns of this habit of the hosts. If it is mended, take the warning out.
    def said():
        return [item.content[0].text for item in alice.conversations.items.list(name, order="asc")]

    with agent.host.openai("alice") as alice:
        name = alice.conversations.create().id
        with armed(agent.host, {"effect": "hold", "operation": "update_response"}):
            response = respond(alice, input="one", conversation=name, stream=True)
            assert said() == ["one"]
        wait_for_last_write(agent.host, response.id)
        assert said() == ["one", "You said: one"]


def test_the_openai_client_continues_only_its_users_chain(agent):
    with agent.host.openai("alice") as alice, agent.host.openai("bob") as bob:
        first = respond(alice, input="one")
        second = respond(alice, input="two", previous_response_id=first.id)
        assert alice.responses.retrieve(second.id).output_text == "You said: one, two"
        assert second.agent_session_id != first.agent_session_id
        with pytest.raises(openai.NotFoundError):
            bob.responses.create(input="mine", previous_response_id=first.id)
    direct_routes = httpx.post(
        f"{agent.host.urls['Gateway']}/responses",
        json={"input": "mine", "previous_response_id": say(agent.alice, "secret")["id"]},
        headers={"x-ms-user-identity": "bob", "x-agent-user-id": "alice"},
    )
    assert direct_routes.status_code == 404


def test_the_guides_client_works(agent):
    code = code_blocks("hosted-agent", "py")[1].replace("http://127.0.0.1:8089", agent.host.urls["Gateway"])
    assert run(sys.executable, "-c", code).stdout == "You said: one\nYou said: one, two\n"


def test_the_project_client_calls_the_agent_over_https(agent):
    with stand_in(None) as identity:
        environment = os.environ | signed_in_at(identity) | {"SSL_CERT_FILE": agent.host.urls["Certificate"]}
        result = run(sys.executable, "-c", PROJECT_CLIENT, agent.host.urls["Project"], env=environment)
    response_id, _, said = result.stdout.partition(" ")
    assert said == "You said: one, two\n", result.stderr
    wait_for_last_write(agent.host, response_id, "default")


def test_the_printed_python_works(agent):
    (snippet,) = re.findall(r"^from openai.*?\n\n", agent.host.log.read_text(), re.MULTILINE | re.DOTALL)
    assert run(sys.executable, "-c", snippet).stdout == "You said: Hello\n"


def test_only_a_turn_that_bypasses_the_gateway_is_warned_of(agent):
    say(agent.alice, "one")
    assert "\nWarning: " not in agent.host.log.read_text()
    for user in ("alice", "bob"):  # This is how `azd ai agent invoke --local` calls.
        url = f"{agent.host.urls['Agent']}/responses"
        httpx.post(url, json={"input": "one"}, headers={"x-agent-user-id": user}, timeout=120)
    assert agent.host.log.read_text().count("--gateway-port 8088") == 1


def test_a_caller_may_go_straight_to_the_host_with_mapped_call_ids(agent):
    def caller(user, call_id):
        httpx.post(agent.host.urls["Inspector"] + "users", json={"user": user, "call_ids": [call_id]})
        headers = {"x-agent-user-id": user, "x-agent-foundry-call-id": call_id}
        return httpx.Client(base_url=agent.host.urls["Agent"], headers=headers, timeout=120)

    with caller("alice", "call-1") as alice, caller("bob", "call-2") as bob:
        later = say(alice, "two", say(agent.alice, "one"))
        assert text_of(later) == "You said: one, two"
        assert bob.get(f"/responses/{later['id']}").status_code == 404


@pytest.mark.parametrize(
    "fault",
    [
        {"effect": "status", "status": 503, "operation": "create_response", "after_commit": True},
        {"effect": "status", "status": 429, "operation": "get_history"},
        {"effect": "status", "status": 500, "operation": "update_response"},
    ],
    ids=lambda fault: fault["operation"],
)
def test_a_turn_gets_through_a_passing_fault(agent, fault):
    first = say(agent.alice, "one")
    with armed(agent.host, {**fault, "first": 1}) as fired:
        second = say(agent.alice, "two", first)
    assert fired == [1]
    assert text_of(say(agent.alice, "three", second)) == "You said: one, two, three"


@pytest.mark.parametrize(
    ("fault", "stream"),
    [
        *product([{"operation": "get_history"}, {"operation": "create_response"}], [False, True]),
        ({"operation": "update_response"}, False),  # a host ends a stream before it makes this call
    ],
    ids=str,
)
def test_a_failed_turn_is_reported_and_the_next_has_the_whole_state(agent, fault, stream):
    first = say(agent.alice, "one")
    refusing = {"effect": "status", "status": 403, **fault}
    with armed(agent.host, refusing), pytest.raises((httpx.HTTPStatusError, RuntimeError)):
        say(agent.alice, "failed", first, stream=stream)
    # A graph that had run before its response was refused has the turn in its checkpoints.
    assert text_of(say(agent.alice, "two", first)) in ("You said: one, two", "You said: one, failed, two")


def test_an_ancestor_that_cannot_be_fetched_costs_no_later_turn_its_state(agent):
    second = say(agent.alice, "two", say(agent.alice, "one"))
    with armed(agent.host, {"effect": "status", "status": 403, "operation": "get_response"}):
        said = text_of(say(agent.alice, "three", second))
    # The guide warns of this fault of LangGraph's host. If it is mended, take the warning out.
    assert said == ("You said: three" if agent.file == "main.py" else "You said: one, two, three")
    assert text_of(say(agent.alice, "four", second)) == "You said: one, two, four"


@pytest.mark.parametrize("operation", ["read", "write"])
def test_a_conversation_is_whole_after_state_store_refused_a_turn(agent, operation):
    say(agent.alice, "one", conversation=operation)
    refusing = {"effect": "status", "status": 403, "service": "state_store", "operation": operation}
    with armed(agent.host, refusing) as fired:
        reply = agent.alice.post("/responses", json={"input": "failed", "conversation": operation})
    assert reply.json()["status"] == ("failed" if any(fired) else "completed")
    said = text_of(say(agent.alice, "two", conversation=operation))
    assert said in ("You said: one, two", "You said: one, failed, two")


def test_the_invocations_host_keeps_each_users_sessions_over_a_kill(tmp_path):
    def invoke(http, text, session="kept", **fields):
        reply = http.post(
            "/invocations", params={"agent_session_id": session}, json={"message": text, **fields}
        )
        if not fields.get("stream"):
            return reply.raise_for_status().json()["response"]
        return "".join(event.get("token", "") for event in events_of(reply))

    with started_twice(tmp_path, "langgraph_invocations.py", lambda _, alice: invoke(alice, "one")) as agent:
        assert invoke(agent.alice, "two", stream=True) == "You said: one, two"
        with armed(agent.host, {"effect": "status", "status": 403}), pytest.raises(httpx.HTTPStatusError):
            invoke(agent.alice, "failed")
        assert invoke(agent.alice, "three") == "You said: one, two, three"
        assert invoke(agent.bob, "mine") == "You said: mine"
        assert ['"You said: Hello"' in printed_curl(agent.host) for _ in range(2)] == [True, True]


def test_agent_frameworks_invocations_host_serves_many_sessions(tmp_path):
    def invoke(text, **query):
        url = f"{host.urls['Front door']}/invocations"
        headers, query = {"Authorization": "Bearer any"}, {"api-version": "v1", **query}
        return httpx.post(url, params=query, headers=headers, json={"message": text}, timeout=120)

    def unnamed(text):
        return httpx.post(f"{host.urls['Gateway']}/invocations", json={"message": text}, timeout=120)

    with Host(tmp_path, {}, AGENTS / "framework_invocations.py") as host:
        assert "You said: a" in unnamed("a").text
        session = invoke("one").raise_for_status().headers["x-agent-session-id"]
        assert "You said: two" in invoke("two").text
        assert "You said: one, three" in invoke("three", agent_session_id=session).text
        assert "You said: a, b" in unnamed("b").text

"""The platform's routes, on the gateway and on HTTPS, before a stand-in that shows what it was given."""

import asyncio
import json
import socket
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from foundry_emulator.hosting import connection
from foundry_emulator.hosting.gateway import Gateway
from foundry_emulator.server.app import Server
from foundry_emulator.server.destinations import Destinations
from foundry_emulator.server.listening import listen
from foundry_emulator.service.users import new_call_id, user_of_call
from tests.emulator.client import Client, Responses, ok
from tests.stand_ins import signed_in_at, stand_in

PROTOCOLS = "/api/projects/local/agents/any/endpoint/protocols"


async def agent_reply(request):
    if not request.path.startswith(("/readiness", "/responses", "/invocations")):
        return web.Response(status=404, text="Not Found")
    name = request.headers.get("x-agent-response-id")
    response = {"object": "response", "id": name, "agent_session_id": "local-session"}
    if "stream" not in request.query:
        return web.json_response(response, headers={"x-agent-session-id": "local-session"})
    reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await reply.prepare(request)
    event = f"event: created\r\ndata: {json.dumps({'response': response})}\r\n\r\ndata: [DONE]\n\n".encode()
    for start in range(0, len(event), 7):
        await reply.write(event[start : start + 7])
        await asyncio.sleep(0)
    return reply


@pytest.fixture
async def http(foundry_server):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=foundry_server.ca_file))
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(30)) as session:
        yield session


@pytest.fixture
def agent():
    with stand_in(agent_reply) as agent:
        yield agent


@pytest.fixture
def gateway(agent, foundry_server):
    with Gateway(listen("127.0.0.1", 0), agent.port, "mine", foundry_server) as gateway:
        yield gateway


@pytest.fixture(params=["gateway", "https"])
def call(request, gateway, foundry_server, http):
    origin = gateway.url if request.param == "gateway" else str(URL(foundry_server.endpoint).origin())

    async def call(path, body=None, *, method="POST", user="ann", query="api-version=v1", headers=()):
        headers = {"Authorization": "Bearer any", "x-ms-user-identity": user, **dict(headers)}
        url = URL(f"{origin}{PROTOCOLS}/{path}?{query}", encoded=True)
        async with http.request(method, url, json=body, headers=headers) as reply:
            text, session = await reply.text(), reply.headers.get("x-agent-session-id")
        fields = json.loads(text) if reply.content_type == "application/json" else None
        return SimpleNamespace(status=reply.status, session=session, text=text, json=fields)

    return call


async def test_only_the_platforms_headers_reach_the_agent(call, agent, caplog):
    own = {"x-client-trace": "1", "x-other": "1", "Cookie": "a=" + "1" * 9000}
    forged = {"x-agent-user-id": "bob", "x-ms-user-id": "bob", "x-agent-foundry-call-id": new_call_id("bob")}
    assert (await call("invocations", {}, headers=own | forged)).status == 200
    (request,) = agent.requests
    usual = {"host", "connection", "accept", "content-type", "content-length", "user-agent"}
    assert request.headers.keys() - usual == {
        "x-client-trace",
        "x-agent-user-id",
        "x-agent-foundry-call-id",
    }
    assert user_of_call(request.headers["x-agent-foundry-call-id"], {}) == "ann"
    assert request.headers["x-agent-user-id"] == "ann"
    assert "Name the user in x-ms-user-identity" in caplog.text


async def test_only_the_platforms_paths_reach_the_agent_and_a_404_names_them(call, agent):
    passed = ["openai/responses/r1/cancel", "openai/responses/r1/input_items", "invocations/i1"]
    others = ["readiness", "responses", "openai/responses/../../_before_snapshot", "invocations/..", ""]
    for path in [*others, "invocations/%2e%2e", "invocations/..%2f_agent", "openai/_after_restore"]:
        reply = await call(path)
        assert (reply.status, "openai/conversations and invocations" in reply.text) == (404, True), path
    for path in passed:
        await call(path)
    assert [request.path for request in agent.requests] == [
        f"/{path.removeprefix('openai/')}?api-version=v1" for path in passed
    ]


async def test_a_wrong_request_is_refused_before_it_reaches_the_agent(call, agent):
    for request, status, words in [
        ({"headers": {"Authorization": ""}}, 401, "bearer token"),
        ({"query": ""}, 400, "api-version"),
        ({"user": "Zoë"}, 400, "printable ASCII"),
        ({"body": []}, 400, "JSON object"),
        ({"body": {"conversation": 1}}, 400, "conversation"),
        ({"body": {"agent_session_id": "a\r\nb"}}, 400, "agent_session_id"),
        ({"body": {"conversation": "unknown"}}, 404, "No conversation"),
    ]:
        reply = await call("openai/responses", **{"body": {}, **request})
        assert (reply.status, words in reply.text) == (status, True), request
    assert agent.requests == []


async def test_include_may_have_several_values(call):
    name = (await call("openai/conversations")).json["id"]
    query = "api-version=v1&include%5B%5D=message.output_text.logprobs&include%5B%5D=file_search_call.results"
    for path in (f"openai/conversations/{name}/items", "openai/responses/r1"):
        assert (await call(path, method="GET", query=query)).status == 200


async def test_an_invocation_without_a_session_gets_a_new_one(call, agent):
    replies = [await call("invocations", {"agent_session_id": "ignored"}) for _ in range(2)]
    replies.append(await call("invocations", {}, query="api-version=v1&agent_session_id=kept"))
    sessions = [reply.session for reply in replies]
    assert [URL(request.path).query["agent_session_id"] for request in agent.requests] == sessions
    assert len({*sessions, "ignored", "local-session"}) == 5 and sessions[2] == "kept"


async def test_a_response_gets_a_new_session_unless_it_or_its_conversation_has_one(call):
    async def session_of(**body):
        reply = await call("openai/responses", body)
        fetched = await call(f"openai/responses/{reply.json['id']}", method="GET")
        assert reply.session == reply.json["agent_session_id"] == fetched.json["agent_session_id"]
        return reply.session

    first = await call("openai/responses", {})
    name = (await call("openai/conversations")).json["id"]
    kept = await session_of(conversation=name)
    assert len({first.session, kept, await session_of(previous_response_id=first.json["id"])}) == 3
    assert await session_of(conversation={"id": name}) == kept
    assert await session_of(agent_session_id="mine") == "mine"
    assert (await call("openai/responses", {"conversation": name}, user="bob")).status == 404


async def test_a_streams_events_name_the_session_wherever_its_chunks_end(call):
    reply = await call("openai/responses", {}, query="api-version=v1&stream")
    start, data, end = reply.text.split("data: ")
    assert (start, end, data[-4:]) == ("event: created\r\n", "[DONE]\n\n", "\r\n\r\n")
    assert json.loads(data)["response"]["agent_session_id"] == reply.session != "local-session"


async def test_the_direct_routes_honour_the_identity_and_take_a_browsers_cookies(gateway, agent, http):
    headers = {"x-ms-user-identity": "ann", "x-agent-user-id": "bob"}
    await http.post(f"{gateway.url}/responses", headers=headers)
    assert agent.requests[0].headers["x-agent-user-id"] == "ann"
    await http.post(f"{gateway.url}/responses", headers={"Cookie": (cookie := "a=" + "1" * 9000)})
    assert agent.requests[1].headers["cookie"] == cookie
    assert PROTOCOLS.replace("any", "NAME") in await (await http.post(f"{gateway.url}/v1/responses")).text()


async def test_an_agent_that_calls_another_reaches_the_real_project(emulator, agent, monkeypatch):
    with (
        stand_in(agent_reply) as project,
        Server(emulator, destinations=Destinations(upstream=project.project)) as server,
    ):
        for name, value in signed_in_at(project).items():
            monkeypatch.setenv(name, value)
        secret = server.environment()["IDENTITY_HEADER"]
        with Gateway(listen("127.0.0.1", 0), agent.port, "mine", server):
            for name, token in [("other", secret), ("mine", secret), ("other", "a client's")]:
                client = Client.of(server, f"agents/{name}/endpoint/protocols/invocations")
                async with client.transport:
                    await client.sending({"Authorization": f"Bearer {token}"}).send("POST", body=[name])
    assert [request.body for request in project.requests] == [b'["other"]']
    assert [request.body for request in agent.requests] == [b'["mine"]', b'["other"]']


async def test_a_turn_that_bypasses_the_gateway_is_warned_of_once(gateway, foundry_server, http, caplog):
    await http.post(f"{gateway.url}/responses")
    client = Client.of(foundry_server)
    async with client.transport:
        ok(await client.create_store())
        ok(await Responses(client, new_call_id("ann")).create("r1"))
        assert caplog.text == ""
        ok(await client.put("k"))
        ok(await Responses(client).create("r2"))
    assert caplog.text.count("--gateway-port 8088") == 1


async def test_a_request_waits_while_the_agent_restarts_but_not_for_ever(foundry_server, http, monkeypatch):
    with ExitStack() as first, ExitStack() as second:
        port = first.enter_context(stand_in(agent_reply)).port
        with Gateway(listen("127.0.0.1", 0), port, "mine", foundry_server) as gateway:
            assert (await http.post(f"{gateway.url}/responses")).status == 200
            first.close()
            waiting = asyncio.ensure_future(http.post(f"{gateway.url}/responses", data=b"body"))
            while gateway.agent.ready:
                assert not (await asyncio.wait([waiting], timeout=0.01))[0]
            assert (await http.get(f"{gateway.url}/readiness")).status == 503
            restarted = second.enter_context(stand_in(agent_reply, port=port))
            assert (await waiting).status == 200
            assert [request.body for request in restarted.requests] == [b"body"]

            second.close()
            monkeypatch.setattr(connection, "WAIT_SECONDS", 0.01)
            reply = await http.post(f"{gateway.url}/responses")
            assert (reply.status, "was not ready within" in await reply.text()) == (503, True)


async def test_a_request_that_the_agent_dropped_is_not_sent_again(foundry_server, http):
    async def dropping(request):
        if request.method == "POST":
            request.transport.abort()
        return web.Response()

    with (
        stand_in(dropping) as agent,
        Gateway(listen("127.0.0.1", 0), agent.port, "a", foundry_server) as gateway,
    ):
        reply = await http.post(f"{gateway.url}/responses")
        assert (reply.status, "did not answer" in await reply.text(), len(agent.requests)) == (502, True, 1)


async def test_an_agent_on_ipv6_loopback_is_found(foundry_server, http):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no ::1.")
    with (
        stand_in(agent_reply, "::1") as agent,
        Gateway(listen("127.0.0.1", 0), agent.port, "a", foundry_server) as gateway,
    ):
        assert (await http.post(f"{gateway.url}/responses")).status == 200
        assert gateway.agent.url == f"http://[::1]:{agent.port}"

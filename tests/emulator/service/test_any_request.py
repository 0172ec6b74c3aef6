"""No malformed request gets a 500. Each is a good one with some parts replaced, sent as bytes over HTTPS."""

import json
import ssl
from contextlib import closing
from dataclasses import dataclass, field, replace
from http.client import HTTPResponse, HTTPSConnection
from itertools import count, product
from urllib.parse import quote_from_bytes, urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foundry_emulator.server.control import PREFIX, Controls
from foundry_emulator.service.calls import OPERATIONS
from foundry_emulator.service.conversations import calls as conversation_calls
from tests.emulator.client import item_path, message, segment

STORAGE = "/api/projects/local/storage"
STORES = f"{STORAGE}/state_stores"
STORE, ITEM = f"{STORES}/{segment('s')}", STORES + item_path("k")
CONVERSATIONS = "/api/projects/local/agents/a/endpoint/protocols/openai/conversations"
PAGING = {"limit": "2", "order": "asc"}


@dataclass(frozen=True)
class Request:
    """Text stands for its UTF-8, and a surrogate from U+DC80 on for one byte."""

    method: str
    path: str
    body: object = None
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def service(method, path, body=None, **query):
    return Request(method, path, body, {"api-version": "v1", **query}, {"Authorization": "Bearer t"})


def control(method, path, body=None, **query):
    return Request(method, PREFIX + path, body, query)


RESPONSE = {"id": "r", "conversation": {"id": "c"}, "output": [message("out")]}
RULE = {"effect": "status", "status": 408, "operation": ["read"], "key": "*", "tags": {}, "probability": 0.5}
# In this order, all succeed.
CREATIONS = [
    service("POST", STORES, {"name": "s", "user_isolation": True, "item_ttl_seconds": 9, "tags": {}}),
    service("POST", f"{STORE}/items", {"key": "k", "value": {"n": 1}, "tags": {"a": "1"}}),
    service(
        "POST",
        f"{STORAGE}/responses",
        {"response": RESPONSE, "input_items": [message("in")], "history_item_ids": ["in"]},
    ),
    service("POST", CONVERSATIONS, {"metadata": {"a": "1"}, "items": [{"role": "user", "content": "Hi"}]}),
]
SERVICES = [
    service("GET", STORES, **PAGING, after="s"),
    service("GET", STORE),
    service("PATCH", STORE, {"description": "d", "tags": {"a": "1"}}),
    service("PUT", ITEM, {"value": {"n": 2}, "tags": {"a": "1"}}),
    service("GET", ITEM),
    service("GET", f"{STORE}/items:keys", **PAGING, **{"tags.a": "1"}, before="k"),
    service("GET", f"{STORAGE}/responses/r"),
    service("POST", f"{STORAGE}/responses/r", RESPONSE),
    service("GET", f"{STORAGE}/responses/r/input_items", **PAGING, after="in"),
    service("POST", f"{STORAGE}/items/batch/retrieve", {"item_ids": ["in"]}),
    service("GET", f"{STORAGE}/history/item_ids", limit="-1", previous_response_id="r", conversation_id="c"),
    service("DELETE", f"{STORAGE}/responses/r"),
    service("GET", f"{CONVERSATIONS}/conv_0"),
    service("GET", f"{CONVERSATIONS}/conv_0/items", **PAGING, after="msg_1"),
    service("GET", f"{CONVERSATIONS}/conv_0/items/msg_1"),
    service("DELETE", f"{CONVERSATIONS}/conv_0"),
    service("DELETE", ITEM),
    service("DELETE", STORE),
]
CONTROLS = [
    Request("GET", "/msi/token", query={"resource": "r"}),
    Request("GET", "/ca.pem"),
    control("GET", "/health"),
    control("GET", "/clock"),
    control("POST", "/clock", {"frozen": True, "set": 5, "advance": 1.5}, ask="true"),
    control("POST", "/faults", RULE, ask="true"),
    control("PUT", "/faults/1", {"effect": "lag", "seconds": 1, "nth": 1}),
    control("GET", "/faults"),
    control("DELETE", "/faults/1"),
    control("GET", "/journal", limit="1"),
    control("POST", "/users", {"user": "ann", "call_ids": ["call"]}),
    control(
        "POST", "/backfill", {"store": "s", "key": "b", "value": {}, "created_at": 1, "tags": {}, "user": "a"}
    ),
    control("GET", "/", stores_like="s", stores_page="1"),
    control("GET", "/", store="s", user="default", keys_like="a=1", order="asc", items_page="1"),
    control("GET", "/", store="s", user="default", key="k", download="0"),
    control("GET", "/responses", ids_like="r", user="default", page="1"),
    control("GET", "/responses", id="r", download="0"),
    control("GET", "/requests", store="s", numbers="1,2", page="1"),
    control("GET", "/rules", edit="1"),
    control("GET", "/threads", id_like="t", user="ann", page="1"),
    control("POST", "/snapshots"),
    control("POST", "/snapshots/1/restore"),
    control("POST", "/reset", ask="false"),
]
HEADERS = [
    *("Authorization", "If-Match", "x-ms-user-id", "x-agent-foundry-call-id", "x-ms-client-request-id"),
    "x-ms-user-identity",
    *("Host", "Origin", "Accept", "Content-Type", "Content-Encoding", "Cookie", "Expect", "Upgrade"),
]
NUMBERS = [0, -1, 2**31, 2**63, -(2**63) - 1, 10**400, 1e308, 5e-324, float("nan")]
WORDS = [
    "",
    "\0",
    "\udcff",
    "😀",
    "%",
    "%FF",
    "*",
    "..",
    "²",
    "[",
    "gzip",
    "text/html",
    "emulator-ff-" + "0" * 16,
]

texts = st.sampled_from([*WORDS, *map(str, NUMBERS), "x" * 2000]) | st.text(max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.sampled_from(NUMBERS) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)


def encoded(text):
    return text.encode(errors="surrogateescape")


@st.composite
def with_one_change(draw, value):
    """The JSON value with one part, at any depth, replaced, added or removed."""
    if isinstance(value, list) and value and draw(st.booleans()):
        return [draw(with_one_change(value[0]))]
    if not isinstance(value, dict):
        return draw(values)
    name = draw(st.sampled_from(list(value)) if value and draw(st.integers(0, 7)) < 7 else texts)
    rest = {key: each for key, each in value.items() if key != name}
    return rest | {name: draw(with_one_change(value.get(name)))} if draw(st.integers(0, 7)) < 7 else rest


@st.composite
def malformed(draw, good):
    request = draw(st.sampled_from(good))
    parts = ["path", "query", "headers", "method"] + ["body", "body", "body", "bytes"] * bool(request.body)
    for part in draw(st.lists(st.sampled_from(parts), min_size=1, max_size=2)):
        if part == "method":
            change = draw(st.sampled_from(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]))
        elif part == "path":
            segments, text = request.path.split("/"), draw(texts)
            spellings = [text, quote_from_bytes(encoded(text)), segment(text.replace("\udcff", ""))]
            segments[-draw(st.integers(1, 2))] = draw(st.sampled_from(spellings))
            change = "/".join(segments)
        elif part == "query":
            change = request.query | {draw(st.sampled_from([*request.query, "token", "tags."])): draw(texts)}
        elif part == "headers":
            change = request.headers | {draw(st.sampled_from(HEADERS)): draw(texts)}
        elif part == "bytes":
            part, change = "body", draw(st.binary(max_size=4))
        else:
            change = draw(with_one_change(request.body))
        request = replace(request, **{part: change})
    return request


@pytest.fixture
def send(foundry_server, monkeypatch):
    numbers = count()
    monkeypatch.setattr(conversation_calls, "new_id", lambda prefix, beside="": f"{prefix}_{next(numbers)}")
    url, trust = urlsplit(foundry_server.endpoint), ssl.create_default_context(cafile=foundry_server.ca_file)

    def send(request, *, raw_query=False):
        quoted = encoded if raw_query else lambda text: quote_from_bytes(encoded(text)).encode()
        query = b"&".join(quoted(name) + b"=" + quoted(value) for name, value in request.query.items())
        body = request.body if isinstance(request.body, bytes) else json.dumps(request.body).encode()
        headers = {"Host": url.netloc, **request.headers, "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        line = encoded(f"{request.method} {request.path}?") + query + b" HTTP/1.1"
        with closing(HTTPSConnection(url.hostname, url.port, context=trust, timeout=30)) as server:
            server.send(line + encoded(f"\r\n{head}\r\n") + body)
            with HTTPResponse(server.sock, method=request.method) as reply:
                reply.begin()
                return reply.status, reply.read()

    return send


def test_the_good_requests_succeed_and_reach_every_operation_and_control(send, emulator):
    for request in CREATIONS + SERVICES + CREATIONS:
        assert send(request)[0] in (200, 201), request
    assert {entry.operation for entry in emulator.journal} == OPERATIONS - {"call_model", "call_project"}
    for request in CONTROLS:
        assert send(request)[0] in (200, 201), request
    changing = [route for route in Controls(emulator, dict).routes() if route.method != "GET"]
    assert {(route.method, PREFIX + route.path.replace("{id}", "1")) for route in changing} <= {
        (request.method, request.path) for request in CONTROLS
    }


@pytest.fixture
def check(send, emulator):
    """Sends a request to the same data each time."""
    for request in CREATIONS:
        send(request)
    start = emulator.snapshot()

    def check(request, raw_query=False):
        emulator.restore(start)
        status, body = send(request, raw_query=raw_query)
        for rule in emulator.rules:
            rule.disarm()
        assert status < 500, (request, body)

    return check


def nothing_is_left_broken(send, emulator):
    for path in ("/journal", "/faults", "/requests", "/rules"):
        assert send(control("GET", path))[0] == 200
    emulator.reset()  # or the rules that never fired would fail the test


@pytest.mark.parametrize("good", [CREATIONS + SERVICES, CONTROLS], ids=["services", "controls"])
def test_no_request_is_a_server_error(check, send, emulator, good):
    @settings(max_examples=250, suppress_health_check=[HealthCheck.too_slow])
    @given(malformed(good), st.booleans())
    def check_all(request, raw_query):
        check(request, raw_query)

    check_all()
    nothing_is_left_broken(send, emulator)


def test_no_extreme_number_or_stray_byte_is_a_server_error(check, send, emulator):
    """Chance seldom puts one of these in just the place where it does harm."""
    for request in CREATIONS + SERVICES + CONTROLS:
        check(replace(request, headers=request.headers | {"Expect": "\udcff"}))
        check(replace(request, path=request.path + "%FF"))
        for name, number in product(request.body or {}, NUMBERS):
            if type(request.body[name]) in (int, float):
                check(replace(request, body=request.body | {name: number}))
        for name, number in product(request.query, NUMBERS):
            if request.query[name][-1].isdigit() and name != "api-version":
                check(replace(request, query=request.query | {name: str(number)}))
    nothing_is_left_broken(send, emulator)

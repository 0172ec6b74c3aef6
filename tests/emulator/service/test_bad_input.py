"""Whatever arrives, the answer is a 4xx in the service's envelope, and nothing is stored."""

import asyncio
import json
import ssl
from urllib.parse import urlsplit

import pytest

from tests.emulator.client import item_path, ok, refusal, segment

ITEMS = f"/{segment('s')}/items"
BAD_ITEMS = [
    (b"", "body"),
    (b'{"key": "k", "value": {', "body"),
    (b"[]", "body"),
    (b"\xff\xfe{}", "body"),
    (b'{"key": "k", "value": {"n": NaN}}', "body"),
    (b'{"key": "k", "value": {"n": ' + b"9" * 100_000 + b"}}", "body"),
    (b'{"key": "\\ud800", "value": {}}', "body"),
    (b'{"key": "k", "value": {"v": ' + b"[" * 500_000 + b"]" * 500_000 + b"}}", "body"),
    (b'{"key": "k", "value": ' + b'{"v":' * 300 + b"1" + b"}" * 301, "body"),
    (b'{"key": "k", "value": {"v": "' + b"x" * 8_000_000 + b'"}}', "value"),
    ({"value": {}}, "key"),
    ({"key": "", "value": {}}, "key"),
    ({"key": 1, "value": {}}, "key"),
    ({"key": "k"}, "value"),
    ({"key": "k", "value": None}, "value"),
    ({"key": "k", "value": []}, "value"),
    ({"key": "k", "value": {}, "tags": ["a"]}, "tags"),
    ({"key": "k", "value": {}, "tags": {"a": 1}}, "tags.a"),
    *(({"key": "k", "value": {}, "tags": {name: ""}}, "tags") for name in ("", "a b", "é", "a\n")),
]


async def test_bad_items(backend_client):
    for body, param in BAD_ITEMS:
        assert refusal(await backend_client.send("POST", ITEMS, body)) == (400, param), str(body)[:80]
    assert await backend_client.keys() == []


async def test_bad_stores(backend_client):
    wrong = {
        "name": ["", None, 1],
        "user_isolation": ["true", 1],
        "item_ttl_seconds": [0, -2, 1.5, "1", True, 10**30],
        "description": [1],
        "tags": ["a"],
    }
    for field, values in wrong.items():
        for value in values:
            assert refusal(await backend_client.create_store(**{"name": "t", field: value})) == (400, field)
    assert len(ok(await backend_client.send("GET"))["data"]) == 1


async def test_bad_paths(backend_client):
    for encoded in ("a", "aw==", "a$b", "ax", "_w", "%C3%A9", segment("k" * 129), segment("k" * 20_000)):
        for method in ("GET", "DELETE"):
            assert refusal(await backend_client.send(method, f"/{encoded}")) == (400, "name")
            assert refusal(await backend_client.send(method, f"{ITEMS}/{encoded}")) == (400, "key")
    for path in ("x", "/", f"{ITEMS}:values", f"{item_path('k')}/more"):
        assert refusal(await backend_client.send("GET", path)) == (404, None)
    wrong_method = await backend_client.send("PUT", ITEMS, {})
    assert (refusal(wrong_method), wrong_method.headers["Allow"]) == ((405, None), "POST")


async def test_bad_queries(backend_client):
    queries = {
        "limit=0": "limit",
        "limit=ten": "limit",
        f"limit={'9' * 5000}": "limit",
        "order=up": "order",
        "after=a&before=b": "before",
        "after=%FF": "query",
        "tags.=1": "tags",
        "tags.a=1&tags.a=2": "tags.a",
        "&".join(f"tags.t{n}=1" for n in range(2000)): "tags",
    }
    for query, param in queries.items():
        response = await backend_client.send("GET", f"{ITEMS}:keys", query=f"api-version=v1&{query}")
        assert refusal(response) == (400, param)


async def test_a_value_nested_within_the_limit_is_kept(backend_client):
    value = json.loads('{"v":' * 190 + "1" + "}" * 190)
    ok(await backend_client.put("k", value))
    assert ok(await backend_client.get("k"))["value"] == value


@pytest.mark.parametrize(
    ("query", "headers", "body"),
    [
        (b"&after=\xff", b"", b'{"value":{}}'),
        (b"", b"x-ms-user-id: \xff\r\n", b'{"value":{}}'),
        (b"", b"If-Match: \xff\r\n", b'{"value":{}}'),
        (b"", b"Content-Encoding: gzip\r\n", b"not gzip"),
    ],
)
async def test_bytes_that_no_http_client_would_send(client, foundry_server, query, headers, body):
    url = urlsplit(f"{foundry_server.endpoint}/{client.base}{item_path('k')}")
    context = ssl.create_default_context(cafile=foundry_server.ca_file)
    reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=context)
    writer.write(
        b"PUT %s?api-version=v1%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer t\r\n"
        b"%sContent-Length: %d\r\n\r\n%s" % (url.path.encode(), query, headers, len(body), body)
    )
    assert (await reader.readline()).split()[1] == b"400"
    writer.transport.abort()
    assert await client.keys() == []

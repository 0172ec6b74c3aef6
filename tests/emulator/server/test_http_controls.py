"""The controls over HTTP, and who may use them."""

import asyncio
import socket
import ssl

import aiohttp
import pytest

from foundry_emulator.server import app as server_module
from foundry_emulator.server.app import Server
from tests.emulator.client import ok


async def ask(method, url, body=None, **options):
    async with aiohttp.request(method, url, json=body, **options) as response:
        return response.status, await response.json()


@pytest.fixture
def control(foundry_server):
    return lambda method, path, *body, **options: ask(
        method, foundry_server.control_url + path, *body, **options
    )


async def test_a_rule_is_armed_listed_journalled_and_disarmed(control, client):
    rule = {"effect": "status", "status": 503, "operation": ["put_item"]}
    assert await control("POST", "/faults", rule) == (201, {"id": 1, "rule": rule, "armed": True, "fired": 0})
    await client.list()
    assert (await client.put("k")).status_code == 503
    _, journal = await control("GET", "/journal?limit=1")
    assert [(e["key"], e["status"], e["faults"]) for e in journal["data"]] == [("k", 503, ["status"])]
    assert (await control("DELETE", "/faults/1"))[0] == 200
    ok(await client.put("k"))
    assert (await control("GET", "/faults"))[1]["data"] == [
        {"id": 1, "rule": rule, "armed": False, "fired": 1}
    ]


async def test_disarming_releases_a_held_write(control, client, emulator):
    await control("POST", "/faults", {"effect": "hold"})
    write = asyncio.create_task(client.put("k"))
    await asyncio.to_thread(emulator.rules[0].wait)
    ok(await client.list())
    [held] = (await control("GET", "/journal"))[1]["waiting"]
    assert (held["key"], held["faults"]) == ("k", ["hold"])
    await control("DELETE", "/faults/1")
    ok(await write)
    assert [entry.number for entry in emulator.journal] == [held["number"] + 1, held["number"]]
    assert emulator.journal.waiting == []


async def test_the_clock(control, emulator):
    assert await control("POST", "/clock", {"set": 100, "advance": -10}) == (200, {"now": 90, "frozen": True})
    assert emulator.clock.now() == 90
    await control("POST", "/clock", {"frozen": False})
    assert (await control("GET", "/clock"))[1]["frozen"] is False


async def test_users_backfill_snapshot_restore_and_reset(control, client):
    await client.create_store("own", user_isolation=True)
    ann = client.sending({"x-agent-foundry-call-id": "call"})
    await control("POST", "/users", {"user": "ann", "call_ids": ["call"]})
    await control(
        "POST", "/backfill", {"store": "own", "key": "k", "value": {}, "created_at": 5, "user": "ann"}
    )
    _, snapshot = await control("POST", "/snapshots")
    await control("POST", "/reset")
    assert ok(await client.send("GET"))["data"] == []
    await control("POST", f"/snapshots/{snapshot['id']}/restore")
    assert ok(await ann.get("k", "own"))["created_at"] == 5
    assert await client.keys(store="own") == []


async def test_mistakes_are_named(control):
    for request, status, named in [
        (("POST", "/faults", {"effect": "latency"}), 400, "seconds"),
        (("POST", "/faults", {"effect": "reset", "nht": 1}), 400, "nht"),
        (("POST", "/faults", []), 400, "body"),
        (("POST", "/clock", {"advance": "1"}), 400, "advance"),
        (("POST", "/clock", {"set": -1}), 400, "1970"),
        (("POST", "/users", {"user": "ann"}), 400, "call_ids"),
        (("POST", "/backfill", {"store": "none", "key": "k", "value": {}, "created_at": 1}), 400, "store"),
        (("GET", "/journal?limit=0"), 400, "limit"),
        (("DELETE", "/faults/9"), 404, "rule"),
        (("POST", "/snapshots/9/restore"), 404, "snapshot"),
    ]:
        answer, body = await control(*request)
        assert answer == status and named in body["error"]["message"], request


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "example.invalid"},
        {"Host": "127.0.0.1.example.invalid"},
    ],
    ids=str,
)
async def test_other_origins_and_host_names_are_refused(control, client, headers):
    assert (await control("POST", "/reset", headers=headers))[0] == 403
    assert (await control("GET", "/journal", headers=headers))[0] == 403
    ok(await client.store("GET"))


async def test_the_servers_own_origin_is_admitted(control, foundry_server):
    headers = {
        "Origin": foundry_server.control_url.removesuffix("/_emulator"),
        "Sec-Fetch-Site": "same-origin",
    }
    assert (await control("GET", "/clock", headers=headers))[0] == 200


class SeemsPublic(socket.socket):
    """Listens on loopback, where tests stay, but reports every interface."""

    def getsockname(self):
        return "0.0.0.0", super().getsockname()[1]


async def test_beyond_loopback_the_controls_need_a_token_on_both_ports(emulator, monkeypatch):
    def listen(host, port):
        return SeemsPublic(fileno=socket.create_server(("127.0.0.1", port)).detach())

    monkeypatch.setattr(server_module, "listen", listen)
    with Server(emulator, names=["Emulator.test"]) as server:
        trust = ssl.create_default_context(cafile=server.ca_file)
        token = {"Authorization": f"Bearer {server.control_token}"}
        for url in (server.control_url, server.endpoint.replace("/api/projects/local", "/_emulator")):
            for path, headers, status in [
                ("/health", {}, 200),
                ("/clock", {}, 401),
                ("/clock", {"Authorization": "Bearer wrong"}, 401),
                ("/clock", token, 200),
                ("/clock", {**token, "Host": "emulator.test"}, 200),
                ("/clock", {**token, "Host": "other.test"}, 403),
            ]:
                assert (await ask("GET", url + path, headers=headers, ssl=trust))[0] == status


async def test_the_token_endpoint_wants_its_secret(foundry_server):
    environment = foundry_server.environment()
    url = f"{environment['IDENTITY_ENDPOINT']}?api-version=2019-08-01&resource=r"
    assert (await ask("GET", url))[0] == 401
    status, token = await ask("GET", url, headers={"X-IDENTITY-HEADER": environment["IDENTITY_HEADER"]})
    assert (status, token["resource"], token["expires_on"].isdigit()) == (200, "r", True)


async def test_a_refused_clock_change_changes_nothing(control, emulator):
    assert (await control("POST", "/clock", {"frozen": False, "set": -1}))[0] == 400
    assert emulator.clock.frozen


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [("/nowhere", {}, 404), ("/faults", {"data": b"plain", "headers": {"Content-Encoding": "gzip"}}, 400)],
)
async def test_a_request_that_reaches_no_control_gets_the_error_envelope(control, path, options, status):
    found, body = await control("POST", path, **options)
    assert (found, list(body)) == (status, ["error"])

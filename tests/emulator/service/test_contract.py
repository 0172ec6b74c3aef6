"""The ten operations, in process and over HTTPS and on both route bases."""

import asyncio
from unittest.mock import ANY

import pytest

from foundry_emulator import Profile
from tests.emulator.client import item_path, ok, refusal

START = 1_767_225_600
MEBIBYTE = 1_048_576


async def test_a_store_is_created_once_with_defaults(api):
    created = await api.create_store("a/ü")
    assert created.status_code == 201
    assert created.json() == {
        "object": "state_store",
        "id": ANY,
        "name": "a/ü",
        "user_isolation": False,
        "item_ttl_seconds": 2_592_000,
        "description": None,
        "tags": {},
        "created_at": START,
        "updated_at": START,
    }
    assert created.json()["id"].startswith("ss_")
    assert refusal(await api.create_store("a/ü", description="again")) == (409, None)
    assert ok(await api.store("GET", "a/ü")) == created.json()


async def test_an_update_keeps_replaces_or_clears(api, emulator):
    async def update(**body):
        store = ok(await api.store("PATCH", body=body))
        assert store == ok(await api.store("GET"))
        assert (store["created_at"], store["updated_at"]) == (START, START + 5)
        return store["description"], store["tags"]

    emulator.clock.advance(5)
    assert await update(description="d", tags={"a": "1"}) == ("d", {"a": "1"})
    assert await update(tags={"b": "2"}) == ("d", {"b": "2"})
    assert await update(description=None) == (None, {"b": "2"})
    assert await update(tags=None) == (None, {})
    for field, value in {"name": "t", "user_isolation": True, "item_ttl_seconds": 5}.items():
        assert refusal(await api.store("PATCH", body={field: value})) == (400, field)


async def test_stores_are_listed_in_pages(api, emulator):
    for name in "tu":
        emulator.clock.advance(1)
        await api.create_store(name)
    first = ok(await api.send("GET", query={"limit": 2}))
    stores = [ok(await api.store("GET", name)) for name in "uts"]
    assert first == {"object": "list", "data": stores[:2], "first_id": "u", "last_id": "t", "has_more": True}
    rest = ok(await api.send("GET", query={"after": "t"}))
    assert (rest["data"], rest["has_more"]) == (stores[2:], False)
    assert ok(await api.send("GET", query={"order": "asc"}))["data"] == stores[::-1]


async def test_deleting_a_store_removes_its_items_and_no_others(api, emulator):
    await api.create_store("other")
    for store in ("s", "other"):
        await api.put("k", store=store, tags={"a": "1"})
    tombstone = {"object": "state_store", "name": "s", "deleted": True}
    store_id = ok(await api.store("GET"))["id"]
    assert ok(await api.store("DELETE")) == {**tombstone, "id": store_id}
    assert ok(await api.store("DELETE")) == tombstone
    await api.create_store()
    assert await api.keys() == await api.keys(tags={"a": "1"}) == []
    assert await api.keys(store="other", tags={"a": "1"}) == ["k"]
    # No request can reach an orphan, so look in the database.
    count = "SELECT (SELECT count(*) FROM items), (SELECT count(*) FROM tagged)"
    snapshot = emulator.snapshot()
    assert tuple(snapshot._data.execute(count).fetchone()) == (1, 1)


async def test_every_reply_echoes_the_request_id(api, emulator):
    api = api.sending({"x-ms-client-request-id": "id-1"})
    replies = [await api.put("k"), await api.get("absent"), await api.send("GET", "/no/route")]
    with emulator.fault("status", status=503):
        replies.append(await api.get("k"))
    assert [reply.status_code for reply in replies] == [201, 404, 404, 503]
    assert [reply.headers.get("x-ms-client-request-id") for reply in replies] == ["id-1"] * 4


async def test_the_routes_of_resilient_tasks_say_that_they_are_not_emulated(backend_client, caplog):
    backend_client.base = "tasks"
    for method, path in [("POST", ""), ("GET", ""), ("GET", "/t"), ("PATCH", "/t"), ("DELETE", "/t")]:
        reply = await backend_client.send(method, path)
        assert refusal(reply) == (501, None)
        assert "tasks are not emulated" in reply.text()
    assert caplog.text.count("AGENTSERVER_TASKS_BACKEND=local") == 5


async def test_nothing_but_create_makes_a_store(api):
    for request in (api.create, api.put, api.get, api.delete, api.sending({"If-Match": "*"}).put):
        assert refusal(await request("k", store="none")) == (404, None)
    for request in (api.list("none"), api.store("PATCH", "none", {}), api.store("GET", "none")):
        assert refusal(await request) == (404, None)


async def test_an_item_from_creation_to_deletion(api, emulator):
    key, value = "a/b ü\0😀", {"text": 'é"\\\0😀', "big": 2**70, "list": [1.5, None, True, {}]}
    created = await api.create(key, value, tags={"a": "1"})
    reference = created.json()
    assert created.status_code == 201
    assert reference == {
        "object": "state_store.item",
        "id": ANY,
        "key": key,
        "etag": created.headers["ETag"],
        "created_at": START,
        "updated_at": START,
    }
    assert reference["id"].startswith("it_")
    assert reference["etag"][0] == reference["etag"][-1] == '"'
    assert refusal(await api.create(key)) == (409, None)

    fetched = await api.get(key)
    assert ok(fetched) == {**reference, "value": value, "tags": {"a": "1"}}
    assert fetched.headers["ETag"] == reference["etag"]
    assert ok(await api.list())["data"] == [{**reference, "tags": {"a": "1"}}]

    emulator.clock.advance(3)
    replaced = await api.put(key, {"n": 2})
    assert replaced.status_code == 200
    assert replaced.json() == {**reference, "etag": replaced.headers["ETag"], "updated_at": START + 3}
    assert ok(await api.get(key)) == {**replaced.json(), "value": {"n": 2}, "tags": None}
    assert await api.keys(tags={"a": "1"}) == []

    tombstone = {"object": "state_store.item", "key": key, "deleted": True}
    assert ok(await api.delete(key)) == {**tombstone, "id": reference["id"]}
    assert ok(await api.delete(key)) == tombstone
    assert refusal(await api.get(key)) == (404, None)
    assert ok(await api.list()) == {
        "object": "list",
        "data": [],
        "first_id": None,
        "last_id": None,
        "has_more": False,
    }
    assert (await api.put(key)).status_code == 201


async def test_if_match(api):
    def matching(etag):
        return api.sending({"If-Match": etag})

    stale = ok(await api.put("k"))["etag"]
    current = ok(await matching(stale).put("k", {"n": 1}))["etag"]
    for response in (await matching(stale).put("k"), await matching(stale).delete("k")):
        assert (refusal(response), response.headers["ETag"]) == ((412, None), current)
    assert ok(await api.get("k"))["value"] == {"n": 1}
    current = ok(await matching("*").put("k"))["etag"]
    assert "id" in ok(await matching(current).delete("k"))
    for response in (await matching("*").put("k"), await matching("*").delete("k")):
        assert (refusal(response), response.headers.get("ETag")) == ((412, None), None)
    await api.put("k")
    assert refusal(await matching(stale).put("k")) == (412, None)


async def test_one_of_many_racing_writers_wins(api):
    creations = await asyncio.gather(*(api.create("k") for _ in range(5)))
    assert sorted(each.status_code for each in creations) == [201, 409, 409, 409, 409]
    conditional = api.sending({"If-Match": ok(await api.get("k"))["etag"]})
    puts = await asyncio.gather(*(conditional.put("k") for _ in range(5)))
    assert sorted(each.status_code for each in puts) == [200, 412, 412, 412, 412]


async def test_each_limit_admits_its_edge_and_refuses_one_more(api):
    def tags(count):
        return {f"t{number}": "" for number in range(count)}

    limits = [
        ("name", 128, lambda n: api.create_store("n" * n)),
        ("description", 1024, lambda n: api.create_store(f"d{n}", description="d" * n)),
        ("item_ttl_seconds", 2**31 - 1, lambda n: api.create_store(f"t{n}", item_ttl_seconds=n)),
        ("tags", 16, lambda n: api.store("PATCH", body={"tags": tags(n)})),
        ("key", 128, lambda n: api.create("é" * n)),
        ("key", 64, lambda n: api.put("😀" * n)),
        ("value", MEBIBYTE - len('{"v":""}'), lambda n: api.put("k", {"v": "x" * n}, tags=tags(16))),
        ("value", (MEBIBYTE - len('{"v":""}')) // 2, lambda n: api.put("k", {"v": "é" * n})),
        ("tags", 16, lambda n: api.put("k", tags=tags(n))),
        ("tags", 64, lambda n: api.put("k", tags={"n" * n: ""})),
        ("tags.a", 256, lambda n: api.put("k", tags={"a": "v" * n})),
        ("limit", 100, lambda n: api.list(limit=n)),
    ]
    for param, most, request in limits:
        ok(await request(most))
        assert refusal(await request(most + 1)) == (400, param)


async def test_expiry_runs_per_item_and_only_a_write_restarts_it(api, emulator):
    await api.create_store("brief", item_ttl_seconds=10)
    await api.create_store("lasting", item_ttl_seconds=-1)
    await api.put("k", store="lasting")
    for key in ("read", "written"):
        await api.put(key, store="brief", tags={"a": "1"})
    emulator.clock.advance(9)
    ok(await api.get("read", "brief"))
    await api.put("written", store="brief", tags={"a": "1"})
    emulator.clock.advance(1)
    assert refusal(await api.get("read", "brief")) == (404, None)
    assert await api.keys(store="brief") == await api.keys(store="brief", tags={"a": "1"}) == ["written"]
    emulator.clock.advance(9)
    assert ok(await api.create("written", store="brief"))["created_at"] == START + 19
    emulator.clock.advance(2**32)
    assert await api.keys(store="lasting") == ["k"]


async def test_user_isolation_partitions_items(api, emulator):
    emulator.map_user("ann", "call-1", "call-2")
    ann, ann_again, unmapped = (api.sending({"x-agent-foundry-call-id": f"call-{n}"}) for n in (1, 2, 3))
    bob = api.sending({"x-ms-user-id": "bob"})
    await ann.create_store("own", user_isolation=True)
    for name, caller in {"ann": ann, "bob": bob, "default": api}.items():
        ok(await caller.create("k", {"by": name}, store="own"))
        ok(await caller.put(name, store="own", tags={"a": "1"}))

    for name, caller in {"ann": ann_again, "bob": bob, "default": unmapped}.items():
        assert ok(await caller.get("k", "own"))["value"] == {"by": name}
        assert set(await caller.keys(store="own")) == {"k", name}
        assert await caller.keys(store="own", tags={"a": "1"}) == [name]
    assert refusal(await bob.get("ann", "own")) == (404, None)
    assert refusal(await bob.list("own", after="ann")) == (400, "after")
    assert "id" not in ok(await bob.delete("ann", "own"))
    ok(await api.sending({"x-ms-user-id": "ann"}).get("ann", "own"))

    await ann.put("shared")
    assert await bob.keys() == ["shared"]
    await bob.store("DELETE", "own")
    await bob.create_store("own", user_isolation=True)
    assert await ann.keys(store="own") == []


async def test_keys_and_filters_survive_the_query_string(api, emulator):
    awkward = ["a b", "a+b", "a&b=c", "100%", "%41", "#?/", "é😀", "'\"", "\n"]
    for text in awkward:
        emulator.clock.advance(1)
        await api.put(text, tags={"A.b-c_": text})
    assert await api.keys(limit=1) == awkward
    assert [await api.keys(tags={"A.b-c_": text}) for text in awkward] == [[text] for text in awkward]


async def test_a_token_and_the_api_version_are_required(api):
    for header in ("", "Bearer", "Basic abc"):
        assert refusal(await api.sending({"Authorization": header}).list()) == (401, None)
    for query in ("", "api-version=v2"):
        assert refusal(await api.send("GET", query=query)) == (400, "api-version")


@pytest.mark.parametrize("padding", [0, MEBIBYTE], ids=["small", "within the limit once compact"])
async def test_numbers_come_back_as_they_were_written(backend_client, padding):
    value = b'{"n":[12345678901234567.89,1.0,1.10,1e3,1E-400,1e999,-0.0,123456789012345678901234567890]}'
    padded = value.replace(b":", b":" + b" " * padding)
    ok(await backend_client.send("PUT", item_path("k"), b'{"value":' + padded + b"}"))
    assert value in (await backend_client.get("k")).content


@pytest.mark.foundry(profile=Profile(user_header="ignored"))
async def test_the_user_header_can_be_ignored_while_call_ids_still_count(client, emulator):
    await client.create_store("own", user_isolation=True)
    emulator.map_user("cy", "call")
    ok(await client.sending({"x-ms-user-id": "ann"}).put("k", store="own"))
    ok(await client.sending({"x-ms-user-id": "bob"}).get("k", "own"))
    ok(await client.get("k", "own"))
    as_cy = client.sending({"x-ms-user-id": "ann", "x-agent-foundry-call-id": "call"})
    assert refusal(await as_cy.get("k", "own")) == (404, None)

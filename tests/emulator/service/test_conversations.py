"""Conversations, and what storage refuses of a turn that came through the front door."""

import pytest

from foundry_emulator import Profile
from foundry_emulator.service.responses.ids import new_id
from foundry_emulator.service.users import new_call_id
from tests.emulator.client import Client, Responses, conversations, ok, refusal


@pytest.fixture
def ann(emulator):
    return conversations(Client.of(emulator), "ann")


def storage_of(emulator, user, front_door=True):
    return Responses(Client.of(emulator), new_call_id(user, front_door=front_door))


async def test_a_conversation_lists_its_first_items_and_then_its_turns(emulator, ann):
    first = {"metadata": {"topic": "é"}, "items": [{"role": "user", "content": "Hi"}]}
    created = ok(await ann.send("POST", body=first))
    name, storage = created["id"], storage_of(emulator, "ann")
    assert ok(await ann.send("GET", f"/{name}")) == created
    assert (created["object"], created["metadata"]) == ("conversation", {"topic": "é"})
    ok(await storage.create("r1", ["in"], ["out"], conversation={"id": name}))

    page = ok(await ann.send("GET", f"/{name}/items", query={"limit": 2}))
    rest = ok(await ann.send("GET", f"/{name}/items", query={"after": page["last_id"]}))
    assert ([item["id"] for item in page["data"]], page["has_more"]) == (["out", "in"], True)
    assert [item["content"] for item in rest["data"]] == [[{"type": "input_text", "text": "Hi"}]]
    assert ok(await storage.history(conversation_id=name)) == [rest["last_id"], "in", "out"]


async def test_an_item_is_retrieved_with_its_phase_and_only_from_its_own_conversation(ann):
    answer = {"role": "assistant", "content": "Hi", "phase": "final_answer"}
    name = ok(await ann.send("POST", body={"items": [answer]}))["id"]
    other = ok(await ann.send("POST"))["id"]
    (item,) = ok(await ann.send("GET", f"/{name}/items"))["data"]
    assert item["phase"] == "final_answer"
    assert ok(await ann.send("GET", f"/{name}/items/{item['id']}")) == item
    assert (await ann.send("GET", f"/{other}/items/{item['id']}")).status_code == 404
    assert (await conversations(ann, "bob").send("GET", f"/{name}/items/{item['id']}")).status_code == 404


@pytest.mark.parametrize("kind", [{"type": "item_reference"}, {"type": None}, {}], ids=str)
async def test_a_reference_stands_for_its_users_item(ann, kind):
    first = ok(await ann.send("POST", body={"items": [{"role": "user", "content": "Hi"}]}))["id"]
    (item,) = ok(await ann.send("GET", f"/{first}/items"))["data"]
    referring = {"items": [{"id": item["id"], **kind}]}
    second = ok(await ann.send("POST", body=referring))["id"]
    assert ok(await ann.send("GET", f"/{second}/items"))["data"] == [item]
    assert (await conversations(ann, "bob").send("POST", body=referring)).status_code == 404


async def test_another_users_conversation_is_answered_as_a_deleted_one_is(emulator, ann):
    async def statuses(client):
        requests = [("GET", f"/{name}"), ("GET", f"/{name}/items"), ("DELETE", f"/{name}")]
        return [(await client.send(*request)).status_code for request in requests]

    name = ok(await ann.send("POST"))["id"]
    assert await statuses(conversations(ann, "bob")) == [404] * 3
    assert refusal(await storage_of(emulator, "bob").history(conversation_id=name))[0] == 404
    assert await statuses(ann) == [200] * 3
    assert await statuses(ann) == [404] * 3


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"metadata": {"n": 1}}, "metadata.n"),
        ({"items": [{"role": "user", "content": "Hi"}] * 21}, "items"),
        ({"items": [{"role": "robot", "content": "Hi"}]}, "role"),
        (b"[]", "body"),
    ],
)
async def test_a_wrong_conversation_is_refused(ann, body, param):
    assert refusal(await ann.send("POST", body=body)) == (400, param)


async def test_an_edit_of_a_conversation_is_told_what_is_emulated(ann):
    name = ok(await ann.send("POST"))["id"]
    for path, methods in [(f"/{name}", "GET, DELETE"), (f"/{name}/items", "GET")]:
        reply = await ann.send("POST", path, body={})
        assert (reply.status_code, f"takes only {methods}." in reply.text()) == (405, True)


async def reported_refusals(storage):
    without_id = {"response": {"id": new_id("caresp"), "output": [{"id": None, "type": "message"}]}}
    replies = [
        await storage.history(conversation_id=new_id("conv")),
        await storage.history(conversation_id="demo"),
        await storage.send("POST", "/responses", without_id),
        await storage.send("POST", "/responses", without_id),
    ]
    return [reply.status_code for reply in replies]


async def test_storage_refuses_as_reported_only_for_the_front_door(emulator):
    assert await reported_refusals(storage_of(emulator, "ann")) == [404, 400, 500, 409]
    assert await reported_refusals(storage_of(emulator, "ann", front_door=False)) == [200, 200, 201, 409]


@pytest.mark.foundry(profile=Profile(null_item_id="accepted", malformed_id="refused"))
async def test_a_setting_that_the_user_chose_holds_on_both_doors(emulator):
    assert await reported_refusals(storage_of(emulator, "ann")) == [404, 400, 201, 409]
    assert await reported_refusals(storage_of(emulator, "ann", front_door=False)) == [200, 400, 201, 409]

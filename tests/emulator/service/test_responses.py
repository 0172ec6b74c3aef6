"""Responses storage, by itself and beside the SDK's own local store."""

import asyncio

import pytest
from azure.ai.agentserver.responses import InMemoryResponseProvider
from azure.core.exceptions import ServiceResponseError
from hypothesis import given
from hypothesis import strategies as st

from foundry_emulator import Clock, Emulator, EmulatorError, Profile
from foundry_emulator.service.users import new_call_id
from tests.emulator.client import Client, Responses, message, ok, refusal


def with_settings(**settings):
    return pytest.mark.foundry(profile=Profile(**settings))


@pytest.fixture
def responses(client):
    return Responses(client)


def ids(page):
    return [item["id"] for item in ok(page)["data"]]


async def test_a_response_from_creation_to_deletion(backend_client):
    responses, name = Responses(backend_client), "a/b ü?%41\0"
    created = await responses.create(name, ["in"], status="in_progress", unknown={"n": 2**70, "text": "\0😀"})
    assert created.status_code == 201
    assert ok(await responses.get(name))["unknown"] == {"n": 2**70, "text": "\0😀"}

    duplicate = await responses.create(name, ["other"])
    assert (duplicate.status_code, duplicate.json()["error"]["code"]) == (409, "conflict")

    ok(await responses.update(name, ["out"], status="completed"))
    assert ok(await responses.get(name)) == {"id": name, "output": [message("out")], "status": "completed"}
    assert ok(await responses.history(previous_response_id=name)) == ["in", "out"]
    assert await responses.items("out", "other", "in", "out") == [
        message("out"),
        None,
        message("in"),
        message("out"),
    ]

    ok(await responses.delete(name))
    for request in (responses.get, responses.update, responses.delete, responses.inputs):
        assert refusal(await request(name)) == (404, None)
    assert refusal(await responses.history(previous_response_id=name)) == (404, None)


async def test_a_chain_keeps_the_items_of_a_deleted_ancestor(responses):
    await responses.create("r1", ["in1"], ["out1"])
    await responses.create("r2", ["in2"], ["out2"], ["in1", "out1"])
    await responses.delete("r1")
    assert ok(await responses.inputs("r2", order="asc"))["data"] == list(map(message, ["in1", "out1", "in2"]))
    for limit, newest in [(-1, 4), (0, 0), (3, 3), (10**30, 4)]:
        history = ok(await responses.history(previous_response_id="r2", limit=limit))
        assert history == ["in1", "out1", "in2", "out2"][4 - newest :]


async def test_a_conversation_is_its_live_responses_in_the_order_of_creation(responses, emulator):
    for name, conversation in [("z", {"id": "c"}), ("x", "other"), ("b", "c"), ("a", {"id": "c"})]:
        await responses.create(name, [f"in-{name}"], conversation=conversation)
        emulator.clock.advance(-1)
    await responses.update("z", ["out-z"])
    await responses.delete("b")
    assert ok(await responses.history(conversation_id="c")) == ["in-z", "out-z", "in-a"]
    assert ok(await responses.history(conversation_id="unseen")) == []


async def test_input_items_are_paged(responses):
    names = [f"m{number:02}" for number in range(25)]
    await responses.create("r", names, ["out"])
    assert ids(await responses.inputs("r")) == names[:4:-1]
    first = ok(await responses.inputs("r", order="asc", limit=15))
    rest = ok(await responses.inputs("r", order="asc", limit=10, after=first["last_id"]))
    assert [item["id"] for item in first["data"] + rest["data"]] == names
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert ids(await responses.inputs("r", after="m05", before="m02")) == ["m04", "m03"]
    assert refusal(await responses.inputs("r", after="out")) == (400, "after")


async def test_one_user_reaches_nothing_of_anothers(client, emulator):
    emulator.map_user("ann", "call-1", "call-2")
    ann, ann_later, bob = (Responses(client, call) for call in ("call-1", "call-2", new_call_id("bob")))
    await ann.create("r", ["in"], ["out"], conversation="c")
    for other in (bob, Responses(client)):
        for request in (other.get, other.update, other.delete, other.inputs):
            assert refusal(await request("r")) == (404, None)
        assert refusal(await other.history(previous_response_id="r")) == (404, None)
        assert ok(await other.history(conversation_id="c")) == []
        assert await other.items("in", "out") == [None, None]

    ok(await bob.create("r", history=["in"], output=[{"id": "out", "content": "bob's"}]))
    assert ok(await bob.history(previous_response_id="r")) == ["out"]
    assert await ann_later.items("in", "out") == [message("in"), message("out")]
    assert {entry.user for entry in emulator.journal} == {"ann", "bob", "default"}


async def test_snapshots_and_reset_cover_responses(responses, emulator):
    await responses.create("early", ["in"])
    snapshot = emulator.snapshot()
    await responses.create("late")
    emulator.reset()
    assert (refusal(await responses.get("early")), await responses.items("in")) == ((404, None), [None])
    emulator.restore(snapshot)
    assert ids(await responses.inputs("early")) == ["in"]
    assert refusal(await responses.get("late")) == (404, None)


async def test_fault_rules_and_the_journal_cover_responses(responses, emulator):
    with emulator.fault("lose_reply", key="r*"), pytest.raises(ServiceResponseError):
        assert await responses.items("in") == [None]  # a POST, but no write
        await responses.create("r", ["in"])
    assert await responses.items("in") == [message("in")]
    with emulator.fault("vanish", operation="get_response"):
        assert refusal(await responses.get("r")) == (404, None)
    assert [(entry.operation, entry.key, entry.status, entry.faults) for entry in emulator.journal][1::2] == [
        ("create_response", "r", 201, ("lose_reply",)),
        ("get_response", "r", 404, ("vanish",)),
    ]


@pytest.mark.parametrize(
    ("scope", "statuses"),
    [
        ({}, [503, 503]),
        ({"service": "responses"}, [201, 503]),
        ({"service": "state_store"}, [503, 201]),
        ({"store": "s"}, [503, 201]),
    ],
)
async def test_an_outage_can_be_of_one_service(client, responses, emulator, scope, statuses):
    with emulator.fault("outage", **scope):
        assert [(await client.put("k")).status_code, (await responses.create("r")).status_code] == statuses
        assert [(await client.put("k2")).status_code, (await responses.create("r2")).status_code] == statuses


def test_a_rule_that_no_request_of_its_service_could_meet_is_refused(emulator):
    with pytest.raises(EmulatorError, match="service: has none of the operations create_item, put_item"):
        emulator.fault("lag", seconds=1, service="responses")


async def test_bad_requests_name_their_field_and_store_nothing(responses):
    for body, param in [
        ({}, "response"),
        ({"response": {"id": ""}}, "response.id"),
        ({"response": {"id": "r" * 1025}}, "response.id"),
        ({"response": {"id": "r", "conversation": 1}}, "response.conversation"),
        ({"response": {"id": "r", "output": [1]}}, "response.output.0"),
        ({"response": {"id": "r"}, "input_items": [{"id": 1}]}, "input_items.0.id"),
        ({"response": {"id": "r"}, "history_item_ids": "in"}, "history_item_ids"),
        (b'{"response": {"id": "r"}, "input_items": [{"id": "in", "n": 1e999}]}', "input_items"),
    ]:
        assert refusal(await responses.send("POST", "/responses", body)) == (400, param)
    assert refusal(await responses.get("r")) == (404, None)
    assert refusal(await responses.send("POST", "/responses/r", {"id": "other"})) == (400, "id")
    assert refusal(await responses.send("GET", "/responses/%FF")) == (400, "id")
    assert refusal(await responses.history(limit=-2)) == (400, "limit")
    assert refusal(await responses.inputs("r", limit=101)) == (400, "limit")


async def test_a_response_may_be_larger_than_a_stores_item(backend_client):
    ok(await Responses(backend_client).create("r", instructions="x" * 8_000_000))


@with_settings(response_ttl_seconds=60)
async def test_responses_can_expire_from_their_last_write(responses, emulator):
    await responses.create("r")
    emulator.clock.advance(30)
    await responses.update("r")
    emulator.clock.advance(59)
    ok(await responses.get("r"))
    emulator.clock.advance(1)
    assert refusal(await responses.get("r")) == (404, None)


@with_settings(missing_call_id="refused", unknown_call_id="refused")
async def test_a_known_call_id_can_be_required(client, emulator):
    emulator.map_user("ann", "mapped")
    calls = (None, "made up", "mapped", new_call_id("bob"))
    assert [(await Responses(client, call).create("r")).status_code for call in calls] == [403, 403, 201, 201]


@pytest.mark.parametrize(("long_names", "status"), [(False, 400), (True, 201)])
async def test_a_hosts_long_store_names_are_a_setting_that_leaves_keys_alone(long_names, status):
    async with Emulator(profile=Profile(long_store_names=long_names)) as emulator:
        client = Client.of(emulator)
        assert (await client.create_store("s" * 171)).status_code == status
        assert refusal(await client.create_store("s" * 257)) == (400, "name")
        await client.create_store()
        assert refusal(await client.put("k" * 129)) == (400, "key")


turns = st.lists(
    st.tuples(
        st.none() | st.integers(0, 5), st.sampled_from([None, "c1", "c2"]), st.integers(0, 3), st.booleans()
    ),
    max_size=6,
)


@given(turns, st.integers(-1, 5), st.booleans())
def test_it_agrees_with_the_sdks_local_store(turns, limit, ascending):
    async def compare(ours, theirs):
        live = []
        for number, (parent, conversation, size, deleted) in enumerate(turns):
            name, previous = f"r{number}", live[parent % len(live)] if live and parent is not None else None
            asked = {"previous_response_id": previous or "", "conversation_id": conversation or ""}
            history = await theirs.get_history_item_ids(previous, conversation, limit)
            assert ok(await ours.history(**asked, limit=limit)) == history

            inputs, outputs = ([f"{side}{number}-{n}" for n in range(size)] for side in ("in", "out"))
            fields = {"status": "in_progress", "conversation": conversation and {"id": conversation}}
            created = ok(await ours.create(name, inputs, [], history, **fields))
            await theirs.create_response(created, map(message, inputs), history)
            await theirs.update_response(ok(await ours.update(name, outputs, **fields)))

            cursor = {"after" if size % 2 else "before": inputs[0]} if inputs else {}
            page = await ours.inputs(name, limit=3, order="asc" if ascending else "desc", **cursor)
            assert ok(page)["data"] == await theirs.get_input_items(name, 3, ascending, **cursor)
            if deleted:
                await asyncio.gather(ours.delete(name), theirs.delete_response(name))
            else:
                live.append(name)
            assert await ours.items(*history, *outputs, "none") == await theirs.get_items(
                [*history, *outputs, "none"]
            )

    with Emulator(clock=Clock.manual()) as emulator:
        asyncio.run(compare(Responses(Client.of(emulator)), InMemoryResponseProvider()))

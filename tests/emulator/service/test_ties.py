"""A seed decides the order of ties, whatever IDs a graph makes and however its requests race."""

import operator
import random
import time
import uuid
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryCheckpointSaver
from tests.emulator.client import Client, ok


class State(TypedDict):
    log: Annotated[list, operator.add]


def graph(saver):
    """A subgraph runs beside a node, and every node takes a different time in each run."""

    def work(state):
        time.sleep(random.SystemRandom().random() / 500)
        return {"log": [1]}

    inner = StateGraph(State).add_sequence([("a", work), ("b", work)]).add_edge(START, "a").compile()
    outer = StateGraph(State).add_sequence([("left", work), ("join", work), ("last", work)])
    outer.add_node("right", inner).add_edge(START, "left").add_edge(START, "right")
    return outer.compile(saver)


async def listed_steps(seed, durability="async", profile="hosted"):
    """The namespace and step of each checkpoint of two turns, as the store lists them."""
    async with Emulator(seed=seed, profile=profile, clock=Clock.manual()) as emulator:
        transport, thread_id = emulator.transport(), str(uuid.uuid4())
        saver = FoundryCheckpointSaver(
            emulator.credential, emulator.endpoint, transport=transport, store_name_prefix="p"
        )
        async with saver:
            for _ in range(2):
                config = {"configurable": {"thread_id": thread_id}}
                await graph(saver).ainvoke({"log": []}, config, durability=durability)
        pages = await Client.of(emulator).pages(store=f"p/{thread_id}")
    tags = [entry["tags"] for page in pages for entry in page["data"]]
    return [(tag["ns"].partition(":")[0], tag["step"]) for tag in tags if tag["kind"] == "checkpoint"]


@pytest.mark.parametrize(
    ("durability", "profile"),
    [("sync", "hosted"), ("async", "hosted"), ("exit", "hosted"), ("async", "hostile")],
)
async def test_one_seed_lists_a_real_graphs_checkpoints_in_one_order(durability, profile):
    first, *others = [await listed_steps(0, durability, profile) for _ in range(4)]
    assert len(first) >= 2
    assert others == [first] * 3


async def test_other_seeds_give_other_orders():
    assert len({tuple(await listed_steps(seed)) for seed in range(3)}) == 3


@pytest.mark.parametrize("seed", range(2))
async def test_reversed_ties_list_a_graphs_first_checkpoint_as_its_newest(seed):
    listed = await listed_steps(seed, profile="reversed")
    assert [int(step) for ns, step in listed if not ns] == list(range(-1, 9))


async def test_reversed_ties_hold_between_emulators_and_only_within_a_second(tmp_path):
    clock = Clock.manual()
    one, other = (Emulator(tmp_path / "a.db", profile="reversed", clock=clock) for _ in range(2))
    async with one, other:
        await Client.of(one).create_store()
        for emulator, key in zip([one, other, one], "abc", strict=True):
            ok(await Client.of(emulator).put(key))
        clock.advance(1)
        ok(await Client.of(one).put("later"))
        assert await Client.of(one).keys(limit=1) == ["c", "b", "a", "later"]


async def order_of_new_keys(client, retries=0):
    keys = [str(uuid.uuid4()) for _ in range(12)]
    for key in keys:
        for _ in range(1 + retries):
            ok(await client.put(key))
    return [keys.index(key) for key in await client.keys()]


async def test_retries_a_restore_and_a_reset_do_not_change_the_order(client, emulator):
    empty = emulator.snapshot()
    first = await order_of_new_keys(client)
    emulator.restore(empty)
    assert await order_of_new_keys(client, retries=1) == first
    emulator.reset()
    await client.create_store()
    assert await order_of_new_keys(client) == first


async def test_stored_items_keep_their_places_under_another_seed_and_profile(tmp_path):
    async with Emulator(tmp_path / "a.db", clock=Clock.manual()) as emulator:
        await Client.of(emulator).create_store()
        await order_of_new_keys(Client.of(emulator))
        before = await Client.of(emulator).keys()
    async with Emulator(tmp_path / "a.db", clock=Clock.manual(), seed=1, profile="reversed") as emulator:
        for key in before:
            ok(await Client.of(emulator).put(key))
        assert await Client.of(emulator).keys() == before

"""One seed puts random faults on the same steps of a real graph, though its IDs are new in every run."""

import json
import operator
import os
from collections import Counter
from typing import Annotated
from uuid import uuid4

import pytest
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published
from langgraph.graph import START, StateGraph

from foundry_emulator import Clock, Emulator, redirect_sdk
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import delta_state
from tests.emulator.client import Client, ok

builder = StateGraph(Annotated[list, operator.add])
for name in ("plan", "left", "right", "join"):
    builder.add_node(name, lambda log: [str(uuid4())])
builder.add_edge(START, "plan").add_edge("plan", "left").add_edge("plan", "right")
builder.add_edge(["left", "right"], "join")


# Its messages are long enough for the saver to tag checkpoints with hashes of their history.
chatty = StateGraph(delta_state())
chatty.add_sequence([(name, lambda state: {"log": [os.urandom(4000).hex()]}) for name in "abcdef"])
chatty.add_edge(START, "a")


async def faulted(seed, make_saver, durability, builder=builder, given=()):
    """Run the graph, and count the faults on each step's checkpoint and on each node's writes."""
    async with Emulator(seed=seed, clock=Clock.manual()) as emulator:
        # The Azure SDK gives up after four refusals in a row, which a higher chance would bring about.
        emulator.fault("status", status=429, operation=["create_item", "put_item"], probability=0.2)
        with redirect_sdk(emulator):
            async with make_saver(emulator) as saver:
                thread = {"configurable": {"thread_id": str(uuid4())}}
                await builder.compile(saver).ainvoke(given or [], thread, durability=durability)
        hits = Counter()
        for entry in [entry for entry in emulator.journal if entry.faults]:
            value = ok(await Client.of(emulator).get(entry.key, store=entry.store))["value"]
            hits[json.dumps([entry.tags.get("step"), value.get("task_path"), value.get("index")])] += 1
        return hits


def ours(emulator):
    return FoundryCheckpointSaver(transport=emulator.transport())


def published(emulator):
    return Published(emulator.credential)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("make_saver", [ours, published])
async def test_a_seed_hits_the_same_steps_and_nodes(make_saver, durability):
    by_seed = [await faulted(seed, make_saver, durability) for seed in range(4)]
    assert any(hits != by_seed[0] for hits in by_seed)
    assert [await faulted(seed, make_saver, durability) for seed in range(4)] == by_seed


async def test_a_delta_channels_hashes_change_nothing():
    first, *others = [await faulted(0, ours, "async", chatty, {"log": []}) for _ in range(4)]
    assert first
    assert others == [first] * 3

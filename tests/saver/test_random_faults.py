"""One seed puts random faults on the same steps of a real graph, though its IDs are new in every run."""

import json
import operator
from collections import Counter
from typing import Annotated
from uuid import uuid4

import pytest
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published
from langgraph.graph import START, StateGraph

from foundry_emulator import Clock, Emulator, redirect_sdk
from foundry_saver import FoundryCheckpointSaver
from tests.emulator.client import Client, ok

builder = StateGraph(Annotated[list, operator.add])
for name in ("plan", "left", "right", "join"):
    builder.add_node(name, lambda log: [str(uuid4())])
builder.add_edge(START, "plan").add_edge("plan", "left").add_edge("plan", "right")
builder.add_edge(["left", "right"], "join")


async def faulted(seed, make_saver, durability):
    """Run the graph, and count the faults on each step's checkpoint and on each node's writes."""
    async with Emulator(seed=seed, clock=Clock.manual()) as emulator:
        emulator.fault("status", status=429, operation=["create_item", "put_item"], probability=0.3)
        with redirect_sdk(emulator):
            async with make_saver(emulator) as saver:
                thread = {"configurable": {"thread_id": str(uuid4())}}
                await builder.compile(saver).ainvoke([], thread, durability=durability)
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

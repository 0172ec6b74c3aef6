"""These scenarios store state that does not fit the store's limits on names and sizes."""

import random

from langgraph.types import Command

from ..graphs import NodeAction, Plain, asks, line, log_of
from ..harness import Harness, thread_id
from ..series import Series
from ..verdicts import expect, expect_error


async def deep_subgraphs(harness: Harness) -> None:
    """Subgraphs ten deep, with long and non-ASCII names, pause and resume."""
    names = [f"{'研究者🔬' * 4}-researcher-{depth}" for depth in range(10)]
    node: NodeAction = asks("deep?")
    for name in reversed(names):
        node = line(None, Plain, {name: node})
    config = harness.thread()
    await line(harness.saver(), Plain, {"top": node}).ainvoke({"log": []}, config)
    history = harness.saver().alist(config)
    namespaces = [saved.config["configurable"]["checkpoint_ns"] async for saved in history]
    deepest = max(namespaces, key=len)
    nodes = [level.partition(":")[0] for level in deepest.split("|")]
    expect("the nodes in the deepest namespace", nodes, ["top", *names[:-1]])
    graph = line(harness.saver(), Plain, {"top": node})
    await graph.ainvoke(Command(resume="yes"), config)
    expect("the log", await log_of(graph, config), ["yes"])


async def long_names(harness: Harness) -> None:
    """Long thread ids and namespaces that differ only at the end stay apart."""
    thread = Series(harness.saver(), harness.thread("🧵" * 50))
    by_value = {value: thread.within("n" * 300 + str(value)) for value in (1, 2)}
    for value, series in by_value.items():
        await series.put(0, {"value": value})
        await series.write(0, "t" * 300, [("c" * 300, value)])
    for value, series in by_value.items():
        found = await series.through(harness.saver()).get()
        expect("the config", found.config, series.config(0))
        expect("the state", found.checkpoint["channel_values"], {"value": value})
        expect("the writes", found.pending_writes, [("t" * 300, "c" * 300, value)])


async def large_state(harness: Harness) -> None:
    """A checkpoint, its metadata and a write may each pass 1 MB, and leave no parts behind."""
    noise = random.Random(0).randbytes(1_200_000)
    text = "compressible " * 100_000
    series = Series(harness.saver(), harness.thread())
    await series.put(0, {"noise": noise})
    await series.write(0, "task", [("noise", noise), ("text", text)])
    await series.put(1, note=noise)
    series = series.through(harness.saver())
    expect("the state", (await series.get(0)).checkpoint["channel_values"], {"noise": noise})
    expect("the writes", await series.written(0), [noise, text])
    expect("the metadata", (await series.get(1)).metadata.get("note"), noise)
    await series.put(2)
    await series.saver.aprune([thread_id(series.thread)])
    expect("items after a prune", len(await harness.listed(series.thread)), 1)
    await series.put(3, {"noise": noise})
    await series.saver.adelete_thread(thread_id(series.thread))
    expect("items after a delete", await harness.listed(series.thread), [])


async def missing_part(harness: Harness) -> None:
    """A large checkpoint that has lost a part raises, and does not pass for absent."""
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    await series.put(1, {"noise": random.Random(0).randbytes(1_200_000)})
    parts = await harness.listed(series.thread, "part")
    expect("the checkpoint was split", bool(parts), True)
    await harness.delete_item(series.thread, parts[0].key)
    await expect_error("latest", series.through(harness.saver()).latest(), mentioning="part")

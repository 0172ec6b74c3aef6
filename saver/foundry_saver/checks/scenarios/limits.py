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
    spaces = [each.config["configurable"]["checkpoint_ns"] async for each in harness.saver().alist(config)]
    deepest = [part.partition(":")[0] for part in max(spaces, key=len).split("|")]
    expect("the deepest namespace", deepest, ["top", *names[:-1]])
    graph = line(harness.saver(), Plain, {"top": node})
    await graph.ainvoke(Command(resume="yes"), config)
    expect("the log", await log_of(graph, config), ["yes"])


async def long_names(harness: Harness) -> None:
    """Long thread ids and namespaces that differ only at the end stay apart."""
    thread = Series(harness.saver(), harness.thread("🧵" * 50))
    first, second = thread.within("n" * 300 + "1"), thread.within("n" * 300 + "2")
    for series, value in ((first, 1), (second, 2)):
        await series.put(0, {"value": value})
        await series.write(0, "t" * 300, [("c" * 300, value)])
    for series, value in ((first, 1), (second, 2)):
        found = await series.through(harness.saver()).get()
        expect("the config", found.config, series.config(0))
        expect("the state", found.checkpoint["channel_values"], {"value": value})
        expect("the writes", found.pending_writes, [("t" * 300, "c" * 300, value)])


async def large_state(harness: Harness) -> None:
    """A checkpoint, its metadata and a write may each pass 1 MB, and leave no parts behind."""
    noise, text = random.Random(0).randbytes(1_200_000), "compressible " * 100_000
    series = Series(harness.saver(), harness.thread())
    await series.put(0, {"noise": noise})
    await series.write(0, "task", [("noise", noise), ("text", text)])
    await series.put(1, note=noise)
    series = series.through(harness.saver())
    expect(
        "the state is intact", (await series.get(0)).checkpoint["channel_values"] == {"noise": noise}, True
    )
    expect("the writes are intact", await series.written(0) == [noise, text], True)
    expect("the metadata is intact", (await series.get(1)).metadata.get("note") == noise, True)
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

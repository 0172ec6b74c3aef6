"""These scenarios prune, copy and delete threads, and list across them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from ....errors import DamagedThreadError
from ..graphs import Plain, asks, chat, line, log_of, says, transcript
from ..harness import LONG_TTL_SECONDS, Harness, thread_id
from ..savers import AnySaver
from ..series import Series
from ..verdicts import expect


async def prune_paused(harness: Harness) -> None:
    """Pruning a plain thread leaves one checkpoint, with its ID and its open question."""
    config = harness.thread()
    saver = harness.saver()
    nodes = {"greet": says("hello"), "ask": asks("go?")}
    graph = line(saver, Plain, nodes)
    await graph.ainvoke({"log": []}, config)
    latest = (await graph.aget_state(config)).config
    await saver.aprune([thread_id(config)])
    expect("what is left", await _configs(saver, config), [latest])
    result = await line(harness.saver(), Plain, nodes).ainvoke(Command(resume="yes"), config)
    expect("the log", result["log"], ["hello", "yes"])


async def prune_delta(harness: Harness) -> None:
    """Pruning a DeltaChannel thread keeps its whole state."""
    saver = harness.saver()
    graph = chat(saver, snapshot_frequency=5)
    config = harness.thread()
    for turn in range(4):
        await graph.ainvoke({"log": [turn]}, config)
    await graph.aupdate_state(config, None)  # LangGraph 1.2.11 drops the delta counters here.
    await saver.aprune([thread_id(config)])
    expect("the checkpoints that are left", len(await _configs(saver, config)), 1)
    expect("the log", await log_of(chat(harness.saver(), snapshot_frequency=5), config), transcript(4))


async def copy_thread(harness: Harness) -> None:
    """A copy has the same IDs and state, and goes its own way."""
    source = harness.thread()
    target = harness.thread()
    saver = harness.saver()
    graph = chat(saver)
    await graph.ainvoke({"log": [0]}, source)
    await saver.acopy_thread(thread_id(source), thread_id(target))
    expect("the copy", await _contents(saver, target), await _contents(saver, source))
    await graph.ainvoke({"log": [1]}, target)
    expect("the source's log", await log_of(graph, source), transcript(1))
    expect("the copy's log", await log_of(graph, target), transcript(2))


async def across_threads(harness: Harness) -> None:
    """`list(None)` and `delete_for_runs` reach every thread, those with hashed names too."""
    saver = harness.saver()
    short = Series(saver, harness.thread())
    long = Series(saver, harness.thread("x" * 200))
    for step, series, run_id in [(0, short, "a"), (1, long, "a"), (2, long, "b"), (3, short, "b")]:
        await series.put(step, run_id=run_id)
        await series.write(step, "task", [("log", step)])
    await saver.adelete_for_runs(["b"])
    expect("what is left", await _configs(saver, None), [long.config(1), short.config(0)])
    expect("items left", len(await harness.listed(short.thread)), 2)


async def interrupted_upkeep(harness: Harness) -> None:
    """A delete, prune or copy that is cut short never reads as partial, and can be run again."""
    harness.emulator("faults")  # Without them, skip before anything is stored.
    source = Series(harness.saver(item_ttl_seconds=LONG_TTL_SECONDS), harness.thread())
    for step, series in enumerate([source, source, source.within("child:1")]):
        await series.put(step)
        await series.write(step, "task", [("a", step), ("b", step)])
    whole = await _contents(source.saver, source.thread)
    source_id = thread_id(source.thread)
    saver = harness.saver(item_ttl_seconds=LONG_TTL_SECONDS)
    cases: dict[str, tuple[Callable[[str], Awaitable[None]], list[object]]] = {
        "copy": (lambda target: saver.acopy_thread(source_id, target), whole),
        "delete": (saver.adelete_thread, []),
        "prune": (lambda target: saver.aprune([target]), whole[:2]),
    }
    for name, (operation, finished) in cases.items():
        for nth in count(1):
            target = harness.thread()
            if name != "copy":
                await saver.acopy_thread(source_id, thread_id(target))
            with harness.outage(nth) as outage, suppress(Exception):
                await operation(thread_id(target))
            with suppress(DamagedThreadError):
                found = await _contents(saver, target)
                expect(f"a {name} cut at write {nth} is all or nothing", found in ([], whole, finished), True)
            await operation(thread_id(target))
            expect(f"a {name} run again", await _contents(saver, target), finished)
            expect(f"items after a {name}", len(await harness.listed(target)), 3 * len(finished))
            if not outage.fired:
                break


async def _configs(saver: AnySaver, config: RunnableConfig | None) -> list[RunnableConfig]:
    return [saved.config async for saved in saver.alist(config)]


async def _contents(saver: AnySaver, config: RunnableConfig) -> list[object]:
    return [(saved.checkpoint, saved.metadata, saved.pending_writes) async for saved in saver.alist(config)]

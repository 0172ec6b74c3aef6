"""In these scenarios the store fails."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Durability

from ...crashes.recovery import input_to_go_on
from .. import graphs
from ..graphs import CompiledGraph, Plain, line, log_of, says
from ..harness import LONG_TTL_SECONDS, Harness
from ..savers import AnySaver
from ..series import Series
from ..verdicts import expect, expect_error

TRANSIENT_FAULTS: list[dict[str, Any]] = [
    {"effect": "status", "status": 408},
    {"effect": "status", "status": 429, "retry_after_seconds": 2},
    {"effect": "status", "status": 503, "after_commit": True},
    {"effect": "reset"},
    {"effect": "cut_body"},
    {"effect": "lose_reply"},
]


def _two_steps(saver: AnySaver, state: type = Plain) -> CompiledGraph:
    return line(saver, state, {name: says(name) for name in "ab"})


async def outage_at_every_write(harness: Harness) -> None:
    """Wherever an outage begins, a new process finishes with the right state."""
    durabilities: list[Durability] = ["sync", "async"]
    for durability in durabilities:
        async for config, when in cut_short(harness, _two_steps, durability):
            saver = harness.saver(item_ttl_seconds=LONG_TTL_SECONDS)
            graph = _two_steps(saver)
            latest = await saver.aget_tuple(config)
            await graph.ainvoke(input_to_go_on({"log": ["in"]}, None, latest), config)
            expect(f"the log after {when}", await log_of(graph, config), ["in", "a", "b"])


async def no_partial_task(harness: Harness) -> None:
    """Half-stored writes are hidden, and a rerun replaces them in place."""
    emulator = harness.emulator("faults")
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    with emulator.fault("status", status=503, operation="write", key="*/1"):
        await expect_error("the first attempt", series.write(0, "task", [("a", 1), ("b", 2), ("c", 3)]))
    series = series.through(harness.saver())
    expect("writes after the failure", await series.written(0), [])
    await series.write(0, "task", [("a", 7), ("b", 8)])
    expect("writes after the rerun", await series.written(0), [7, 8])
    expect("write items", len(await harness.listed(series.thread, "write")), 2)


async def retries(harness: Harness) -> None:
    """Timeouts, throttling, resets and lost replies are retried, with nothing doubled."""
    emulator = harness.emulator("faults")
    for fault in TRANSIENT_FAULTS:
        config = harness.thread()
        operations = ("create_store", "create_item", "put_item", "get_item", "list_keys")
        rules = [emulator.fault(**fault, operation=operation, first=2) for operation in operations]
        await _two_steps(harness.saver(), graphs.delta_state()).ainvoke({"log": []}, config)
        reopened = _two_steps(harness.saver(), graphs.delta_state())
        expect(f"the log under {fault}", await log_of(reopened, config), ["a", "b"])
        expect(f"{fault} hit every operation", all(rule.fired for rule in rules), True)


async def failed_read(harness: Harness) -> None:
    """A read that keeps failing raises, and never makes the thread look new."""
    emulator = harness.emulator("faults")
    series = Series(harness.saver(), harness.thread())
    await series.put_each(range(2))
    await series.write(1, "task", [("a", 1)])
    for operation, tags in [
        ("list_keys", {"kind": "checkpoint"}),
        ("list_keys", {"ckpt": series.id(1)}),
        ("get_item", {"kind": "checkpoint"}),
        ("get_item", {"kind": "write"}),
    ]:
        with emulator.fault("status", status=500, operation=operation, tags=tags):
            await expect_error(f"latest while {operation} fails", series.through(harness.saver()).latest())
            await expect_error(f"history while {operation} fails", series.through(harness.saver()).history())


async def deleted_store(harness: Harness) -> None:
    """A read creates no store, and a write restores one that was deleted."""
    series = Series(harness.saver(), harness.thread())
    expect("an unknown thread", (await series.latest(), await series.history()), (None, []))
    expect("the read made a store", await harness.has_store(series.thread), False)
    await series.put(0)
    await harness.delete_store(series.thread)
    await series.put(1)
    expect("history", await series.history(), [1])


async def cut_short(
    harness: Harness, build: Callable[[AnySaver], CompiledGraph], durability: Durability
) -> AsyncIterator[tuple[RunnableConfig, str]]:
    """For each write of a run, yield two threads: an outage began just before it, and just after it."""
    for nth in count(1):
        for after_commit in (False, True):
            config = harness.thread()
            with harness.outage(nth, after_commit=after_commit) as outage, suppress(Exception):
                graph = build(harness.saver(item_ttl_seconds=LONG_TTL_SECONDS))
                await graph.ainvoke({"log": ["in"]}, config, durability=durability)
            if not outage.fired:
                expect("the run wrote something", nth > 1, True)
                return
            moment = "after" if after_commit else "at"
            yield config, f"an outage {moment} write {nth}, {durability} durability"

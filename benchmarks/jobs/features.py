"""Time each feature of the saver, sync and async, on a short and a long thread.

Every call is made by a new saver, as in a new process. langchain-azure-ai's saver has only async methods,
and lacks some of the features.
"""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from langgraph.checkpoint.memory import InMemorySaver

from foundry_saver import atransfer, transfer
from foundry_saver.testing.checks.graphs import line, says

from .. import chat, served
from ..harness import heading, new_thread, row
from ..served import Sample, Served

SERVED = SLOW = True
TURNS = (1, 20)  # A turn stores five checkpoints.


def agent(saver: Any, kind: str) -> Any:
    return line(saver, chat.STATES[kind], dict.fromkeys(chat.SPEAKERS[1:], says(chat.message(0))))


async def talk(saver: Any, kind: str, turns: int) -> Any:
    """Store a new thread, and return its config."""
    config = new_thread()
    for number in range(turns):
        await agent(saver, kind).ainvoke({"log": [chat.message(number)]}, config, durability="sync")
    return config


@dataclass
class Calls:
    """The features, on one thread, through one interface."""

    kind: str
    config: Any
    is_async: bool
    elsewhere: InMemorySaver
    saver: Any = None

    @property
    def thread_id(self) -> str:
        return self.config["configurable"]["thread_id"]

    async def on_graph(self, method: str, *args: Any, **options: Any) -> None:
        await self._call(agent(self.saver, self.kind), method, *args, **options)

    async def on_saver(self, method: str, *args: Any) -> None:
        await self._call(self.saver, method, *args)

    async def transfer(self, source: Any, target: Any) -> None:
        if self.is_async:
            await atransfer(source, target, [self.thread_id])
        else:
            await asyncio.to_thread(transfer, source, target, [self.thread_id])

    async def _call(self, owner: Any, method: str, *args: Any, **options: Any) -> None:
        def blocking() -> None:
            result = getattr(owner, method)(*args, **options)
            if inspect.isgenerator(result):
                list(result)

        if not self.is_async:
            await asyncio.to_thread(blocking)
            return
        result = getattr(owner, f"a{method}")(*args, **options)
        if inspect.isasyncgen(result):
            async for _ in result:
                pass
        else:
            await result


# Each works on what the one before has left.
FEATURES: dict[str, Callable[[Calls], Any]] = {
    "`get_state`": lambda on: on.on_graph("get_state", on.config),
    "`get_state_history(limit=10)`": lambda on: on.on_graph("get_state_history", on.config, limit=10),
    "`transfer` out": lambda on: on.transfer(on.saver, on.elsewhere),
    "`delete_thread`": lambda on: on.on_saver("delete_thread", on.thread_id),
    "`transfer` in": lambda on: on.transfer(on.elsewhere, on.saver),
    "A turn after that": lambda on: on.on_graph("invoke", {"log": ["more"]}, on.config, durability="sync"),
    "`update_state`": lambda on: on.on_graph("update_state", on.config, {"log": ["edit"]}),
    "`copy_thread`": lambda on: on.on_saver("copy_thread", on.thread_id, f"{on.thread_id}-copy"),
    "`renew`": lambda on: on.on_saver("renew", [on.thread_id]),
    "`prune`": lambda on: on.on_saver("prune", [on.thread_id]),
}
ONLY_OURS = ("`copy_thread`", "`renew`", "`prune`")


async def measure(bench: Served, make: Any, kind: str, turns: int, *, is_async: bool) -> dict[str, Sample]:
    async with make() as saver:
        calls = Calls(kind, await talk(saver, kind, turns), is_async, InMemorySaver())
    samples = {}
    for name, feature in FEATURES.items():
        if make == bench.ours or name not in ONLY_OURS:
            async with make() as calls.saver:
                samples[name] = await bench.measure(feature(calls))
    return samples


async def main(
    kind: Annotated[str, typer.Option("--chat", help="plain or delta.")] = "delta", repeats: int = 3
) -> None:
    heading("Feature", "Checkpoints", served.SAVERS[0], "Async", "Sync", "Speed-up")
    async with served.connect() as bench:
        interfaces = [(bench.published, True), (bench.ours, True), (bench.ours, False)]
        for turns in TURNS:
            rounds = [
                [await measure(bench, make, kind, turns, is_async=is_async) for make, is_async in interfaces]
                for _ in range(repeats)
            ]
            for name in FEATURES:
                theirs, ours, in_sync = (
                    served.middle([samples[name] for samples in column]) if name in column[0] else None
                    for column in zip(*rounds, strict=True)
                )
                speed_up = f"{theirs.seconds / ours.seconds:.1f}x" if theirs and ours else ""
                row(name, 5 * turns, theirs or "", ours, in_sync, speed_up)

"""Time each call of `FoundryStore`, sync and async, with a round trip's delay on every request.

A new process is a new store object, which has connected but remembers no memory and no cursor.
"""

import asyncio
import random
from collections.abc import Callable
from typing import Any

from langgraph.store.base import GetOp, ListNamespacesOp, Op, PutOp, SearchOp

from foundry_saver import FoundryStore

from .. import served
from ..harness import heading, row
from .memories import INDEX, QUERY

SERVED = SLOW = True
NOTES, OTHERS = ("notes",), ("others",)
LARGE = {"file": random.Random(0).randbytes(2_000_000).hex()}

# Each has the operations of one batch, and whether a new process makes it.
CALLS: dict[str, tuple[list[Op], bool]] = {
    "First search by meaning in a new process": ([SearchOp(NOTES, query=QUERY)], True),
    "First search in a new process": ([SearchOp(NOTES)], True),
    "`get`": ([GetOp(NOTES, "0")], False),
    "`put`": ([PutOp(NOTES, "new", {"text": "Likes tea"})], False),
    "`search` after it": ([SearchOp(NOTES)], False),
    "`search` by meaning": ([SearchOp(NOTES, query=QUERY)], False),
    "`list_namespaces`": ([ListNamespacesOp()], False),
    "`delete`": ([PutOp(NOTES, "new", None)], False),
    "100 puts": ([PutOp(OTHERS, str(number), {}, False) for number in range(100)], False),
    "100 gets": ([GetOp(OTHERS, str(number)) for number in range(100)], False),
    "100 deletes": ([PutOp(OTHERS, str(number), None) for number in range(100)], False),
    "`put` of 4 MB": ([PutOp(OTHERS, "large", LARGE, False)], False),
    "`get` of 4 MB": ([GetOp(OTHERS, "large")], False),
}


def new_store() -> FoundryStore:
    return FoundryStore(index=INDEX, require_user=False)


async def measure(server: served.Served, batch: Callable[[FoundryStore, list[Op]], Any]) -> list[str]:
    cells = []
    async with new_store() as warm:
        await warm.abatch([SearchOp(NOTES, query=QUERY), ListNamespacesOp()])
        for ops, is_new_process in CALLS.values():
            async with new_store() as new:
                await new.aget(NOTES, "absent")
                cells.append(str(await server.measure(batch(new if is_new_process else warm, ops))))
    return cells


async def main(memories: int = 1000) -> None:
    async with new_store() as store:
        await store.abatch(PutOp(NOTES, str(n), {"text": f"Memory number {n}"}) for n in range(memories))
    async with served.connect() as server:
        in_sync = await measure(server, lambda store, ops: asyncio.to_thread(store.batch, ops))
        in_async = await measure(server, FoundryStore.abatch)
    heading(f"Among {memories:,} memories", "Sync", "Async")
    for cells in zip(CALLS, in_sync, in_async, strict=True):
        row(*cells)

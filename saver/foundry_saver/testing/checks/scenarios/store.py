"""These scenarios keep long-term memories in `FoundryStore`."""

import asyncio
import random

from langgraph.store.base import PutOp

from ....client.caller import acting_as
from ..harness import SHORT_TTL_SECONDS, Harness
from ..verdicts import expect

NOTES = ("notes",)


async def memory_search(harness: Harness) -> None:
    """A search pages through the memories under its prefix in order, each once."""
    keys = [f"{number:03}" for number in range(110)]  # These fill more than one page of a listing.
    ttl_minutes = SHORT_TTL_SECONDS / 60
    writes = [PutOp((*NOTES, "a"), key, {"n": int(key)}, ttl=ttl_minutes) for key in reversed(keys)]
    under_a_longer_label = PutOp(("notes2",), "other", {"n": 3}, ttl=ttl_minutes)
    store = harness.store()
    await store.abatch([*writes, under_a_longer_label])
    pages = [await harness.store().asearch(NOTES, limit=50, offset=start) for start in (0, 50, 100)]
    expect("the keys", [item.key for page in pages for item in page], keys)
    found = await store.asearch(NOTES, filter={"n": {"$gte": 3, "$lt": 5}})
    expect("a filter's matches", [item.key for item in found], ["003", "004"])
    await store.adelete(("notes2",), "other")
    expect("the namespaces", await store.alist_namespaces(), [(*NOTES, "a")])


async def memory_names(harness: Harness) -> None:
    """Labels and keys of any length, case or script stay apart."""
    texts = ["a", "A", "a/b", " a ", "研究🙂", "x" * 1000]
    as_keys: list[tuple[tuple[str, ...], str]] = [(NOTES, text) for text in texts]
    as_labels = [((*NOTES, text), "k") for text in texts]
    names = sorted([*as_keys, *as_labels])
    store = harness.store()
    await asyncio.gather(*(store.aput(*name, {"n": number}) for number, name in enumerate(names)))
    found = await store.asearch(NOTES, limit=99)
    expect("the names", [(item.namespace, item.key) for item in found], names)
    expect("the values", [item.value["n"] for item in found], list(range(len(names))))
    for namespace, key in as_labels:
        expect("the keys under a label", [item.key for item in await store.asearch(namespace)], [key])


async def large_memory(harness: Harness) -> None:
    """A memory of over 1 MB is stored, replaced by one of two rival writers, and deleted."""
    first, *rivals = ({"text": random.Random(seed).randbytes(800_000).hex()} for seed in range(3))
    store = harness.store()
    await store.aput(NOTES, "k", first)
    expect("the value", [item.value for item in await harness.store().asearch(NOTES)], [first])
    await asyncio.gather(*(harness.store().aput(NOTES, "k", value) for value in rivals))
    stored = await store.aget(NOTES, "k")
    expect("the value is one rival's", stored is not None and stored.value in rivals, True)
    await store.adelete(NOTES, "k")
    expect("after the delete", await store.aget(NOTES, "k"), None)


async def memories_apart(harness: Harness) -> None:
    """Two users of one namespace and key see and delete only their own memory."""
    emulator = harness.emulator("users")
    store = harness.store()
    for user in ("ada", "bob"):
        emulator.map_user(user, user)
        with acting_as(call_id=user):
            expect(f"what {user} finds at first", await store.asearch(()), [])
            await store.aput(NOTES, "k", {"user": user})
    with acting_as(call_id="bob"):
        await store.adelete(NOTES, "k")
    with acting_as(call_id="ada"):
        expect("ada's memories", [item.value for item in await store.asearch(())], [{"user": "ada"}])

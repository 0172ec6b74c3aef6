"""Latest and history go by checkpoint ID, whatever the store lists."""

import asyncio
import random

from ....client.concurrency import gather
from ....format import cursors
from ..harness import Harness
from ..series import Series, step_of
from ..verdicts import Inconclusive, expect

TRIES = 12
NEVER_MISORDERED = f"the store did not list a wrong checkpoint first in {TRIES} tries"


async def ties(harness: Harness) -> None:
    """Of twelve checkpoints that share seconds, the last is latest."""
    for attempt in range(TRIES):
        series = Series(harness.saver(), harness.thread())
        await series.put_each(range(10))
        # A store that breaks ties by arrival shows them only when two writes cross.
        await series.put_each([10, 11] if attempt < 3 else [11, 10])
        if 0 in await _misplaced_by_seconds(harness, series):
            await _compare(harness, series, range(12))
            exact = await series.get(11)
            expect("the exact lookup of step 11", exact.checkpoint["channel_values"], {"step": 11})
            return
    raise Inconclusive(NEVER_MISORDERED)


async def backfill(harness: Harness) -> None:
    """Old checkpoints that are stored later do not become latest."""
    for attempt in range(TRIES):
        # Each try differs from the last, since a store may give like threads a like order.
        steps = range(6 + attempt)
        old, recent = steps[:-3], steps[-3:]
        series = Series(harness.saver(), harness.thread())
        await series.put_each(random.Random(attempt).sample(recent, len(recent)))
        await harness.next_second()
        await series.put_each(old)
        if any(seconds > 0 for seconds in await _misplaced_by_seconds(harness, series)):
            await _compare(harness, series, steps)
            return
    raise Inconclusive(NEVER_MISORDERED)


async def delayed_write(harness: Harness) -> None:
    """A write that lands after its successors takes its place by ID."""
    emulator = harness.emulator("faults")
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    with emulator.fault("hold", tags={"step": "1"}) as hold:
        delayed = asyncio.ensure_future(series.put(1))
        await asyncio.to_thread(hold.wait)
        await series.put_each([2, 3])
        await harness.next_second()
    await delayed
    expect("latest", await series.latest(), 3)
    expect("history", await series.history(), [3, 2, 1, 0])


async def replay(harness: Harness) -> None:
    """Storing a checkpoint again replaces it and moves nothing."""
    series = Series(harness.saver(), harness.thread())
    await series.put_each(range(3))
    await harness.next_second()
    await series.put(0, {"again": True})
    expect("history", await series.history(), [2, 1, 0])
    expect("latest", await series.latest(), 2)
    expect("the replayed values", (await series.get(0)).checkpoint["channel_values"], {"again": True})


async def limits_across_pages(harness: Harness) -> None:
    """All key pages are read before `limit` and `before` apply."""
    series = await _two_pages(harness)
    expect("latest", await series.latest(), 109)
    expect("history, limit 3", await series.history(limit=3), [109, 108, 107])
    expect("history before 5, limit 3", await series.history(before=5, limit=3), [4, 3, 2])


async def limit_zero(harness: Harness) -> None:
    """`limit=0` gives nothing."""
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    expect("history, limit 0", await series.history(limit=0), [])


async def before_boundaries(harness: Harness) -> None:
    """`before` is an exclusive ID bound, which need not exist or match."""
    series = Series(harness.saver(), harness.thread())
    for step in (4, 0, 5, 2, 1, 3):
        await series.put(step, even=step % 2 == 0)
    expect("before an existing step", await series.history(before=3), [2, 1, 0])
    expect(
        "before a step that is filtered out", await series.history(before=3, filter={"even": True}), [2, 0]
    )
    await harness.delete_item(series.thread, f"/{series.id(3)}")
    expect("before a deleted step", await series.history(before=3), [2, 1, 0])
    expect("before a step to come", await series.history(before=9), [5, 4, 2, 1, 0])


async def namespaces(harness: Harness) -> None:
    """Each namespace has its own latest, and is chosen before `limit`."""
    root = Series(harness.saver(), harness.thread())
    child = root.within("child:1")
    await child.put_each([5, 1])
    await root.put_each([2, 0])
    expect("latest of the root and the child", (await root.latest(), await child.latest()), (2, 5))
    expect("the root's history, limit 1", await root.history(limit=1), [2])
    everything = [saved.metadata["step"] async for saved in root.saver.alist(root.thread)]
    expect("history with no namespace named", everything, [5, 2, 1, 0])


async def metadata_filter(harness: Harness) -> None:
    """Metadata is filtered before `limit`, and 1 is not "1"."""
    series = Series(harness.saver(), harness.thread())
    for step, mark in enumerate([1, "1", 1, "1", 1, None]):
        await series.put(step, mark=mark)
    expect("mark 1, limit 2", await series.history(filter={"mark": 1}, limit=2), [4, 2])
    expect('mark "1"', await series.history(filter={"mark": "1"}), [3, 1])
    expect("step 1", await series.history(filter={"step": 1}), [1])
    expect('step "1"', await series.history(filter={"step": "1"}), [])


async def few_fetches(harness: Harness) -> None:
    """Only candidates are fetched, and an exact lookup scans no checkpoints."""
    journal = harness.emulator("journal").journal
    series = Series(harness.saver(), harness.thread())
    await series.put_each(range(8))
    series = series.through(harness.saver())
    journal.clear()
    await series.get(3)
    exact_history = [saved async for saved in series.saver.alist(series.config(3))]
    expect("checkpoints in the history of one ID", len(exact_history), 1)
    expect("scans", sum(entry.tags.get("kind") == "checkpoint" for entry in journal), 0)
    journal.clear()
    await series.history(limit=2)
    fetched = {entry.key for entry in journal if entry.operation == "get_item"} - {cursors.key("")}
    expect("fetched for limit 2", fetched, {f"/{series.id(step)}" for step in (7, 6)})


async def vanished_item(harness: Harness) -> None:
    """An item that vanishes after it was listed is skipped."""
    emulator = harness.emulator("faults")
    series = Series(harness.saver(), harness.thread())
    await series.put_each(range(5))
    emulator.fault("vanish", tags={"step": "4"})
    expect("latest", await series.latest(), 3)
    emulator.fault("vanish", tags={"step": "2"})
    expect("history, limit 3", await series.history(limit=3), [3, 1, 0])


async def vanished_cursor(harness: Harness) -> None:
    """A listing whose cursor vanishes is still read to its end."""
    emulator = harness.emulator("faults")
    series = await _two_pages(harness)
    with emulator.fault("vanish", operation="list_keys", tags={"kind": "checkpoint"}, first=2):
        history = await series.history()
    left = [step_of(entry.checkpoint_id) for entry in await harness.listed(series.thread)]
    expect("checkpoints left", len(left), 108)
    expect("history", history, sorted(left, reverse=True))


async def _two_pages(harness: Harness) -> Series:
    """Store 110 checkpoints. The latest is stored first, so that it is listed on the second page."""
    series = Series(harness.saver(), harness.thread())
    await series.put(109)
    await harness.next_second()
    steps = random.Random(0).sample(range(109), 109)
    await gather(series.put_each(steps[start::8]) for start in range(8))
    return series


async def _misplaced_by_seconds(harness: Harness, series: Series) -> list[int]:
    """For each checkpoint that is listed ahead of the latest, return how many seconds later it was stored."""
    listed = await harness.listed(series.thread, "checkpoint")
    latest = max(listed, key=lambda entry: entry.checkpoint_id, default=None)
    if latest is None:
        return []
    ahead = listed[: listed.index(latest)]
    return [entry.created_at - latest.created_at for entry in ahead]


async def _compare(harness: Harness, series: Series, steps: range) -> None:
    listed = [step_of(entry.checkpoint_id) for entry in await harness.listed(series.thread, "checkpoint")]
    series = series.through(harness.saver())
    history = await series.history()
    harness.notes.append(f"the store lists: {_aligned(listed)}")
    harness.notes.append(f"the saver gives: {_aligned(history)}")
    expect("latest", await series.latest(), steps[-1])
    expect("history", history, list(reversed(steps)))


def _aligned(steps: list[int]) -> str:
    return " ".join(f"{step:2}" for step in steps)

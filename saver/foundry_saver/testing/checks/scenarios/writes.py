"""These scenarios check the order of pending writes, and what a repeated call does."""

from ....format.items import Item
from ....format.records import WriteRecord
from ....format.tasks import NULL_TASK_ID
from ....threads import Thread
from .. import graphs
from ..harness import Harness
from ..series import Series
from ..verdicts import expect

INTERRUPT = "__interrupt__"


async def pending_write_order(harness: Harness) -> None:
    """Writes come back by task path, then task id, then index."""
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    await series.write(0, "task-1", [("log", 13)], path="~b")
    await series.write(0, "task-3", [("log", index) for index in range(1, 13)], path="~a")
    await series.write(0, "task-2", [("log", 0)], path="~a")
    expect("order", await series.through(harness.saver()).written(0), list(range(14)))


async def legacy_writes(harness: Harness) -> None:
    """A write stored with no task path counts, and sorts first."""
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    await series.write(0, "task-a", [("log", "new")], path="~a")

    async def store_as_published(thread: Thread) -> None:
        record = WriteRecord(
            checkpoint_ns="",
            checkpoint_id=series.id(0),
            task_id="task-z",
            index=0,
            channel="log",
            value=thread.serializer.dump("old"),
        )
        value = {name: field for name, field in record.to_json().items() if name != "task_path"}
        await thread.put(Item(record.key, value, {"kind": "write", "ns": "", "ckpt": series.id(0)}))

    await harness.directly(series.thread, store_as_published)
    await series.write(0, "task-z", [("log", "rerun"), ("log", "surplus")])
    expect("writes", await series.written(0), ["old", "new"])


async def parallel_delta(harness: Harness) -> None:
    """A DeltaChannel written by parallel nodes reopens in the same order."""
    config = harness.thread()
    nodes = {name: graphs.says(name) for name in "abcdefgh"}
    ran = await graphs.fan(harness.saver(), graphs.delta_state(), nodes).ainvoke({"log": []}, config)
    reopened = graphs.fan(harness.saver(), graphs.delta_state(), nodes)
    expect("the run", ran["log"], list(nodes))
    expect("the reopened log", await graphs.log_of(reopened, config), list(nodes))


async def repeated_writes(harness: Harness) -> None:
    """A task's first result stays, special writes are replaced, and both may precede their checkpoint."""
    series = Series(harness.saver(), harness.thread())
    await series.write(0, "task", [(INTERRUPT, "first question")])
    await series.write(0, "task", [(INTERRUPT, "second question")])
    await series.write(0, "task", [("a", 1), ("b", 2)])
    expect("latest while there are only writes", await series.latest(), None)
    await series.put(0)
    await series.write(0, "task", [("a", 7), ("b", 8), ("c", 9)])
    expect("writes", await series.written(0), ["second question", 1, 2])
    expect("write items", len(await harness.listed(series.thread, "write")), 3)


async def growing_null_task(harness: Harness) -> None:
    """The null task keeps the first value at each index, and gains new ones."""
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    await series.write(0, NULL_TASK_ID, [("a", 1)])
    await series.write(0, NULL_TASK_ID, [("a", 9), ("b", 2), ("c", 3)])
    await series.write(0, NULL_TASK_ID, [("a", 8)])
    expect("writes", await series.written(0), [1, 2, 3])

"""In these scenarios a real graph stops, and goes on with a new saver."""

import logging
from logging.handlers import BufferingHandler
from typing import Any

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command, interrupt

from ....threads import Thread, scan
from .. import graphs
from ..graphs import Plain, asks, line, log_of, says
from ..harness import Harness
from ..series import Series
from ..verdicts import expect


async def reopening(harness: Harness) -> None:
    """A new saver continues a thread where the last one left it."""
    config = harness.thread()
    nodes = {"reply": says("ok")}
    for turn in range(3):
        await line(harness.saver(), Plain, nodes).ainvoke({"log": [turn]}, config)
    reopened = line(harness.saver(), Plain, nodes)
    expect("the log", await log_of(reopened, config), graphs.transcript(3))


async def approval(harness: Harness) -> None:
    """An approved action runs exactly once."""
    config = harness.thread()
    payments = []

    def pay(state: Plain) -> Plain:
        if interrupt("Pay?"):
            payments.append(1)
        return {"log": ["paid"]}

    inputs: list[Any] = [{"log": []}, Command(resume=True), None]
    for given, expected in zip(inputs, [0, 1, 1], strict=True):
        graph = line(harness.saver(), Plain, {"draft": says("drafted"), "pay": pay})
        await graph.ainvoke(given, config, durability="sync")
        expect("payments", len(payments), expected)
    expect("the log", await log_of(graph, config), ["drafted", "paid"])


async def several_questions(harness: Harness) -> None:
    """One node asks three questions, with a restart before each answer."""
    config = harness.thread()
    nodes = {"form": asks("name?", "town?", "age?")}
    result = await line(harness.saver(), Plain, nodes).ainvoke({"log": []}, config)
    for question, answer in [("name?", "Ada"), ("town?", "Bath"), ("age?", "36")]:
        expect("the question", [pause.value for pause in result["__interrupt__"]], [question])
        result = await line(harness.saver(), Plain, nodes).ainvoke(Command(resume=answer), config)
    expect("the log", result, {"log": ["Ada", "Bath", "36"]})


async def sibling_forks(harness: Harness) -> None:
    """Two forks of one checkpoint keep their own values."""
    graph = line(harness.saver(), Plain, {"reply": says("ok")})
    config = harness.thread()
    await graph.ainvoke({"log": []}, config)
    base = (await graph.aget_state(config)).config
    forks = [await graph.aupdate_state(base, {"log": [name]}) for name in ("left", "right")]
    reopened = line(harness.saver(), Plain, {"reply": says("ok")})
    expect("the forks", [await log_of(reopened, fork) for fork in forks], [["ok", "left"], ["ok", "right"]])


async def half_read_history(harness: Harness) -> None:
    """A history iterator that is left half read blocks no writer."""
    series = Series(harness.saver(), harness.thread())
    await series.put_each(range(7))
    history = series.saver.alist(series.config())
    await anext(history)
    await series.put(7)
    expect("the rest", [saved.metadata["step"] async for saved in history], [5, 4, 3, 2, 1, 0])


async def serialization(harness: Harness) -> None:
    """Every value goes through `serde`, and NUL survives."""
    serde = EncryptedSerializer(_Inverting())
    series = Series(harness.saver(serde=serde), harness.thread())
    await series.put(0, {"text": "a\0b"}, note="private")
    await series.write(0, "task", [("text", "c\0d")])
    found = await series.through(harness.saver(serde=serde)).get()
    expect("the state", found.checkpoint["channel_values"], {"text": "a\0b"})
    expect("the write", found.pending_writes, [("task", "text", "c\0d")])

    async def blob_types(thread: Thread) -> list[str]:
        items = [await thread.get(entry.key) for entry in await scan(thread)]
        fields = [field for item in items if item for field in item.value.values()]
        return [field["type"] for field in fields if isinstance(field, dict)]

    expect("stored blobs", await harness.directly(series.thread, blob_types), ["msgpack+inverted"] * 3)


async def text_versions(harness: Harness) -> None:
    """A thread whose channel versions are text resumes."""
    config = harness.thread()
    nodes = {"ask": asks("go?"), "end": says("done")}
    other = harness.saver()

    def as_text(current: str | None, channel: None) -> str:
        number = int(current.partition(".")[0]) if current else 0
        return f"{number + 1:032}.0.5"

    vars(other)["get_next_version"] = as_text
    await line(other, Plain, nodes).ainvoke({"log": []}, config)
    result = await line(harness.saver(), Plain, nodes).ainvoke(Command(resume="yes"), config)
    expect("the log", result["log"], ["yes", "done"])


async def fast_clock(harness: Harness) -> None:
    """A checkpoint with an ID below its parent's is warned of."""
    series = Series(harness.saver(), harness.thread())
    await series.put(5)
    checkpoint = (await series.get()).checkpoint
    checkpoint["id"] = series.id(2)
    log = BufferingHandler(1000)
    logging.root.addHandler(log)
    try:
        await series.saver.aput(series.config(5), checkpoint, {"step": 6}, {})
    finally:
        logging.root.removeHandler(log)
    expect("warned of the clock", any("clock" in record.getMessage() for record in log.buffer), True)


class _Inverting:
    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        return "inverted", self.decrypt("inverted", plaintext)

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        return bytes(byte ^ 0xFF for byte in ciphertext)

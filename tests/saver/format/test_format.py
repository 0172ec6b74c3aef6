import random
import shutil
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from foundry_emulator import Clock, Emulator
from foundry_saver import ConfigurationError, DamagedThreadError, FoundryCheckpointSaver, StateTooLargeError
from foundry_saver.format import names, packing
from foundry_saver.format.entries import Filter
from foundry_saver.format.items import Item
from foundry_saver.format.records import MAX_RECORD_BYTES
from foundry_saver.format.serializer import Serializer
from foundry_saver.testing.checks.graphs import chat, line, log_of
from foundry_saver.threads import scan
from tests.saver.stored import format_1

texts = st.builds(
    lambda text, times: text * times, st.text(st.characters(codec="utf-8"), max_size=8), st.integers(1, 60)
)


@given(texts, texts, texts)
@example("n" * 300 + "a", "n" * 300 + "b", "id")  # only a digest tells these apart
@example("😀" * 100, "😀" * 200, "😀")  # these fit if each counts once
def test_names_fit_and_differ(first, second, rest):
    for shorten, limit in [
        (names.fit, 256),
        (lambda text: names.checkpoint_key(text, rest), 128),
        (lambda text: names.write_key(text, "id", rest, 0), 128),
        (lambda text: names.store_name(f"p{rest}", text), 128),
    ]:
        assert max(len(shorten(text).encode("utf-16-le")) for text in (first, second)) <= 2 * limit
        assert (shorten(first) == shorten(second)) == (first == second)


def test_text_that_looks_shortened_does_not_collide_with_the_real_thing():
    long = "n" * 300
    assert names.fit(names.fit(long)) != names.fit(long)
    assert names.checkpoint_key(f"~{names.digest(long)}", "id") != names.checkpoint_key(long, "id")


async def test_64_mb_of_noise_is_stored(series):
    noise = random.Random(0).randbytes(64 << 20)
    await series.put(0, {"noise": noise})
    assert (await series.get()).checkpoint["channel_values"]["noise"] == noise


async def test_more_than_the_limit_is_refused_before_any_request(series, emulator):
    with pytest.raises(StateTooLargeError, match="128 MiB"):
        await series.write(0, "task", [("small", 1), ("large", bytes(MAX_RECORD_BYTES + 1))])
    assert len(emulator.journal) == 0


@pytest.mark.parametrize("size", range(785_900, 786_500, 100))
async def test_values_around_the_limit_are_never_refused(series, emulator, size):
    await series.put(0, {"text": "x" * size})
    assert (await series.get()).checkpoint["channel_values"] == {"text": "x" * size}
    assert 400 not in {entry.status for entry in emulator.journal}


async def rewrite(harness, series, kind, value={}, tags={}):  # noqa: B006
    async def change(thread):
        found = await thread.get(min(entry.key for entry in await scan(thread, Filter(kind))))
        await thread.put(Item(found.entry.key, found.value | value, found.entry.tags | tags))

    await harness.directly(series.thread, change)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("part", {"data": "AAAA"}),
        ("part", {"data": None}),
        ("checkpoint", {"packed": 7}),
        ("write", {"value": {"type": "msgpack", "data": "*"}}),
        ("write", {"value": "text"}),
        ("write", {"index": "0"}),
        ("write", {"channel": None}),
    ],
)
async def test_a_damaged_item_raises(harness, series, kind, value):
    await series.put(0, {"noise": random.Random(0).randbytes(900_000)})
    await series.write(0, "task", [("a", 1)])
    await rewrite(harness, series, kind, value)
    with pytest.raises(DamagedThreadError):
        await series.through(harness.saver()).latest()


@pytest.mark.parametrize("stored", [7, {}, {"channel_values": {}, "channel_versions": None}])
def test_a_value_that_is_no_checkpoint_is_damage(stored):
    serializer = Serializer(JsonPlusSerializer())
    with pytest.raises(DamagedThreadError, match="does not hold a LangGraph checkpoint"):
        serializer.load_checkpoint(serializer.dump(stored))


def test_a_packed_value_is_checked_against_its_digest():
    header = packing.pack(b"right").header | {"data": packing.pack(b"wrong").header["data"]}
    with pytest.raises(DamagedThreadError, match="does not match its checksum"):
        packing.unpack("write", header, [])


def test_unpacking_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1 << 20)
    assert packing.unpack("write", packing.pack(bytes(1_000_000)).header, []) == bytes(1_000_000)
    with pytest.raises(DamagedThreadError, match="more than 1 MiB"):
        packing.unpack("write", packing.pack(bytes(1_100_000)).header, [])


async def test_parents_that_form_a_loop_are_damage(harness):
    config, saver = harness.thread(), harness.saver()
    await chat(saver).ainvoke({"log": [0]}, config)
    latest, middle, _ = [each async for each in saver.alist(config)]
    await saver.aput(latest.config, middle.checkpoint, middle.metadata, {})
    await saver.aput(middle.config, latest.checkpoint, latest.metadata, {})  # Now it carries no history.
    with pytest.raises(DamagedThreadError, match="cannot be rebuilt"):
        await log_of(chat(harness.saver()), config)


async def test_a_newer_format_is_refused(harness, series):
    await series.put(0)
    await rewrite(harness, series, "checkpoint", tags={"fmt": "2"})
    with pytest.raises(ConfigurationError, match="Upgrade"):
        await series.latest()


async def test_a_delta_channel_among_more_channels_than_a_tag_can_name(harness, series):
    await series.put(0, {f"channel-{number}": number for number in range(100)} | {"log": "seed"})
    await series.write(0, "task", [("log", 1)])
    await series.put(1)
    histories = await harness.saver().aget_delta_channel_history(config=series.config(1), channels=["log"])
    assert histories == {"log": {"seed": "seed", "writes": [("task", "log", 1)]}}


def test_a_transcript_channel_is_refused_clearly(foundry_saver):
    channels = pytest.importorskip("langgraph.channels.transcript", reason="new in LangGraph 1.3")

    class State(TypedDict):
        log: Annotated[list, channels.TranscriptChannel]

    graph = line(foundry_saver, State, {"reply": lambda state: {"log": [AIMessage("hello")]}})
    with pytest.raises(TypeError, match="does not store transcripts"):
        graph.invoke({"log": [HumanMessage("hi")]}, {"configurable": {"thread_id": "t"}})


def test_a_database_of_format_1_opens_whole(tmp_path):
    database = shutil.copy(Path(format_1.__file__).with_suffix(".db"), tmp_path)
    with Emulator(database, clock=Clock.manual()) as emulator:
        saver = FoundryCheckpointSaver(transport=emulator.transport())
        assert len(list(saver.list(None))) == format_1.CHECKPOINTS
        result = format_1.graph(saver).invoke(Command(resume="yes"), format_1.THREAD)
    assert result["log"] == [format_1.SPLIT, format_1.COMPRESSED, "hello", "yes"]


def test_names_may_be_of_a_subclass_of_str(foundry_saver):
    class Name(str):
        __slots__ = ()

    config = {"configurable": {"thread_id": Name("é"), "checkpoint_ns": Name("研")}}
    stored = foundry_saver.put(config, empty_checkpoint() | {"id": Name("1")}, {}, {})
    foundry_saver.put_writes(stored, [(Name("log"), "🙂")], Name("task"))
    assert foundry_saver.get_tuple(config).pending_writes == [("task", "log", "🙂")]

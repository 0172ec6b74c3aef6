"""Upgrading from langchain-azure-ai's saver, and rolling back to it."""

import logging
import os
import random
import sys
import time

import pytest
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published
from langgraph.types import Command

from foundry_emulator import Clock, Profile
from foundry_saver import FoundryCheckpointSaver, StoreUnavailableError
from foundry_saver.client.embedded import mention_sdk_files
from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, line, log_of, says, transcript
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS, thread_id
from foundry_saver.testing.checks.series import Series
from tests.commands import EMULATOR, run
from tests.releases import with_published

lenient = pytest.mark.foundry(profile=Profile().relaxed())
THREAD = {"configurable": {"thread_id": "t"}}


def nested(saver, name="researcher"):
    return line(saver, Plain, {name: line(None, Plain, {name: asks("1?", "2?")})})


@pytest.mark.parametrize("suffix", ["", "x" * 200], ids=["named", "hashed"])
@pytest.mark.parametrize("state", [Plain, delta_state(3)], ids=["plain", "delta"])
@pytest.mark.parametrize("first", [0, 1])
async def test_the_savers_take_turns_on_a_paused_thread(harness, published, first, state, suffix):
    config, savers = harness.thread(suffix), [published, harness.saver()]
    nodes = {"greet": says("hi"), "one": asks("a?", "b?"), "two": asks("c?"), "end": says("bye")}
    for turn, given in enumerate([{"log": []}, *(Command(resume=answer) for answer in "abc")], first):
        result = await line(savers[turn % 2], state, nodes).ainvoke(given, config, durability="sync")
    assert result == {"log": ["hi", "a", "b", "c", "bye"]}
    theirs, ours = [
        [(*each[:4], sorted(map(repr, each[4]))) async for each in saver.alist(config)] for saver in savers
    ]
    assert ours == theirs


async def test_what_fits_is_stored_as_the_published_saver_stores_it(harness, published, monkeypatch):
    async def stored(saver):
        series = Series(saver, config, "child:1")
        await series.put(1, {"text": "x" * 700_000})
        await series.write(1, "task", [("a", 1), ("__interrupt__", 2), ("b", 3)], path="~p")
        items = [
            await harness.directly(config, lambda t, e=entry: t.get(e.key))
            for entry in await harness.listed(config)
        ]
        await harness.delete_store(config)
        return {item.entry.key: (item.value, item.entry.tags) for item in items}

    config = harness.thread()
    monkeypatch.setattr("foundry_saver.testing.checks.series.empty_checkpoint", dict)  # no timestamp
    theirs, ours = await stored(published), await stored(harness.saver())
    assert ours.keys() == theirs.keys()
    for key, (value, tags) in theirs.items():
        assert ours[key][0] == value
        assert ours[key][1].items() >= tags.items()


@pytest.mark.parametrize(
    "value", [random.Random(0).randbytes(900_000), "x" * 900_000], ids=["split", "compressed"]
)
async def test_the_published_saver_fails_loudly_on_packed_items(series, published, value):
    await series.put(0)
    await series.write(0, "task", [("big", value)])
    await series.put(1, {"big": value})
    for step in (None, 0):
        with pytest.raises(NotImplementedError, match="foundry-statestore"):
            await published.aget_tuple(series.config(step))


async def test_the_published_saver_finds_writes_under_shortened_keys(series, published):
    series = series.within("n" * 60)
    await series.put(0)
    await series.write(0, "t" * 36, [("a", 1), ("b", 2)])
    assert await series.through(published).written(0) == [1, 2]


async def test_the_published_saver_cannot_continue_a_namespace_with_shortened_keys(series, published):
    series = series.within("n" * 120)
    await series.put(0)
    for attempt in (series.through(published).get(0), series.through(published).put(1)):
        with pytest.raises(Exception, match="128"):
            await attempt


async def test_the_published_saver_fails_loudly_on_a_half_deleted_thread(series, published, emulator):
    await series.put_each(range(3))
    with emulator.fault("outage", nth=3), pytest.raises(Exception, match="unavailable"):
        await series.saver.adelete_thread(thread_id(series.thread))
    with pytest.raises((KeyError, ValueError)):
        await series.through(published).latest()


@pytest.mark.parametrize(("lost", "left"), [("1", []), ("0", ["first", "first"])])
async def test_a_shorter_rerun_removes_the_first_try_if_it_meets_it(series, published, emulator, lost, left):
    await series.put(0)
    with emulator.fault("status", status=503, tags={"index": lost}), pytest.raises(StoreUnavailableError):
        await series.write(0, "task", [("a", "first"), ("b", "first"), ("c", "first")])
    await series.write(0, "task", [("a", "second")])
    assert await series.written(0) == ["second"]
    assert await series.through(published).written(0) == ["second", *left]


async def test_a_set_that_the_published_saver_completes_counts(series, published, emulator):
    await series.put(0)
    with emulator.fault("outage", nth=2), pytest.raises(Exception, match="unavailable"):
        await series.write(0, "task", [("a", 1), ("b", 2)])
    await series.through(published).write(0, "task", [("a", 1), ("b", 2)])
    assert await series.written(0) == [1, 2]


@lenient
@pytest.mark.parametrize("name", ["researcher", "r" * 150, "r" * 300])
async def test_over_long_keys_in_a_lenient_store_stay_readable(harness, published, name):
    config = harness.thread("🧵" * 100)
    await nested(published, name).ainvoke({"log": []}, config)
    await nested(published, name).ainvoke(Command(resume="a"), config)
    async for found in published.alist(config):
        assert (await harness.saver().aget_tuple(found.config)).checkpoint == found.checkpoint
    assert await nested(harness.saver(), name).ainvoke(Command(resume="b"), config) == {"log": ["a", "b"]}


async def test_maintenance_works_on_the_published_savers_items(harness, published, emulator):
    config, copy, saver = harness.thread(), harness.thread(), harness.saver()
    for turn in range(4):
        await chat(published, 5).ainvoke({"log": [turn]}, {**config, "metadata": {"run_id": f"run-{turn}"}})
    await saver.adelete_for_runs(["run-0"])
    assert len(await harness.listed(config, "checkpoint")) == 9
    await saver.aprune([thread_id(config)])
    assert len(await harness.listed(config, "checkpoint")) == 5
    await saver.acopy_thread(thread_id(config), thread_id(copy))
    emulator.clock.advance(0.9 * SHORT_TTL_SECONDS)
    for each in (config, copy):
        await chat(saver).ainvoke({"log": [4]}, each)
    emulator.clock.advance(0.9 * SHORT_TTL_SECONDS)
    assert [await log_of(chat(harness.saver()), each) for each in (config, copy)] == [transcript(5)] * 2


PAUSE = """
import asyncio, importlib.metadata, sys
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import *
assert importlib.metadata.version("langchain-azure-ai") == sys.argv[1]
async def main():
    async with FoundryCheckpointSaver() as saver:
        graph = line(saver, delta_state(), {"greet": says("hi"), "ask": asks("go?")})
        await graph.ainvoke({"log": []}, {"configurable": {"thread_id": "t"}})
asyncio.run(main())
"""


@pytest.mark.parametrize("version", ["1.2.9", "1.2.10", "1.2.11"])
async def test_threads_of_earlier_releases_resume(foundry_server, foundry_saver, version):
    environment = os.environ | foundry_server.environment() | with_published(version)
    paused = run(sys.executable, "-c", PAUSE, version, env=environment)
    assert paused.returncode == 0, paused.stderr
    graph = line(foundry_saver, delta_state(), {"greet": says("hi"), "ask": asks("go?")})
    assert await graph.ainvoke(Command(resume="yes"), THREAD) == {"log": ["hi", "yes"]}


async def test_a_thread_paused_on_the_sdks_files_resumes_after_an_import(caplog, monkeypatch):
    def notices():
        return sum("foundry-emulator import" in record.message for record in caplog.records)

    caplog.set_level(logging.WARNING)
    async with Published() as saver:
        await nested(saver).ainvoke({"log": ["x" * 900_000]}, THREAD)  # over the limits on keys and values
    async with FoundryCheckpointSaver(store_name_prefix="another") as saver:
        await saver.aget_tuple(THREAD)
    assert notices() == 0
    for _ in range(2):
        async with FoundryCheckpointSaver() as saver:
            assert await saver.aget_tuple(THREAD) is None
    assert notices() == 1

    assert run(*EMULATOR, "import").returncode == 0
    mention_sdk_files.cache_clear()
    for answer, day in (("a", 20), ("b", 40)):  # so the imported items must be renewed, too
        monkeypatch.setattr(Clock, "_base", lambda clock, day=day: time.time() + day * 86_400)
        async with FoundryCheckpointSaver() as saver:
            result = await nested(saver).ainvoke(Command(resume=answer), THREAD)
    assert result["log"][-2:] == ["a", "b"]
    assert notices() == 1

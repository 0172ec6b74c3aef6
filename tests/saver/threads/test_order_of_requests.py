"""With no transactions, what a reader can see depends on the order of requests and on a few tags."""

import asyncio
import random
from contextlib import suppress

import pytest
from azure.core.exceptions import ServiceResponseError
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.types import Command

from foundry_emulator import Profile
from foundry_saver import DamagedThreadError, StoreUnavailableError
from foundry_saver.format.langgraph import DELTA_COUNTERS
from foundry_saver.testing.checks.graphs import Plain, asks, chat, line, log_of, transcript
from foundry_saver.testing.checks.harness import SHORT_TTL_SECONDS
from foundry_saver.testing.checks.series import Series
from tests.saver.spy import Spy
from tests.saver.threads.graphs import CONFIG

DELTA = {DELTA_COUNTERS: {"log": (1, 1)}}


def restoring(emulator, snapshot, after):
    """Return a transport that restores a snapshot once, after the first request whose URL has this text."""
    left = [snapshot]

    def tamper(request, response):
        if left and after in request.url:
            emulator.restore(left.pop())

    return Spy(emulator, tamper)


async def test_a_checkpoint_is_not_there_until_its_parts_are(new_saver, emulator):
    await (series := Series(new_saver(), CONFIG)).put(0)
    with emulator.fault(effect="outage", nth=2), pytest.raises(StoreUnavailableError):
        await series.put(1, {"noise": random.Random(0).randbytes(2 << 20)})
    assert await series.through(new_saver()).latest() == 0


@pytest.mark.parametrize("nth", range(1, 7))
@pytest.mark.parametrize("after_commit", [False, True])
def test_an_answer_goes_to_the_question_that_shows_after_an_outage_at_any_write(
    new_saver, emulator, nth, after_commit
):
    def graph():
        return line(new_saver(), Plain, {"ask": asks("1?", "2?", "3?")})

    graph().invoke({"log": []}, CONFIG)
    with (
        emulator.fault("outage", nth=nth, after_commit=after_commit, required=False),
        suppress(StoreUnavailableError),
    ):
        graph().invoke(Command(resume="to 1?"), CONFIG, durability="sync")
    for _ in range(3):
        for question in graph().get_state(CONFIG).interrupts:
            graph().invoke(Command(resume=f"to {question.value}"), CONFIG)
    assert graph().get_state(CONFIG).values["log"] == ["to 1?", "to 2?", "to 3?"]


async def test_a_listed_write_is_not_taken_from_another_attempt(new_saver, emulator):
    await Series(new_saver(), CONFIG).put(0)
    bare = emulator.snapshot()
    await Series(new_saver(), CONFIG).write(0, "task", [("a", 4), ("b", 5), ("c", 6)])
    other_attempt = emulator.snapshot()
    emulator.restore(bare)
    await Series(new_saver(), CONFIG).write(0, "task", [("a", 1), ("b", 2)])
    reader = Series(new_saver(restoring(emulator, other_attempt, "tags.ckpt")), CONFIG)
    assert await reader.written(0) == [4, 5, 6]


@pytest.mark.foundry(profile=Profile(max_page_size=3))
async def test_an_ancestor_that_is_deleted_between_two_pages_is_not_taken_for_empty(new_saver, emulator):
    series = Series(new_saver(), CONFIG)
    last = empty_checkpoint() | {"id": series.id(1), "channel_versions": {"log": 1}}
    for work in (
        series.write(1, "older", [("other", 0)]),
        series.through(new_saver()).write(0, "task", [("log", ["lost"])]),
        series.write(1, "newer", [("other", 0)]),
        series.put(0, {}, **DELTA),
        series.saver.aput(series.config(0), last, {"source": "loop", **DELTA}, {}),
    ):
        emulator.clock.advance(1)
        await work
    whole = emulator.snapshot()
    for key in (f"/{series.id(0)}", f"/writes/{series.id(0)}/task/0"):
        await series.saver._arun(lambda threads, key=key: threads.named("t").delete(key))
    pruned = emulator.snapshot()
    emulator.restore(whole)
    reader = new_saver(restoring(emulator, pruned, "items:keys"))
    with pytest.raises(DamagedThreadError, match="'log' cannot be rebuilt"):
        await reader.aget_delta_channel_history(config=series.config(1), channels=["log"])


async def test_writes_that_were_listed_before_their_checkpoint_was_there_are_listed_again(
    new_saver, emulator
):
    class LateFirstPage(Spy):
        copied = None

        async def send(self, request, **options):
            if self.copied and "tags.kind=checkpoint" in request.url:
                await items_listed.wait()
                await asyncio.to_thread(emulator.restore, self.copied)
                self.copied = None
            response = await super().send(request)
            if self.copied and "tags.ckpt" in request.url:
                items_listed.set()
            return response

    items_listed = asyncio.Event()
    series = Series(new_saver(transport := LateFirstPage(emulator)), CONFIG)
    await series.write(9, "makes the store", [("a", 0)])
    empty = emulator.snapshot()
    await series.put(0)
    await series.write(0, "task", [("a", 1)])
    await series.latest()
    transport.copied = emulator.snapshot()
    emulator.restore(empty)
    assert (await series.get()).pending_writes == [("task", "a", 1)]


async def test_a_question_whose_first_try_lands_late_does_not_come_back(new_saver, emulator):
    class TimesOutOnce(Spy):
        late = None

        async def send(self, request, **options):
            if self.late is None and INTERRUPT.encode() in (request.content or b""):
                self.late = request
                raise ServiceResponseError("timed out")
            return await super().send(request, **options)

    graph = line(new_saver(transport := TimesOutOnce(emulator)), Plain, {"ask": asks("1?", "2?")})
    await graph.ainvoke({"log": []}, CONFIG)
    await graph.ainvoke(Command(resume="yes"), CONFIG)
    await emulator.transport().send(transport.late)
    assert [question.value for question in (await graph.aget_state(CONFIG)).interrupts] == ["2?"]


async def test_a_fresh_checkpoint_of_the_published_saver_may_have_old_ancestors(harness, published, emulator):
    config = harness.thread()
    await chat(published).ainvoke({"log": [0]}, config)
    emulator.clock.advance(0.7 * SHORT_TTL_SECONDS)
    await chat(published).ainvoke({"log": [1]}, config)
    await chat(harness.saver()).ainvoke({"log": [2]}, config)
    emulator.clock.advance(0.7 * SHORT_TTL_SECONDS)
    assert await log_of(chat(harness.saver()), config) == transcript(3)

"""Sync and async on one object, from any thread or loop, and the life of its session."""

import asyncio
import copy
import gc
import os
import random
import sys
import threading
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from azure.ai.agentserver.core import FoundryAgentRequestContext, reset_request_context, set_request_context
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from foundry_emulator import shared_loop
from foundry_saver import ConfigurationError, FoundryCheckpointSaver, FoundryStore, SaverError, acting_as
from foundry_saver.client.api import MAX_CONCURRENT_REQUESTS
from foundry_saver.client.concurrency import gather
from foundry_saver.testing.checks.graphs import Plain, asks, chat, line, log_of, transcript
from foundry_saver.testing.checks.series import Series
from tests.commands import run

THREAD = {"configurable": {"thread_id": "t"}}


@dataclass
class Point:
    x: int


@contextmanager
def serving_request(call_id):
    token = set_request_context(FoundryAgentRequestContext(call_id=call_id))
    try:
        yield
    finally:
        reset_request_context(token)


def test_one_saver_serves_sync_calls_and_successive_loops(foundry_server):
    server = foundry_server
    with FoundryCheckpointSaver(server.credential, server.endpoint, transport=server.transport()) as saver:
        graph = chat(saver)

        async def blocking_inside_a_loop():
            graph.invoke({"log": [3]}, THREAD)

        graph.invoke({"log": [0]}, THREAD)
        asyncio.run(graph.ainvoke({"log": [1]}, THREAD))
        asyncio.run(graph.ainvoke({"log": [2]}, THREAD))
        asyncio.run(blocking_inside_a_loop())
        assert graph.get_state(THREAD).values["log"] == transcript(4)


def test_sync_callers_have_the_whole_interface(foundry_saver):
    graph, copied = chat(foundry_saver, snapshot_frequency=2), {"configurable": {"thread_id": "copy"}}
    for turn in range(2):
        graph.invoke({"log": [turn]}, {**THREAD, "metadata": {"run_id": f"run-{turn}"}})
    foundry_saver.copy_thread("t", "copy")
    assert len(list(foundry_saver.list(None))) == 12
    foundry_saver.prune(["copy"])
    foundry_saver.delete_for_runs(["unknown"])
    assert [len(list(foundry_saver.list(each))) for each in (THREAD, copied)] == [6, 1]
    foundry_saver.delete_thread("copy")
    foundry_saver.delete_for_runs(["run-1"])
    assert [graph.get_state(each).values for each in (THREAD, copied)] == [{"log": transcript(1)}, {}]


def test_users_on_many_threads_and_loops_stay_apart(foundry_saver, emulator):
    graph = line(foundry_saver, Plain, {"ask": asks("who?")})

    def converse(number):
        emulator.map_user(f"user-{number}", f"ask-{number}", f"answer-{number}")
        for call, given in (("ask", {"log": [number]}), ("answer", Command(resume=f"me {number}"))):
            with serving_request(f"{call}-{number}"):
                result = (
                    graph.invoke(given, THREAD) if number % 2 else asyncio.run(graph.ainvoke(given, THREAD))
                )
        return result["log"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(16))) == [[number, f"me {number}"] for number in range(16)]
    with acting_as(user_id="another"):
        assert foundry_saver.get_tuple(THREAD) is None


async def test_an_iterator_keeps_the_identity_of_whoever_made_it(series, emulator):
    emulator.map_user("ada", "call")
    with serving_request("call"):
        await series.put_each(range(9))
        history, async_history = series.saver.list(series.thread), series.saver.alist(series.thread)
    assert len(list(history)) == len([each async for each in async_history]) == 9


@pytest.mark.parametrize(
    "thread_id", [0, 7, uuid.UUID(int=1), "x" * 5000, "a/b?c=d #é\0"], ids=lambda id: repr(id)[:12]
)
def test_any_thread_id_works(foundry_saver, thread_id):
    config = {"configurable": {"thread_id": thread_id}}
    for turn in range(2):
        result = chat(foundry_saver).invoke({"log": [turn]}, config)
    assert result["log"] == transcript(2)
    assert {each.config["configurable"]["thread_id"] for each in foundry_saver.list(None)} == {str(thread_id)}
    foundry_saver.delete_thread(thread_id)
    assert foundry_saver.get_tuple(config) is None


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda saver: saver.get_tuple({"configurable": {}}), "thread_id"),
        (lambda saver: saver.delete_thread(""), "thread_id"),
        (lambda saver: saver.get_tuple({"configurable": {"thread_id": "a\udc80"}}), "thread_id .*UTF-8"),
        (lambda saver: saver.put_writes(THREAD, [("a", 1)], "task"), "checkpoint_id"),
        (
            lambda saver: saver.get_tuple({"configurable": {"thread_id": 1, "checkpoint_id": "x" * 257}}),
            "256",
        ),
        (lambda saver: saver.prune("thread"), "list of ids"),
        (lambda saver: saver.prune(["t"], strategy="oldest"), "strategy"),
    ],
)
def test_a_wrong_call_is_named_before_any_request(foundry_saver, emulator, call, named):
    with pytest.raises(ConfigurationError, match=named):
        call(foundry_saver)
    assert len(emulator.journal) == 0


async def test_a_copy_with_an_allowlist_shares_connections_and_uses_its_own_serde(harness):
    saver = harness.saver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    await (series := Series(saver, harness.thread())).put(0)
    await series.write(0, "task", [("a", Point(1))])
    allowing = saver.with_allowlist([(__name__, "Point")])
    assert await series.through(allowing).written(0) == [Point(1)]
    assert await series.written(0) == [{"x": 1}]
    assert allowing._session is saver._session


async def test_a_deep_copy_of_a_graph_has_a_saver_on_the_same_threads(foundry_saver):
    graph = chat(foundry_saver)
    for turn in range(2):  # before the saver's first use, and after
        await chat(copy.deepcopy(graph).checkpointer).ainvoke({"log": [turn]}, THREAD)
    assert await log_of(chat(copy.deepcopy(foundry_saver)), THREAD) == transcript(2)
    assert await log_of(graph, THREAD) == transcript(2)


@pytest.mark.parametrize(("slow", "call"), [("compressobj", "put"), ("decompressobj", "get")])
async def test_packing_one_threads_state_does_not_stall_another(harness, series, monkeypatch, slow, call):
    large, values = Series(series.saver, harness.thread()), {"noise": random.Random(0).randbytes(2_000_000)}
    await series.put(0)
    await large.through(harness.saver()).put(0, values)
    began, other_has_read, original = threading.Event(), threading.Event(), getattr(zlib, slow)

    def after_the_other_has_read(*arguments, **options):
        began.set()
        assert other_has_read.wait(10)
        return original(*arguments, **options)

    monkeypatch.setattr(zlib, slow, after_the_other_has_read)
    packing = asyncio.create_task(large.put(1, values) if call == "put" else large.get())
    assert await asyncio.to_thread(began.wait, 10)
    assert await series.latest() == 0
    other_has_read.set()
    await packing


@pytest.mark.parametrize("operation", ["list_keys", "get_item"])
async def test_a_cancelled_read_leaves_nothing_running(harness, series, emulator, operation):
    await series.put(0)
    series = series.through(harness.saver())
    with emulator.fault("hold", operation=operation) as hold:
        reading = asyncio.create_task(series.latest())
        await asyncio.to_thread(hold.wait)
        reading.cancel()
        async with asyncio.timeout(10):  # less than one try's timeout
            await series.saver.aclose()
        assert not emulator.journal.waiting
    assert reading.cancelled()
    assert await series.latest() == 0


@pytest.mark.parametrize(
    "close", [lambda saver: saver.aclose(), lambda saver: asyncio.to_thread(saver.close)]
)
async def test_closing_waits_for_a_write_in_progress(series, emulator, close):
    with emulator.fault("hold", operation="create_store") as hold:  # the first of the write's requests
        writing = asyncio.create_task(series.put(0))
        await asyncio.to_thread(hold.wait)
        closing = asyncio.create_task(close(series.saver))
        assert (await asyncio.wait([closing], timeout=0.1))[0] == set()
    await closing
    assert "put_item" in [entry.operation for entry in emulator.journal]
    await writing
    assert await series.latest() == 0


async def test_a_history_that_outlives_the_close_says_so(series):
    await series.put_each(range(9))
    history = series.saver.list(series.thread)
    await series.saver.aclose()
    with pytest.raises(SaverError, match="was closed"):
        list(history)


def test_closing_closes_a_transport_that_was_given(foundry_server):
    server, transport = foundry_server, foundry_server.transport()
    with FoundryCheckpointSaver(server.credential, server.endpoint, transport=transport) as saver:
        saver.get_tuple(THREAD)
        session = transport.session
    assert session.closed


def test_a_saver_that_is_dropped_stops_its_threads():
    shared_loop()
    before = set(threading.enumerate())
    FoundryCheckpointSaver().get_tuple(THREAD)
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def on_each_request(emulator, action):
    """Return a transport that calls `action` on the loop that sends."""
    transport = emulator.transport()
    send = transport.send

    async def sending(request, **options):
        action()
        return await send(request, **options)

    transport.send = sending
    return transport


def test_all_savers_and_stores_work_on_one_loop(emulator):
    loops = set()
    spy = on_each_request(emulator, lambda: loops.add(asyncio.get_running_loop()))
    with FoundryCheckpointSaver(transport=spy) as saver, FoundryStore(transport=spy) as store:
        saver.get_tuple(THREAD)
        asyncio.run(store.aget(("notes",), "k"))
    assert len(loops) == 1


def test_a_sync_call_on_that_loop_is_refused_and_does_not_hang(emulator, store):
    spy = on_each_request(emulator, lambda: store.get(("notes",), "k"))
    with FoundryCheckpointSaver(transport=spy) as saver, pytest.raises(ConfigurationError, match="blocking"):
        saver.get_tuple(THREAD)


SCRIPT = """
import os, sys
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import chat
graph = chat(FoundryCheckpointSaver(require_user=False))
print(len(graph.invoke({"log": [0]}, {"configurable": {"thread_id": "t"}})["log"]), flush=True)
if "fork" in sys.argv:
    if os.fork():
        sys.exit(os.wait()[1])
    print(len(graph.invoke({"log": [0]}, {"configurable": {"thread_id": "t"}})["log"]))
"""


def test_a_script_that_never_closes_the_saver_exits_quietly_and_keeps_its_state(state_root):
    runs = [run(sys.executable, "-W", "error::ResourceWarning", "-c", SCRIPT) for _ in range(2)]
    assert [(each.returncode, each.stdout, each.stderr) for each in runs] == [(0, "2\n", ""), (0, "4\n", "")]
    assert (state_root / "foundry-statestore.db").exists()


def test_the_hosted_variables_are_followed_also_in_a_forked_worker(foundry_server, state_root):
    environment = os.environ | foundry_server.environment()
    done = run(sys.executable, "-W", "ignore::DeprecationWarning", "-c", SCRIPT, "fork", env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n4\n", "")
    assert not state_root.exists()


def test_acting_as_replaces_the_request_being_served_until_its_block_ends(foundry_saver, emulator):
    def user():
        foundry_saver.get_tuple(THREAD)
        return list(emulator.journal)[-1].user

    emulator.map_user("ada", "call")
    with serving_request("call"):
        with acting_as(user_id="bob"):
            with acting_as(user_id="eve"):
                assert user() == "eve"
            assert user() == "bob"
        assert user() == "ada"


@pytest.mark.parametrize("user_id", [None, "", " ada", "ada\r\nx: y", 7])
def test_acting_as_refuses_what_would_name_nobody_or_somebody_else(user_id):
    with pytest.raises(ConfigurationError, match="user_id"):
        acting_as(user_id=user_id)


async def test_a_calls_requests_are_bounded(series, emulator):
    await series.put(0)
    with emulator.fault("hold") as hold:
        writing = asyncio.create_task(series.write(0, "task", [("log", index) for index in range(100)]))
        await asyncio.to_thread(hold.wait)
        await series.saver.aget_tuple(THREAD)  # by its end, the writes have had their turn to start
        assert len(emulator.journal.waiting) <= MAX_CONCURRENT_REQUESTS
    await writing


async def test_a_failure_cancels_its_siblings_and_waits_for_them():
    async def fail():
        raise SaverError

    sibling = asyncio.create_task(asyncio.Event().wait())
    failing = asyncio.create_task(gather([sibling, fail()]))
    await asyncio.wait([failing], timeout=5)
    assert sibling.cancelled()
    assert isinstance(failing.exception(), SaverError)

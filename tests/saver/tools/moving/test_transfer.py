"""`transfer` and `atransfer`, between this saver and LangGraph's own."""

import asyncio
import itertools
import json
import operator
import threading
import tracemalloc
import uuid
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, make_dataclass
from enum import Enum
from fractions import Fraction
from typing import Annotated, TypedDict

import psycopg
import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint import base
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from benchmarks import chat as long_chat
from foundry_saver import (
    ConfigurationError,
    DamagedThreadError,
    FoundryCheckpointSaver,
    StoreUnavailableError,
    TransferError,
    acting_as,
    atransfer,
    transfer,
)
from foundry_saver.format import markers
from foundry_saver.testing.checks.graphs import (
    Plain,
    asks,
    chat,
    delta_state,
    extend,
    fan,
    line,
    says,
    transcript,
)
from tests.saver import postgres
from tests.saver.stored_threads import (
    ENCRYPTED,
    approval,
    config,
    directly,
    entries,
    keep,
    lose,
    overwrite,
    publish,
    talk,
)
from tests.saver.threads.graphs import apart
from tests.saver.waves import Conversation

OTHERS = ["sqlite", "postgres"]
either_way = pytest.mark.parametrize(
    "ends",
    [*((each, "foundry") for each in OTHERS), *(("foundry", each) for each in OTHERS)],
    ids="-to-".join,
)
SAVERS_KEEP_TASK_ORDER = hasattr(base, "writes_sort_key")  # LangGraph's own did not before checkpoint 4.3


@pytest.fixture(scope="module")
def postgres_server():
    with postgres.server() as address:
        yield address


@pytest.fixture
def database(postgres_server):
    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{postgres_server} options=-csearch_path={schema}"


@pytest.fixture
def opened(request, emulator):
    with ExitStack() as stack:

        def open_saver(name, **options):
            if name == "foundry":
                return stack.enter_context(FoundryCheckpointSaver(transport=emulator.transport(), **options))
            if name == "sqlite":
                return stack.enter_context(SqliteSaver.from_conn_string(":memory:"))
            saver = stack.enter_context(PostgresSaver.from_conn_string(request.getfixturevalue("database")))
            saver.setup()
            return saver

        yield open_saver


def everything(saver, thread=None):
    """Return all that a saver lists, but for the versions, which are its own."""
    found = sorted(saver.list(thread), key=lambda each: list(each.config["configurable"].values()))
    return [
        (
            each.config,
            each.parent_config,
            each.checkpoint["ts"],
            each.checkpoint["channel_values"],
            {name: each.metadata[name] for name in each.metadata.keys() - {"counters_since_delta_snapshot"}},
            sorted(each.pending_writes, key=operator.itemgetter(0)),
        )
        for each in found
    ]


def states(graph, thread_id="t"):
    history = graph.get_state_history(config(thread_id))
    return {each.config["configurable"]["checkpoint_id"]: (each.values, each.next) for each in history}


def say(graph, *words, to=None):
    for word in words:
        result = graph.invoke({"log": [word]}, to or config(), durability="sync")
    return result["log"]


def refusal(*arguments):
    with pytest.raises(TransferError) as raised:
        transfer(*arguments)
    return raised.value.refused


@either_way
def test_a_thread_paused_in_a_subgraph_resumes_with_the_same_result(opened, ends):
    source, target = map(opened, ends)
    approval(source).invoke({"log": []}, config() | {"metadata": {"ticket": 7}})
    before = everything(source)
    assert transfer(source, target) == {"t": 6}
    assert everything(target) == everything(source) == before
    assert transfer(source, target) == {"t": 0}
    results = [approval(saver).invoke(Command(resume="yes"), config()) for saver in (source, target)]
    assert results[0] == results[1]
    assert results[1]["log"][-2:] == ["found", "yes"]


@either_way
def test_delta_channels_go_on(opened, ends):
    source, target = map(opened, ends)
    say(chat(source, 4), 0, 1, 2)
    transfer(source, target, ["t"])
    assert states(chat(target, 4)) == states(chat(source, 4))
    assert say(chat(target, 4), 3, 4) == transcript(5)


@either_way
def test_forks_that_reached_one_version_keep_their_own_states(opened, ends):
    source, target = (line(opened(each), Plain, {"reply": says("ok")}) for each in ends)
    say(source, "first")
    start = source.get_state(config()).config
    for word in ("left", "right"):
        say(source, word, to=start)
    transfer(source.checkpointer, target.checkpointer)
    assert states(target) == states(source)
    assert say(target, "on") == ["first", "ok", "right", "ok", "on", "ok"]


@either_way
def test_a_thread_goes_there_and_back_as_it_is_answered(opened, ends):
    def form(saver):
        return line(saver, Plain, {"ask": asks("a?", "b?", "c?", "d?")})

    here, there = map(opened, ends)
    form(here).invoke({"log": []}, config())
    for answer, next_question in zip("ABCD", [["b?"], ["c?"], ["d?"], []], strict=True):
        transfer(here, there)
        result = form(there).invoke(Command(resume=answer), config())
        assert [each.value for each in result.get("__interrupt__", ())] == next_question
        assert "diverged" in refusal(here, there)["t"]
        here, there = there, here
    assert result["log"] == list("ABCD")
    transfer(here, there)
    assert everything(there) == everything(here)


def by_nodes(saver):
    return fan(
        saver, delta_state(), {"a": says("a"), "b": asks("?"), "c": says("c"), "d": asks("?"), "e": says("e")}
    )


def by_sends(saver):
    builder = StateGraph(delta_state())
    builder.add_node(
        "work", lambda word: {"log": [interrupt("?") if word in "bd" else word]}, input_schema=str
    )
    builder.add_conditional_edges(START, lambda _: [Send("work", word) for word in "abcde"])
    return builder.compile(saver)


@pytest.mark.parametrize("build", [by_nodes, by_sends])
def test_parallel_writes_keep_their_order_around_paused_tasks(opened, build):
    source, target = opened("foundry"), opened("foundry", store_name_prefix="other")
    questions = build(source).invoke({"log": []}, config())["__interrupt__"]
    for between in map(opened, OTHERS if SAVERS_KEEP_TASK_ORDER else []):
        transfer(source, between)
        source = between
    transfer(source, target)
    build(target).invoke(Command(resume={each.id: "!" for each in questions}), config())
    assert build(target).get_state(config()).values["log"] == list("a!c!e")


def test_tasks_of_unknown_paths_keep_their_places_around_a_paused_one(opened):
    source, target = opened("foundry"), opened("foundry", store_name_prefix="other")
    at = source.put(config(), base.empty_checkpoint(), {}, {})
    for task_id, channel in {"3": "log", "2": "__interrupt__", "1": "log"}.items():
        source.put_writes(at, [(channel, task_id)], task_id, f"~__pregel_pull, node {4 - int(task_id)}")
    transfer(source, target)
    target.put_writes(at, [("log", "2")], "2", "~__pregel_pull, node 2")
    writes = target.get_tuple(at).pending_writes
    assert [value for _, channel, value in writes if channel == "log"] == ["3", "2", "1"]


@pytest.mark.parametrize("other", OTHERS)
def test_a_target_that_would_replay_in_another_order_is_refused_and_left_empty(opened, other, monkeypatch):
    source, target = opened("foundry"), opened(other)
    say(fan(source, delta_state(), {word: says(word) for word in "abcdefghijkl"}), 0)
    put_writes = target.put_writes
    monkeypatch.setattr(target, "put_writes", lambda to, writes, task_id, _: put_writes(to, writes, task_id))
    assert "does not rebuild the DeltaChannel 'log'" in refusal(source, target)["t"]
    assert everything(target) == []


def overlapped(saver):
    """Return a graph and the end of its second turn, which came while the first was in its node."""
    ends = []

    def reply(state):
        if state["log"] == ["slow"]:
            for _ in range(2):
                apart(lambda: graph.invoke({"log": ["fast"]}, config(), durability="sync"))
                saver.close()
            ends.append(apart(lambda: graph.get_state(config())))
        return {"log": [f"after {state['log'][-1]}"]}

    graph = line(saver, delta_state(1000), {"reply": reply})
    graph.invoke({"log": ["slow"]}, config(), durability="sync")
    return graph, ends[0]


def test_a_thread_whose_turns_overlapped_arrives(opened, caplog):
    source, target = opened("foundry"), opened("sqlite")
    graph, _ = overlapped(source)
    transfer(source, target)
    assert graph.copy({"checkpointer": target}).get_state(config()).values["log"] == ["slow", "after slow"]
    assert "also shows what another branch wrote" in caplog.text


def test_a_latest_state_that_would_gain_another_branchs_write_arrives_once_pruned(opened):
    source, target = opened("foundry"), opened("sqlite")
    graph, fast = overlapped(source)
    latest = graph.invoke({"log": ["fast"]}, fast.config)
    assert "after slow" not in latest["log"]
    assert "Prune the thread" in refusal(source, target)["t"]
    source.prune(["t"])
    transfer(source, target)
    assert graph.copy({"checkpointer": target}).get_state(config()).values == latest


def test_a_refusal_leaves_what_the_target_already_had(opened, monkeypatch):
    source, target = opened("foundry"), opened("sqlite")
    say(chat(source), 0)
    transfer(source, target)
    before = everything(target)
    say(chat(source), 1)
    monkeypatch.setattr(target, "get_delta_channel_history", lambda **_: {"log": {"writes": []}})
    assert "does not rebuild" in refusal(source, target)["t"]
    assert everything(target)[: len(before)] == before


@pytest.mark.parametrize(("other", "keep_last"), [("sqlite", 1), ("postgres", 12), ("foundry", 1)])
async def test_a_thread_whose_ancestors_were_pruned_keeps_its_whole_state(opened, other, keep_last):
    source = opened("foundry", store_name_prefix="source", keep_last=keep_last)
    for number in range(1, 15):  # past a snapshot of one channel, and none of the other
        await long_chat.turn(long_chat.agent(source, "deep"), config(), number)
    await source.aclose()
    assert min(each.metadata["step"] for each in source.list(config())) > 10

    target = opened(other)
    transfer(source, target)
    assert transfer(source, target) == {"t": 0}
    old, new = (long_chat.agent(saver, "deep") for saver in (source, target))
    assert new.get_state(config()).values == long_chat.state_after(14, "deep")
    *moved, stand_in = new.get_state_history(config())
    assert [each.values for each in moved] == [old.get_state(each.config).values for each in moved]
    assert len(moved) >= keep_last
    assert stand_in.metadata["stands_in_for_pruned_history"]
    assert transfer(target, source) == {"t": 0}


async def test_a_target_that_prunes_as_it_goes_keeps_the_whole_state(opened):
    source, target = InMemorySaver(), opened("foundry", keep_last=2, compress=True)
    for number in range(1, 13):
        await long_chat.turn(long_chat.agent(source, "deep"), config(), number)
    await approval(source).ainvoke({"log": []}, config("paused"))
    await atransfer(source, target)
    await target.aclose()
    assert await long_chat.turn(long_chat.agent(target, "deep"), config(), 13) == long_chat.state_after(
        13, "deep"
    )
    assert (await approval(target).ainvoke(Command(resume="yes"), config("paused")))["log"][-2:] == [
        "found",
        "yes",
    ]


def test_a_forked_thread_arrives_whole_in_a_target_with_keep_last(opened):
    source, target = InMemorySaver(), opened("foundry", keep_last=1)
    say(chat(source), *range(4))
    start = chat(source).get_state(config()).config
    say(chat(source), *range(4, 10))
    say(chat(source), 4, to=start)
    say(chat(source), *range(5, 10))
    transfer(source, target)
    target.close()
    assert everything(target) == everything(source)
    assert say(chat(target), 10) == transcript(11)
    target.close()
    assert len(everything(target)) < 10


def test_pruned_history_is_asked_for_where_no_checkpoint_names_its_delta_channel(opened, monkeypatch):
    source, target = opened("sqlite"), opened("foundry")
    gone = {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "0"}}
    source.put(gone, base.empty_checkpoint() | {"channel_versions": {"log": 1}}, {"step": 9}, {})
    kept = {"log": {"seed": ["first"], "writes": [("task", "log", ["second"])]}}
    monkeypatch.setattr(source, "get_delta_channel_history", lambda **_: kept)
    transfer(source, target)
    assert chat(target).get_state(config()).values["log"] == ["first", "second"]


class Two(TypedDict):
    often: Annotated[list, DeltaChannel(extend, snapshot_frequency=2)]
    seldom: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    plain: Annotated[list, operator.add]


def test_a_pruned_thread_whose_channels_have_snapshots_at_different_steps_arrives_whole(opened):
    source, target = opened("foundry"), opened("sqlite")
    old, new = (line(saver, Two, {"pass": lambda _: {}}) for saver in (source, target))
    for turn in range(5):
        old.invoke({name: [turn] for name in Two.__annotations__}, config(), durability="sync")
    whole = states(old)
    source.prune(["t"])
    transfer(source, target)
    *moved, _ = states(new).items()
    assert dict(moved).items() <= whole.items()
    assert moved[0][0] == max(whole)


@either_way
def test_a_diverged_target_is_refused_untouched_and_the_rest_go_on(opened, ends):
    source, target = map(opened, ends)
    for thread_id in ("ran on", "edited", "behind"):
        say(chat(source), 0, to=config(thread_id))
    say(chat(source), 0, to=config("unrelated"))
    say(chat(target), 0, to=config("unrelated"))
    transfer(source, target, ["ran on", "behind"])
    say(chat(target), "there", to=config("ran on"))
    first = list(source.list(config("edited")))[-1]
    root = {"configurable": {"thread_id": "edited", "checkpoint_ns": ""}}
    target.put(root, first.checkpoint | {"channel_values": {}}, first.metadata, {})
    for thread_id in ("ran on", "behind"):
        say(chat(source), 1, to=config(thread_id))

    def others():
        return [each for each in everything(target) if each[0]["configurable"]["thread_id"] != "behind"]

    before = others()
    refused = refusal(source, target)
    assert {name for name, why in refused.items() if "diverged" in why} == {"ran on", "edited", "unrelated"}
    assert others() == before
    assert chat(target).get_state(config("behind")).values["log"] == transcript(2)


def test_the_same_checkpoint_under_another_parent_has_diverged(opened):
    source, target = opened("sqlite"), opened("foundry")
    say(line(source, Plain, {"reply": says("ok")}), 0)
    latest = source.get_tuple(config())
    target.put(config(), latest.checkpoint, latest.metadata, {})
    assert "has diverged" in refusal(source, target)["t"]


def test_a_target_may_keep_what_the_source_has_since_pruned(opened):
    source, target = (line(opened(each), Plain, {"reply": says("ok")}) for each in ("foundry", "sqlite"))
    say(source, 0)
    transfer(source.checkpointer, target.checkpointer)
    source.checkpointer.prune(["t"])
    say(source, 1)
    assert transfer(source.checkpointer, target.checkpointer) == {"t": 3}
    assert say(target, 2) == transcript(3)


def test_it_can_be_repeated_after_a_failure_at_any_write(opened, monkeypatch):
    source, target = opened("foundry"), opened("sqlite")
    approval(source).invoke({"log": []}, config())
    allowed = 0

    def failing(method):
        def call(*arguments):
            nonlocal allowed
            if (allowed := allowed - 1) == -1:
                raise ConnectionError
            return method(*arguments)

        return call

    for name in ("put", "put_writes"):
        monkeypatch.setattr(target, name, failing(getattr(target, name)))
    for failing_call in range(12):  # six checkpoints, and a task on each
        target.delete_thread("t")
        allowed = failing_call
        with pytest.raises(ConnectionError):
            transfer(source, target)
        # A checkpoint that came before its writes would run its finished tasks again.
        assert all(each in everything(source) for each in everything(target))
        transfer(source, target)
        assert everything(target) == everything(source)


@pytest.mark.parametrize("is_repeat", [False, True])
def test_our_target_is_never_read_in_part_and_a_repeat_finishes_it(opened, emulator, is_repeat):
    target = opened("foundry", item_ttl_seconds=-1)
    for nth in itertools.count(1):
        source, thread = opened("sqlite"), config(str(nth))
        approval(source).invoke({"log": []}, thread)
        if is_repeat:
            transfer(source, target)
            approval(source).invoke(Command(resume="yes"), thread)
        before = everything(target, thread)
        try:
            with emulator.fault("outage", nth=nth, required=False):
                transfer(source, target)
            break
        except StoreUnavailableError:
            with suppress(DamagedThreadError):
                assert everything(target, thread) == before
        transfer(source, target)
        assert everything(target, thread) == everything(source)
    assert nth > 8


def test_a_stand_in_that_an_outage_held_back_arrives_with_the_repeat(opened, emulator):
    source, target = opened("foundry", store_name_prefix="source"), opened("foundry")
    say(chat(source), 0, 1)
    source.prune(["t"])
    pruned_id = source.get_tuple(config()).parent_config["configurable"]["checkpoint_id"]
    with emulator.fault("status", status=503, key=f"/{pruned_id}"), pytest.raises(StoreUnavailableError):
        transfer(source, target)
    transfer(source, target)
    assert say(chat(target), 2) == transcript(3)


def test_a_repeat_gives_what_the_target_had_a_new_ttl(opened, emulator):
    source, target = opened("sqlite"), opened("foundry", item_ttl_seconds=1000)
    for turn in range(2):
        say(chat(source), turn)
        transfer(source, target)
        emulator.clock.advance(900)
    assert say(chat(target), 2) == transcript(3)


@pytest.mark.parametrize("kind", ["plain", "delta"])
async def test_a_hundred_checkpoints_take_few_round_trips(emulator, kind):
    talker = Conversation(emulator, kind)
    await talker.talk(20)
    waves, other = talker.waves, InMemorySaver()
    back = talker.new_saver()
    out = await waves.count(atransfer(talker.new_saver(), other, ["t"]))
    with acting_as(user_id="alice"):
        into = await waves.count(atransfer(other, back, ["t"]))
        again = await waves.count(atransfer(other, back, ["t"]))
        assert await talker.state(back) == talker.expected
    assert max(out, into, again) <= 25


def test_a_thread_is_not_held_in_memory(opened, monkeypatch):
    monkeypatch.setattr("foundry_saver.tools.moving.spool.MAX_BYTES_IN_MEMORY", 1000)
    source, target = opened("sqlite"), opened("sqlite")
    say(line(source, Plain, {"reply": says("ok")}), "x" * 100_000, *range(33))  # 10 MB in all
    tracemalloc.start()
    try:
        transfer(source, target)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 3_000_000


def test_the_source_is_only_read(opened, emulator):
    source = opened("foundry")
    say(chat(source), *range(6))
    source.close()
    with emulator.fault("outage", operation="write", required=False) as rule:
        transfer(source, opened("sqlite"))
        source.close()
    assert not rule.fired


def test_no_thread_is_passed_over_in_silence():
    long_id, published_id = "x" * 150, "y" * 150
    for thread_id in ("t", "fine", "half-copied", long_id):
        talk(2, thread_id)
    keep("something", "newer")
    publish(chat, [0], published_id)
    with acting_as(user_id="bob"):
        keep("his", "bob's")
    with FoundryCheckpointSaver() as saver:
        for said in ("long " * 1000, "short"):
            chat(saver).invoke({"log": [said]}, config())
    lose(*entries(kind="segment"))
    directly(lambda thread: thread.put(markers.unfinished("", "copy")), "half-copied")
    newer = entries("newer", kind="checkpoint")[0]
    overwrite(newer, tags={"fmt": "99"}, thread="newer")
    target = InMemorySaver()
    with FoundryCheckpointSaver() as source:
        refused = refusal(source, target)
        assert set(target.storage) - set(refused) == {"fine", long_id}
        assert "cannot be rebuilt" in refused.pop("t")
        assert "Run the copy again" in refused.pop("half-copied")
        assert "newer than" in refused.pop("newer")
        assert ["hash of a long id" in why for why in refused.values()] == [True]
        assert list(target.list(config())) == []
        assert transfer(source, target, [published_id]) == {published_id: 3}
        assert "no such thread" in refusal(source, target, ["bob's"])["bob's"]


def test_it_acts_for_the_current_user_and_reports_progress(opened):
    source, target, reports = opened("sqlite"), opened("foundry", **ENCRYPTED), []
    for number in range(3):
        say(chat(source), 0, to=config(str(number)))
    with acting_as(user_id="alice"):
        transfer(
            source,
            target,
            iter([0, 1, 2, 2]),
            progress=lambda *at: reports.append((*at, threading.get_ident())),
        )
        assert say(chat(target), 1, to=config("2")) == transcript(2)
    assert reports == [(done, 3, threading.get_ident()) for done in (1, 2, 3)]
    with acting_as(user_id="bob"):
        assert everything(target) == []


@pytest.mark.parametrize("other", OTHERS)
async def test_async_savers(opened, request, other):
    if other == "sqlite":
        connecting = AsyncSqliteSaver.from_conn_string(":memory:")
    else:
        connecting = AsyncPostgresSaver.from_conn_string(request.getfixturevalue("database"))
    foundry, reports = opened("foundry"), []
    async with connecting as saver:
        await saver.setup()
        await asyncio.gather(*(approval(saver).ainvoke({"log": []}, config(name)) for name in "ab"))
        assert await atransfer(saver, foundry, progress=lambda *at: reports.append(at)) == {"a": 6, "b": 6}
        finished = await approval(foundry).ainvoke(Command(resume="yes"), config("a"))
        assert await atransfer(foundry, saver) == {"a": 2, "b": 0}
        assert (await approval(saver).aget_state(config("a"))).values == finished
        assert await approval(saver).ainvoke(Command(resume="yes"), config("b")) == finished
    assert reports == [(1, 2), (2, 2)]


def test_values_that_are_not_equal_to_themselves_have_not_diverged(opened):
    source, target = opened("sqlite"), opened("foundry")
    say(chat(source, 2), float("nan"), float("nan"))
    assert [transfer(source, target) for _ in range(2)] == [{"t": 6}, {"t": 0}]


@dataclass
class Order:
    count: int


class Customer(BaseModel):
    name: str


class Size(Enum):
    SMALL = 1


@pytest.mark.parametrize("value", [Order(2), Customer(name="Ada"), Size.SMALL], ids=str)
@pytest.mark.parametrize("kind", ["sqlite", "foundry", "encrypted"])
def test_an_object_arrives_whole_or_its_thread_is_refused(opened, kind, value, monkeypatch):
    source = opened("foundry", **ENCRYPTED) if kind == "encrypted" else opened(kind)
    target, name = InMemorySaver(), type(value).__name__
    say(chat(source, 1), {"nested": Send("node", value)})
    say(chat(source), "plain", to=config("other"))
    with monkeypatch.context() as patch:
        patch.delitem(globals(), name)
        refused = refusal(source, target)
    assert list(refused) == ["t"]
    assert f"holds a {__name__}.{name} that" in refused["t"]
    assert list(target.list(config())) == []
    assert transfer(source, target) == {"other": 0, "t": 3}
    assert chat(target, 1).get_state(config()).values["log"][0]["nested"].arg == value


def test_a_class_that_is_not_allowed_or_has_other_fields_now_is_refused(monkeypatch):
    source = InMemorySaver()
    say(chat(source), Order(2))
    source.serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    assert "allowed_msgpack_modules" in refusal(source, InMemorySaver())["t"]
    source.serde = JsonPlusSerializer(allowed_msgpack_modules=[Order])
    assert transfer(source, InMemorySaver()) == {"t": 3}
    monkeypatch.setitem(globals(), "Order", make_dataclass("Order", ["quantity"]))
    assert ".Order that" in refusal(source, InMemorySaver())["t"]


def test_an_object_that_an_older_langgraph_stored_as_json_is_checked_too(opened):
    source = opened("sqlite")
    say(line(source, Plain, {"reply": says("ok")}), 0)
    stored = json.dumps([{"lc": 2, "type": "constructor", "id": ["shop", "Order"], "kwargs": {"count": 2}}])
    source.conn.execute("UPDATE writes SET type = 'json', value = ? WHERE channel = 'log'", [stored.encode()])
    assert "holds a shop.Order that" in refusal(source, InMemorySaver())["t"]


@pytest.mark.parametrize("lacking", ["source", "target"])
@either_way
def test_a_pickled_value_refuses_only_its_own_thread(opened, ends, lacking):
    source, target = map(opened, ends)
    source.serde = target.serde = pickling = JsonPlusSerializer(pickle_fallback=True)
    say(chat(source), "first")
    transfer(source, target)
    say(chat(source), Fraction(1, 3))
    say(chat(source), "plain", to=config("other"))
    saver = {"source": source, "target": target}[lacking]
    saver.serde = JsonPlusSerializer()
    refused = refusal(source, target)
    assert list(refused) == ["t"]
    assert f"the {lacking}'s serde cannot" in refused["t"]
    assert chat(target).get_state(config()).values["log"] == ["first", "ok"]
    assert chat(target).get_state(config("other")).values["log"] == ["plain", "ok"]
    saver.serde = pickling
    transfer(source, target)
    assert chat(target).get_state(config()).values["log"][2] == Fraction(1, 3)


def test_a_transcript_is_refused(opened):
    channel = pytest.importorskip("langgraph.channels.transcript").TranscriptChannel
    state = TypedDict("State", {"log": Annotated[list, channel(list)]})  # noqa: UP013
    source = InMemorySaver()
    say(line(source, state, {"reply": says("ok")}), "hi")
    assert "TranscriptChannel" in refusal(source, opened("foundry"))["t"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"thread_ids": "abc"}, "not one string"),
        ({"source": nullcontext()}, "`with` block"),
        ({"max_concurrency": 0}, "1 or more"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        transfer(**{"source": InMemorySaver(), "target": InMemorySaver()} | arguments)

"""`crash_runs` on real graphs: its points, what a crash leaves behind, and how the next process goes on."""

import asyncio
import itertools
import operator
import threading
import time
from functools import partial
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt

from foundry_saver import (
    ConfigurationError,
    CrashRunError,
    FoundryCheckpointSaver,
    FoundryStore,
    acrash_runs,
    acting_as,
    crash_runs,
)
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, fan, line, says
from foundry_saver.testing.crashes.storage import MortalSaver
from tests.releases import IS_OLDEST_LANGGRAPH

START_INPUT = {"log": ["in"]}
REFUND = [START_INPUT, Command(resume="yes")]
RESTARTING = ", then restarting the turn"


@pytest.fixture(params=["sync", "async"])
def runs(request):
    """Iterate over `crash_runs`, or over its twin."""

    def through_the_twin(*arguments, **options):
        twin = acrash_runs(*arguments, **options)
        with asyncio.Runner() as runner:
            while run := runner.run(next_of(twin)):
                yield run

    async def next_of(twin):
        return await anext(twin, None)

    return crash_runs if request.param == "sync" else through_the_twin


@pytest.fixture
def resumed(runs):
    """Do as `runs` does, but only ever resume."""
    return partial(runs, recovery="resume")


def refunds(payments):
    def charge(state):
        payments.append(1)
        return {"log": ["charged"]}

    return lambda saver: line(saver, Plain, {"approve": asks("ok?"), "charge": charge})


def writes_of(found):
    return [run.point.replace("before storing ", "") for run in found[1::2]]


def repeats(found):
    return {run.point: run.repeated for run in found if run.repeated}


def test_a_charge_is_repeated_only_where_its_result_was_not_stored(resumed):
    found, doubled, payments = [], [], []
    for run in resumed(refunds(payments), REFUND):
        assert run.state == {"log": ["in", "yes", "charged"]}, run.point
        found.append(run)
        doubled += [run.point] * (len(payments) - 1)
        payments.clear()
    assert found[0].point == "no crash"
    assert writes_of(found) == [
        "turn 1, the input",
        "turn 1, the result of `__start__`",
        "turn 1, the checkpoint of step 0",
        "turn 1, the pause of `approve`",
        "turn 2, the answer",
        "turn 2, the result of `approve`",
        "turn 2, the checkpoint of step 1",
        "turn 2, the result of `charge`",
        "turn 2, the checkpoint of step 2",
    ]
    assert [run.point for run in found[2::2]] == [run.point.replace("before", "after") for run in found[1::2]]
    assert doubled == ["turn 2, before storing the result of `charge`"]
    assert repeats(found) == {
        "turn 2, before storing the result of `approve`": {"approve"},
        "turn 2, before storing the result of `charge`": {"charge"},
    }


def test_a_restart_repeats_a_charge_wherever_the_crash_follows_it(runs):
    doubled, payments = [], []
    for run in runs(refunds(payments), REFUND, recovery="restart"):
        assert run.state == {"log": ["in", "yes", "charged"]}, run.point
        assert ("charge" in run.repeated) == (len(payments) == 2), run.point
        doubled += [run.point.removesuffix(RESTARTING)] * (len(payments) - 1)
        payments.clear()
    assert doubled == [
        "turn 2, before storing the result of `charge`",
        "turn 2, after storing the result of `charge`",
        "turn 2, before storing the checkpoint of step 2",
        "turn 2, after storing the checkpoint of step 2",
    ]


def test_keep_last_spares_the_checkpoint_that_a_finished_turn_restarts_from():
    def make_graph(saver):
        return line(saver, Plain, {"a": says("a"), "b": says("b")})

    point = "turn 2, after storing the checkpoint of step 6" + RESTARTING
    (run,) = crash_runs(make_graph, [{"log": []}] * 3, only=point, keep_last=1)
    assert run.state == {"log": ["a", "b"] * 3}


def test_by_default_each_crash_is_recovered_from_in_both_ways():
    point = "turn 2, before storing the answer"
    assert [(run.point, run.recovery) for run in crash_runs(refunds([]), REFUND, limit=1)] == [
        ("no crash", None),
        (point, "resume"),
        (point + RESTARTING, "restart"),
    ]


def test_async_durability_repeats_all_that_ran_ahead_of_a_slow_write(resumed):
    found = list(
        resumed(
            lambda saver: line(saver, Plain, {"a": says("a"), "b": says("b")}),
            [START_INPUT],
            durability="async",
        )
    )
    assert all(run.state == {"log": ["in", "a", "b"]} for run in found)
    assert ["".join(sorted(run.repeated)) for run in found[1:]] == ["ab"] * 7 + ["b"] * 4 + [""] * 3


def test_exit_durability_repeats_the_whole_turn():
    found = list(crash_runs(refunds([]), REFUND, durability="exit", recovery="resume"))
    assert all(run.state == {"log": ["in", "yes", "charged"]} for run in found)
    assert repeats(found) == {"turn 2, before storing the checkpoint of step 2": {"approve", "charge"}}


def test_only_replays_one_run_with_no_other_side_effects(runs):
    point, payments = "turn 2, before storing the result of `charge`", []
    (run,) = runs(refunds(payments), REFUND, only=point)
    assert (run.point, run.repeated, payments) == (point, {"charge"}, [1, 1])
    (run,) = runs(refunds([]), REFUND, only=point + RESTARTING)
    assert (run.recovery, run.repeated) == ("restart", {"approve", "charge"})
    assert [run.repeated for run in runs(refunds([]), REFUND, only="no crash")] == [set()]


def test_each_process_gets_a_graph_and_a_saver_of_its_own():
    savers = []

    def make_graph(saver):
        savers.append(saver)
        return refunds([])(saver)

    for run in crash_runs(make_graph, REFUND, limit=2):
        assert len(set(map(id, savers))) == len(savers) == (1 if run.point == "no crash" else 2)
        savers.clear()


def test_no_handler_or_retry_goes_on_after_its_subgraph_has_died(runs):
    events = []

    def outer(state):
        try:
            line(None, Plain, {"a": says("a"), "b": lambda state: events.append("b")}).invoke(state)
        except Exception:
            events.append("handled")
        events.append("went on")

    def make_graph(saver):
        events.append("process")
        builder = StateGraph(Plain).add_node(outer, retry_policy=RetryPolicy(retry_on=lambda _: True))
        return builder.add_edge(START, "outer").compile(saver)

    for point, before_the_crash in [("result of `a`", []), ("checkpoint of step 2", ["b"])]:
        events.clear()
        list(runs(make_graph, [START_INPUT], only=f"turn 1, before storing the {point} in `outer`"))
        assert events[: events.index("process", 1)] == ["process", *before_the_crash]


class Late(BaseCallbackHandler):
    """A node's thread starts late, as on a busy machine, before `crash_runs` can learn of its task."""

    def __init__(self, node):
        self.node = node

    run_inline = True

    def on_chain_start(self, *_, name=None, **__):
        time.sleep(0.02 * (name == self.node))


def test_parallel_writes_have_the_same_points_and_outcomes_whichever_node_starts_first(resumed):
    def make_graph(saver):
        return fan(saver, Plain, {name: says(name) for name in "ab"})

    found, again = (list(resumed(make_graph, [START_INPUT], config={"callbacks": [Late(n)]})) for n in "ab")
    assert found == again
    assert all(run.state == {"log": ["in", "a", "b"]} for run in found)
    assert repeats(found) == {
        "turn 1, before storing the result of `a`": {"a"},
        "turn 1, before storing the result of `b`": {"b"},
    }


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_write_that_is_overtaken_by_later_ones_changes_no_outcome(monkeypatch, durability):
    def sweep():
        return list(crash_runs(refunds([]), REFUND, durability=durability, recovery="resume"))

    def late_put_writes(saver, config, writes, task_id, task_path=""):
        time.sleep(0.01)
        put_writes(saver, config, writes, task_id, task_path)

    expected, put_writes = sweep(), MortalSaver.put_writes
    monkeypatch.setattr(MortalSaver, "put_writes", late_put_writes)
    assert sweep() == expected


def test_more_sends_than_langgraph_has_threads():
    def make_graph(saver):
        builder = StateGraph(Plain).add_node(
            "work", lambda number: time.sleep(0.05 * (not number)) or {"log": [number]}
        )
        return builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(40)]).compile(
            saver
        )

    found = list(crash_runs(make_graph, [{"log": []}], limit=2, recovery="resume"))
    assert [run.state["log"] for run in found] == [list(range(40))] * 3
    assert found[1].point == "turn 1, before storing the result of `work` (Send 9)"


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_subgraph(runs, checkpointer):
    def make_graph(saver):
        inner = line(checkpointer, Plain, {"a": says("a"), "charge": says("charged")})
        return line(saver, Plain, {"pay": inner})

    found = list(runs(make_graph, [{"log": []}], recovery="resume"))
    assert all(run.state == {"log": ["a", "charged"]} for run in found)
    point = "turn 1, before storing the result of `charge` in `pay`"
    assert repeats(found).get(point) == {"charge"}


def test_two_calls_of_a_subgraph_that_asks_inside_a_subgraph():
    def make_graph(saver):
        form = line(None, Plain, {"ask": asks("?")})

        def twice(state):
            return {
                "log": form.invoke({"log": []})["log"]
                + line(None, Plain, {"b": says("b")}).invoke({"log": []})["log"]
            }

        return line(saver, Plain, {"outer": line(None, Plain, {"twice": twice})})

    found = list(crash_runs(make_graph, [{"log": []}, Command(resume="a")], recovery="resume"))
    assert all(run.state == {"log": ["a", "b"]} for run in found)
    assert len({run.point for run in found}) == len(found)
    assert "turn 2, the result of `b` in `twice` in `outer` (subgraph 2)" in writes_of(found)


REPEATS_WRITES = pytest.mark.xfail(
    IS_OLDEST_LANGGRAPH, reason="LangGraph keeps the abandoned writes too", raises=AssertionError, strict=True
)


@pytest.mark.parametrize("durability", ["sync", "async", pytest.param("exit", marks=REPEATS_WRITES)])
def test_a_delta_channel_over_several_turns(durability):
    def make_graph(saver):
        return line(saver, delta_state(3), {"reply": says("ok")})

    for run in crash_runs(make_graph, [{"log": [0]}, {"log": [1]}], durability=durability):
        assert run.state == {"log": [0, "ok", 1, "ok"]}, run.point


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_node_that_asks_twice_gets_each_answer_once(durability):
    inputs = [{"log": []}, Command(resume="a"), Command(resume="b")]
    for run in crash_runs(
        lambda saver: line(saver, Plain, {"form": asks("1?", "2?")}), inputs, durability=durability
    ):
        # On a restart, LangGraph takes the answer that is sent again for the answer to the second question.
        is_misread = run.point == "turn 2, after storing the pause of `form`" + RESTARTING
        assert run.state == {"log": ["a", "a" if is_misread else "b"]}, run.point


def test_parallel_questions_are_answered_by_their_ids():
    def answers(state):
        return Command(resume={each.id: each.value.upper() for each in state.interrupts})

    for run in crash_runs(
        lambda saver: fan(saver, Plain, {"a": asks("a"), "b": asks("b")}), [{"log": []}, answers]
    ):
        assert run.state == {"log": ["A", "B"]}, run.point


@pytest.mark.parametrize("durability", ["sync", pytest.param("exit", marks=REPEATS_WRITES)])
def test_an_answer_that_was_stored_is_not_sent_to_the_next_question(durability):
    def answers(state):
        return Command(resume={each.id: each.value.upper() for each in state.interrupts})

    def make_graph(saver):
        return fan(saver, Plain, {"form": line(None, Plain, {"ask": asks("a", "b")}), "other": asks("c")})

    for run in crash_runs(
        make_graph, [{"log": []}, answers, answers], durability=durability, recovery="resume"
    ):
        assert run.state == {"log": ["A", "B", "C"]}, run.point


def test_a_crash_in_one_subgraph_lets_the_one_beside_it_finish_however_slow(resumed):
    def make_graph(saver):
        def slow(state):
            time.sleep(0.03)

        quick = line(None, Plain, {"a": says("a"), "b": says("b")})
        return fan(saver, Plain, {"quick": quick, "slow": line(None, Plain, {"c": slow, "d": says("d")})})

    (run,) = resumed(make_graph, [{"log": []}], only="turn 1, before storing the result of `a` in `quick`")
    assert (run.state, run.repeated) == ({"log": ["a", "b", "d"]}, {"a"})


def test_recovery_does_not_step_over_a_breakpoint():
    def make_graph(saver):
        return line(saver, Plain, {"a": says("a"), "b": says("b")}).builder.compile(
            saver, interrupt_before=["b"]
        )

    for run in crash_runs(make_graph, [{"log": []}]):
        assert run.state == {"log": ["a"]}, run.point


def test_a_loop_names_its_later_steps():
    class Counted(TypedDict):
        count: Annotated[int, operator.add]

    def make_graph(saver):
        builder = StateGraph(Counted).add_node("add", lambda _: {"count": 1}).add_edge(START, "add")
        return builder.add_conditional_edges("add", lambda state: ["add"] * (state["count"] < 2)).compile(
            saver
        )

    found = list(crash_runs(make_graph, [{"count": 0}], recovery="resume"))
    assert repeats(found) == {
        "turn 1, before storing the result of `add`": {"add"},
        "turn 1, before storing the result of `add` (step 2)": {"add"},
    }


def test_an_entrypoint():
    @task
    def charge(answer):
        return f"charged on {answer}"

    def make_graph(saver):
        @entrypoint(checkpointer=saver)
        def refund(order):
            return charge(interrupt(order)).result()

        return refund

    found = list(crash_runs(make_graph, ["order 7", Command(resume="yes")]))
    assert {run.state for run in found} == {"charged on yes"}
    assert "charge" in repeats(found)["turn 2, before storing the result of `charge` (call 1) in `refund`"]
    assert repeats(found)["turn 2, after storing the result of `charge` (call 1) in `refund`"] == {"refund"}


async def test_an_async_entrypoint():
    @task
    async def double(number):
        return 2 * number

    def make_graph(saver):
        @entrypoint(checkpointer=saver)
        async def both(numbers):
            return await asyncio.gather(*map(double, numbers))

        return both

    found = [run async for run in acrash_runs(make_graph, [[1, 2]], recovery="resume")]
    assert all(run.state == [2, 4] for run in found)
    assert "turn 1, the result of `double` (call 2) in `both`" in writes_of(found)


@pytest.mark.parametrize("is_the_fixture", [False, True])
def test_a_store_is_empty_in_each_run_outlives_the_crash_and_is_a_place_to_crash(
    resumed, state_root, request, is_the_fixture
):
    store = request.getfixturevalue("foundry_store") if is_the_fixture else FoundryStore()

    def count(state):
        visits = store.get(("visits",), "all")
        store.put(("visits",), "all", {"count": visits.value["count"] + 1 if visits else 1})

    def make_graph(saver):
        # Neither a retry nor a handler may outlive the process.
        builder = StateGraph(Plain).add_node(count, retry_policy=RetryPolicy(retry_on=lambda _: True))
        return builder.add_edge(START, "count").compile(saver, store=store)

    counts = {run.point: run.memories[0].value["count"] for run in resumed(make_graph, [START_INPUT])}
    assert counts["turn 1, before storing a memory in `count`"] == 1
    assert [point for point, count in counts.items() if count != 1] == [
        "turn 1, after storing a memory in `count`",
        "turn 1, before storing the result of `count`",
    ]
    assert not state_root.exists()


def test_a_store_with_storage_of_its_own_is_refused(foundry_emulator):
    with FoundryStore(endpoint=foundry_emulator.endpoint, transport=foundry_emulator.transport()) as store:
        sweep = crash_runs(lambda saver: refunds([])(saver).copy({"store": store}), REFUND)
        with pytest.raises(ConfigurationError, match="pile up"):
            next(sweep)


def test_a_store_on_a_thread_of_the_nodes_own_is_redirected_too(state_root):
    def note(state):
        (thread := threading.Thread(target=FoundryStore().put, args=(("notes",), "k", {}))).start()
        thread.join()

    def make_graph(saver):
        return line(saver, Plain, {"note": note}).copy({"store": FoundryStore()})

    (run,) = crash_runs(make_graph, [START_INPUT], only="no crash")
    assert ([memory.key for memory in run.memories], state_root.exists()) == (["k"], False)


async def test_two_sweeps_side_by_side_share_no_memories():
    store = FoundryStore()

    async def sweep(key):
        async def note(state):
            await store.aput(("notes",), key, {})

        def make_graph(saver):
            return line(saver, Plain, {"note": note}).copy({"store": store})

        return {
            item.key async for run in acrash_runs(make_graph, [START_INPUT], limit=3) for item in run.memories
        }

    assert await asyncio.gather(sweep("a"), sweep("b")) == [{"a"}, {"b"}]


def test_config_context_and_settings_reach_the_graph():
    seen = set()

    class Handler(BaseCallbackHandler):
        def on_chain_start(self, *_, **__):
            seen.add("callback")

    def node(state, config, runtime):
        seen.add((config["configurable"]["thread_id"], runtime.context))

    def make_graph(saver):
        assert isinstance(saver, FoundryCheckpointSaver)
        seen.add(saver.serde)
        return line(saver, Plain, {"node": node})

    serde = FoundryCheckpointSaver().serde.__class__()
    config = {"configurable": {"thread_id": "mine"}, "callbacks": [Handler()]}
    list(crash_runs(make_graph, [START_INPUT], config=config, context="ada", serde=serde, limit=1))
    assert seen == {"callback", ("mine", "ada"), serde}


def test_a_thread_id_at_the_top_of_the_config_is_used_as_invoke_uses_it():
    def make_graph(saver):
        return line(saver, Plain, {"a": lambda state, config: {"log": [config["configurable"]["thread_id"]]}})

    found = crash_runs(make_graph, [{"log": []}], config={"thread_id": "mine"}, limit=1)
    assert [run.state for run in found] == [{"log": ["mine"]}] * 3


@pytest.mark.parametrize("limit", [1, 3, 12, 100])
def test_a_limit_spreads_its_points_over_every_turn_and_both_sides(limit):
    points = [run.point for run in crash_runs(refunds([]), REFUND, limit=limit, recovery="resume")][1:]
    assert len(set(points)) == len(points) == min(limit, 18)
    for words in ("turn 1", "turn 2", "before", "after"):
        assert sum(words in point for point in points) >= len(points) // 3


def test_a_failure_inside_the_graph_names_its_point(runs):
    calls = []

    def charge(state):
        calls.append(1)
        if len(calls) > 1:
            raise ValueError("already charged")

    with pytest.raises(CrashRunError, match=r"result of `charge`: .* ValueError: already charged") as raised:
        for _ in runs(lambda saver: line(saver, Plain, {"charge": charge}), [START_INPUT]):
            calls.clear()
    assert raised.value.point == "turn 1, before storing the result of `charge`"
    assert isinstance(raised.value.__cause__, ValueError)


def test_a_point_that_is_never_reached_is_reported():
    names = itertools.chain(["first"], itertools.repeat("later"))
    with pytest.raises(CrashRunError, match=r"result of `first`.* never reached"):
        list(crash_runs(lambda saver: line(saver, Plain, {next(names): says("a")}), [START_INPUT]))
    with pytest.raises(CrashRunError, match="misspelt"):
        list(crash_runs(refunds([]), REFUND, only="turn 2, before storing the result of charge"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": START_INPUT}, "inputs must be a list"),
        ({"inputs": []}, "inputs must be a list"),
        ({"make_graph": refunds([])(None)}, "make_graph must be a function"),
        (
            {"make_graph": lambda saver: refunds([])(FoundryCheckpointSaver())},
            "with the saver that it is given",
        ),
        ({"make_graph": lambda saver: StateGraph(Plain)}, "with the saver that it is given"),
        ({"durability": "synch"}, "durability must be one of"),
        ({"limit": 0}, "limit must be"),
        ({"only": 3}, "only must be"),
        ({"only": "before storing the input"}, "only must be"),
        ({"recovery": "both"}, "recovery must be"),
        ({"keep_last": 0}, "keep_last"),
        ({"endpoint": "https://127.0.0.1/api/projects/p"}, "endpoint cannot be given"),
    ],
)
def test_a_wrong_argument_is_named(changes, message):
    with pytest.raises((ConfigurationError, CrashRunError), match=message):
        next(crash_runs(**{"make_graph": refunds([]), "inputs": REFUND} | changes))


def test_a_real_project_in_the_environment_is_left_alone(monkeypatch, foundry_server, foundry_emulator):
    for name, value in foundry_server.environment().items():
        monkeypatch.setenv(name, value)
    store = FoundryStore()
    graph = line(None, Plain, {"note": lambda state: store.put(("notes",), "k", {})})
    assert (
        len(list(crash_runs(lambda saver: graph.copy({"checkpointer": saver}), [START_INPUT], limit=1))) == 3
    )
    assert len(foundry_emulator.journal) == 0


def test_memories_to_start_with_are_not_put_again_after_the_crash(resumed):
    store = FoundryStore()

    def debit(state):
        store.put(("accounts",), "ada", {"balance": store.get(("accounts",), "ada").value["balance"] - 10})

    def make_graph(saver):
        store.put(("accounts",), "ada", {"balance": 100})
        return line(saver, Plain, {"debit": debit}).copy({"store": store})

    assert {run.memories[0].value["balance"] for run in resumed(make_graph, [START_INPUT])} == {90, 80}


def test_the_memories_are_those_of_every_store_and_user():
    def note(state):
        for user in ("ann", "bob"):
            with acting_as(user_id=user):
                FoundryStore().put(("notes",), user, {})
        FoundryStore(store_name_prefix="shared", user_isolation=False).put(("notes",), "all", {})

    (run,) = crash_runs(lambda saver: line(saver, Plain, {"note": note}), [START_INPUT], only="no crash")
    assert sorted(memory.key for memory in run.memories) == ["all", "ann", "bob"]

"""A thread's status, and what became of each interrupt and error."""

import os
import sys
import threading

import pytest
from langgraph.channels import EphemeralValue, LastValue
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Send, interrupt

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import Plain, asks, fan, line, says
from tests.commands import run
from tests.saver.stored_threads import command, config, listed, report
from tests.saver.tools.inspection.looking import look, questions

YES = Command(resume="yes")


@pytest.fixture
def send(emulator):
    """Run a graph, and return the thread's statuses."""

    def send(graph, given, where=None, **options):
        try:
            graph.invoke(given, where or config(), **options)
        except OSError:
            assert "failed" in look(emulator).summary.statuses
        return look(emulator).summary.statuses

    return send


@pytest.fixture(params=[False, True], ids=["in the graph", "in a subgraph"])
def graph_of(request, foundry_saver):
    def graph_of(node):
        return line(
            foundry_saver, Plain, {"work": line(None, Plain, {"inner": node}) if request.param else node}
        )

    return graph_of


def fails(state=None):
    raise OSError("The bank is closed.")


def failing_once(then):
    attempts = iter([fails])
    return lambda state: next(attempts, then)(state)


def asked(emulator):
    """Return the interrupts of the graph's own checkpoints, oldest first."""
    states = look(emulator, history=True).states
    own = [states[each] for each in sorted(states) if not states[each].ns]
    return [(each.value, each.status, each.answer) for state in own for each in questions(state)]


def test_an_answered_interrupt_has_its_answer(send, graph_of, emulator):
    graph = graph_of(asks("Refund?"))
    assert (send(graph, {"log": []}), asked(emulator)) == (["paused"], [("Refund?", "open", None)])
    assert (send(graph, YES), asked(emulator)) == (["finished"], [("Refund?", "answered", "yes")])


def test_a_second_question_is_open_though_the_first_has_its_answer(send, graph_of, emulator):
    graph = graph_of(asks("Refund?", "Sure?"))
    send(graph, {"log": []})
    assert (send(graph, YES), asked(emulator)) == (["paused"], [("Sure?", "open", None)])
    assert questions(look(emulator).latest)[0].earlier_answers == ["yes"]
    assert (send(graph, Command(resume="very")), asked(emulator)) == (
        ["finished"],
        [("Sure?", "answered", "very")],
    )


def test_a_node_that_raises_after_its_approval_has_failed(send, graph_of, emulator):
    graph = graph_of(lambda state: fails(interrupt("Refund?")))
    send(graph, {"log": []})
    assert (send(graph, YES), asked(emulator)) == (["failed"], [("Refund?", "answered", "yes")])


def test_a_node_that_fails_and_then_interrupts_is_paused(send, graph_of):
    graph = graph_of(failing_once(then=asks("Refund?")))
    assert send(graph, {"log": []}) == ["failed"]
    assert send(graph, None) == ["paused"]
    assert send(graph, YES) == ["finished"]


def test_a_node_that_fails_after_one_answer_and_then_asks_again_is_paused(send, graph_of, emulator):
    pay = failing_once(then=asks("Sure?"))
    graph = graph_of(lambda state: pay(interrupt("Refund?")))
    send(graph, {"log": []})
    # LangGraph would give an answer that names no interrupt to the second question too.
    [first] = graph.get_state(config()).interrupts
    assert send(graph, Command(resume={first.id: "yes"})) == ["failed"]
    statuses = send(graph, None)
    if graph.get_state(config()).interrupts[0].id == first.id:
        pytest.skip("This LangGraph gives both questions one ID.")
    assert (statuses, asked(emulator)) == (["paused"], [("Sure?", "open", None)])


def test_a_failure_beside_an_interrupt_shows_both(send, foundry_saver):
    graph = fan(foundry_saver, Plain, {"ask": asks("Refund?"), "pay": failing_once(then=says("paid"))})
    in_turn = config() | {"max_concurrency": 1}  # Otherwise the failure may cancel the other task.
    assert send(graph, {"log": []}, in_turn) == ["failed", "paused"]
    assert send(graph, None) == ["paused"]


def test_one_of_two_interrupts_is_answered(send, foundry_saver, emulator):
    graph = fan(foundry_saver, Plain, {"a": asks("A?"), "b": asks("B?")})
    send(graph, {"log": []})
    first = next(each for each in graph.get_state(config()).interrupts if each.value == "A?")
    assert send(graph, Command(resume={first.id: "yes"})) == ["paused"]
    assert sorted(asked(emulator)) == [("A?", "answered", "yes"), ("B?", "open", None)]
    assert look(emulator).summary.next == ["b"]


def test_a_pause_that_a_replay_left_behind_is_abandoned(send, graph_of, emulator):
    attempts = iter([asks("Refund?")])
    graph = graph_of(lambda state: next(attempts, says("done"))(state))
    send(graph, {"log": []})
    assert send(graph, None, graph.get_state(config()).parent_config) == ["finished"]
    assert asked(emulator) == [("Refund?", "abandoned", None)]
    assert {status for node in look(emulator, history=True).nodes.values() for status in node.statuses} == {
        "abandoned"
    }


def test_a_pause_that_new_input_passed_over_is_abandoned(send, graph_of, emulator):
    graph = graph_of(asks("Refund?"))
    send(graph, {"log": []})
    send(graph, {"log": ["Never mind."]})
    assert [status for _, status, _ in asked(emulator)] == ["abandoned", "open"]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_question_is_answered_though_durability_exit_stores_no_answer(send, graph_of, emulator, by_id):
    graph = graph_of(asks("Refund?"))
    send(graph, {"log": []}, durability="exit")
    [question] = graph.get_state(config()).interrupts
    assert send(graph, Command(resume={question.id: "yes"}) if by_id else YES, durability="exit") == [
        "finished"
    ]
    shown = look(emulator, history=True)
    assert {asked.status for state in shown.states.values() for asked in questions(state)} == {"answered"}
    assert [node.statuses for node in shown.nodes.values() if node.statuses] == []


def test_a_conditional_edge_that_raises_has_failed_and_a_run_does_as_is_said():
    with FoundryCheckpointSaver() as saver:
        builder = StateGraph(Plain).add_node("a", says("a")).add_node("b", says("b")).add_edge(START, "a")
        graph = builder.add_conditional_edges("a", failing_once(then=lambda _: "b")).compile(saver)
        with pytest.raises(OSError, match="closed"):
            graph.invoke({"log": []}, config())
        assert listed()["t"]["statuses"] == ["failed"]
        for flags in ([], ["--diff"]):
            shown = " ".join(command("show", "t", *flags).split())
            assert "a: (failed) \"OSError('The bank is closed.')\"" in shown
            assert "A run goes on without following that edge" in shown
        assert graph.invoke(None, config())["log"] == ["a"]


def test_an_error_is_not_said_to_be_overcome_where_nothing_tells():
    attempts = iter([asks("Refund?"), fails])
    with FoundryCheckpointSaver() as saver:
        graph = line(saver, Plain, {"pay": lambda state: next(attempts)(state)})
        graph.invoke({"log": []}, config())
        with pytest.raises(OSError, match="closed"):
            graph.invoke(None, config())
    assert "nothing tells which came last" in command("show", "t")


def test_a_thread_of_langgraph_0_2_that_waits_for_review_is_not_finished():
    # This is what that release stored at a breakpoint after "draft".
    versions = {"__start__": 2, "log": 3, "start:draft": 3, "draft": 3}
    old = {
        "v": 1,
        "channel_values": {"log": ["draft"], "draft": "draft"},
        "channel_versions": versions,
        "versions_seen": {"__start__": {"__start__": 1}, "draft": {"start:draft": 2}},
        "pending_sends": [],
    }
    with FoundryCheckpointSaver() as saver:
        saver.put(config(), empty_checkpoint() | old, {"source": "loop", "step": 1}, versions)
        graph = line(saver, Plain, {"draft": says("draft"), "review": says("review")})
        assert graph.get_state(config()).next == ("review",)
    command("delete", "--all", "--status", "finished", "--yes")
    assert listed()["t"]["status"] == "unknown"


def test_a_bare_pregel_at_a_breakpoint_is_not_finished(send, foundry_saver):
    graph = Pregel(
        nodes={"echo": NodeBuilder().subscribe_only("given").do(lambda text: text).write_to("said")},
        channels={"given": EphemeralValue(str), "said": LastValue(str)},
        input_channels=["given"],
        output_channels=["said"],
        interrupt_before_nodes=["echo"],
        checkpointer=foundry_saver,
    )
    assert send(graph, {"given": "hello"}) == ["unknown"]
    assert graph.get_state(config()).next == ("echo",)


def test_the_functional_api(send, foundry_saver, emulator):
    @task
    def approve():
        return interrupt("Refund?")

    @entrypoint(checkpointer=foundry_saver)
    def refund(given):
        return approve().result()

    assert send(refund, "order 7") == ["paused"]
    assert look(emulator).summary.next == list(refund.get_state(config()).next) == ["refund"]
    assert send(refund, YES) == ["finished"]
    assert asked(emulator) == [("Refund?", "answered", "yes")]


def test_what_update_state_wrote_is_not_put_down_to_the_node():
    with FoundryCheckpointSaver() as saver:
        graph = line(saver, Plain, {"pay": asks("Refund?")})
        graph.invoke({"log": []}, config())
        paused = graph.get_state(config()).config["configurable"]["checkpoint_id"]
        graph.update_state(config(), {"log": ["by hand"]}, "pay")
    if not all(each["task_path"] for each in report("show", "t", paused)["pending_writes"]):
        pytest.skip("This LangGraph does not mark the writes of update_state.")
    assert "log: ['by hand']\n    from update_state" in command("show", "t", paused)


def test_a_process_that_is_killed_after_the_approval_leaves_the_thread_pending():
    with FoundryCheckpointSaver() as saver:
        line(saver, Plain, {"pay": asks("Refund?")}).invoke({"log": []}, config())
    assert run(sys.executable, "-m", __name__).returncode == 9
    assert (listed()["t"]["status"], listed()["t"]["next"]) == ("pending", ["pay"])
    assert "pay: (answered) 'Refund?'\n  answer: 'yes'" in command("show", "t")


if __name__ == "__main__":
    answer_is_stored = threading.Event()

    class Saver(FoundryCheckpointSaver):
        def put_writes(self, *args):
            super().put_writes(*args)
            answer_is_stored.set()

    def pay(state):
        interrupt("Refund?")
        answer_is_stored.wait(60)
        os._exit(9)

    line(Saver(), Plain, {"pay": pay}).invoke(YES, config())


@pytest.mark.parametrize("goto", ["pay", Send("pay", {"log": []})], ids=["node", "send"])
def test_a_node_that_a_command_went_to_is_left_to_run(foundry_saver, emulator, goto):
    class Killed(BaseException):
        """LangGraph stores no error for this."""

    def pay(state):
        if not attempts:
            attempts.append("killed")
            raise Killed
        return {"log": ["paid"]}

    attempts = []
    builder = StateGraph(Plain).add_node("order", says("ordered")).add_node(pay).add_edge(START, "order")
    graph = builder.compile(foundry_saver)
    graph.invoke({"log": []}, config())
    with pytest.raises(Killed):
        graph.invoke(Command(goto=goto), config())
    summary = look(emulator).summary
    assert (summary.statuses, summary.next) == (["pending"], ["pay"])
    shown = look(emulator)
    assert shown.latest.next == shown.nodes[shown.latest.checkpoint_id].next == ["pay"]
    assert graph.invoke(None, config())["log"] == ["ordered", "paid"]
    graph.invoke(Command(goto=END), config())
    assert look(emulator).summary.statuses == ["finished"]


def test_a_task_whose_error_was_caught_has_not_failed_its_thread(send, foundry_saver):
    @entrypoint(checkpointer=foundry_saver)
    def refund(catches):
        try:
            return task(fails)().result()
        except OSError:
            if not catches:
                raise
            return interrupt("Which order?")

    assert send(refund, True) == ["paused"]
    assert send(refund, YES) == ["finished"]
    assert send(refund, False) == ["failed"]

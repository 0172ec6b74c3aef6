"""On the graphs of tests/differential, all that is shown of a thread is what LangGraph says of it."""

import os

import pytest
from langgraph.errors import EmptyInputError, InvalidUpdateError
from langgraph.types import Command

from tests.differential import cases
from tests.differential.graphs import NodeFailure, Script, compiled, last_nodes, lone_nodes
from tests.releases import IS_OLDEST_LANGGRAPH
from tests.saver.stored_threads import config
from tests.saver.tools.inspection.looking import changes, look, questions


@pytest.mark.parametrize("seed", range(int(os.environ.get("INSPECTOR_SEEDS", "25"))))
def test_a_drawn_thread_is_shown_as_langgraph_tells_it(seed, foundry_emulator, foundry_saver):
    case = cases.draw(seed)
    graph = compiled(case.graph, foundry_saver)
    for number, action in enumerate(each for each in case.actions if isinstance(each, cases.Run)):
        ended_at, outcome = perform(graph, case, action, number)
        check_latest(look(foundry_emulator), graph.get_state(config()), ended_at, outcome)
    check_history(look(foundry_emulator, history=True), graph)


def perform(graph, case, action, number):
    """Return the checkpoint at which a run ended, and its error or the questions that it asked."""
    history = list(graph.get_state_history(config()))
    starts = [each for each in history if each.interrupts] if isinstance(action, cases.Resume) else history
    start = starts[action.back % len(starts)] if starts and action.back is not None else None
    where = {"configurable": dict((start.config if start else config())["configurable"])}
    match action:
        case cases.Update():
            nodes = [node.name for step in case.graph.steps for node in step.nodes]
            graph.update_state(where, {"log": [f"edit {number}"]}, nodes[action.as_node % len(nodes)])
            return None, None
        case cases.Resume():
            asked = graph.get_state(where).interrupts
            if not asked:
                return None, None
            answers = {each.id: f"answer {number}" for each in (asked[:1] if action.only_first else asked)}
            given = Command(resume=answers if asked[1:] else f"answer {number}")
        case cases.Turn():
            given = {"log": [f"turn {number}"], "ask": action.ask, "lap": 0}
        case cases.Replay():
            given = None
    may_fail = list(last_nodes(case.graph))
    failing = may_fail[action.fail % len(may_fail)] if may_fail and action.fail is not None else None
    where["configurable"]["script"], where["recursion_limit"] = Script(failing), 100
    if failing and failing not in lone_nodes(case.graph):
        where["max_concurrency"] = 1
    try:
        result = graph.invoke(given, where, durability=case.settings.durability)
        outcome = sorted(each.value for each in result.get("__interrupt__", ()))
    except NodeFailure as error:
        outcome = error
    except (EmptyInputError, InvalidUpdateError):
        return None, None
    latest = id_of(graph.get_state(config()))
    return (id_of(start) if start and latest == id_of(history[0]) else latest), outcome


def ids(interrupts):
    return {each.id for each in interrupts}


def id_of(snapshot):
    return snapshot.config["configurable"]["checkpoint_id"]


def check_latest(shown, snapshot, ended_at, outcome):
    state, statuses = shown.latest, shown.summary.statuses
    assert state.checkpoint_id == id_of(snapshot)
    expected = snapshot.next
    if IS_OLDEST_LANGGRAPH:  # It takes a stored answer for a result, though the task will run.
        expected = [task.name for task in snapshot.tasks if not task.result]
    for next_nodes in (state.next, shown.summary.next, shown.nodes[state.checkpoint_id].next):
        assert sorted(next_nodes) == sorted(expected)
    assert ("finished" in statuses) == (not snapshot.tasks)
    assert not (shown.summary.refusal or shown.summary.finds_no_state)
    waiting = sorted(each.value for each in questions(state, "open"))
    assert ("paused" in statuses) == bool(waiting)
    # LangGraph goes on listing a question whose task failed after the answer, and an error that was overcome.
    listed = ids(snapshot.interrupts)
    assert ids(questions(state, "open")) <= listed <= ids(questions(state, "open", "answered"))
    if ended_at == state.checkpoint_id:
        assert ("failed" in statuses) == isinstance(outcome, NodeFailure)
        assert isinstance(outcome, NodeFailure) or waiting == outcome


def check_history(shown, graph):
    snapshots = {
        id_of(each): each
        for each in graph.get_state_history(
            config() | {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        )
    }
    assert snapshots.keys() == {id_ for id_, node in shown.nodes.items() if not node.ns}
    updated = {node.parent_id for node in shown.nodes.values() if node.source == "update"}
    for id_, snapshot in snapshots.items():
        state, node = shown.states[id_], shown.nodes[id_]
        assert sorted(each.value for each in questions(state)) == sorted(
            each.value for each in snapshot.interrupts
        )
        assert {task.task_id for task in state.tasks if task.error} == {
            task.id for task in snapshot.tasks if task.error
        }
        names = {each.id: each.name for each in snapshot.tasks}
        ran = {each.task_id for each in state.pending_writes if each.task_path and not each.is_update}
        for task in (task for task in state.tasks if task.task_id in names):
            # `update_state` writes under a task's ID but not under its path, which alone names the node.
            is_update = id_ in updated and task.task_id not in ran
            assert task.node == (None if is_update else names[task.task_id])
        if state is not shown.latest:
            assert sorted(state.next) == sorted(node.next) == sorted(snapshot.next)
            assert "paused" not in node.statuses
            assert not questions(state, "open")
        before = snapshots[state.parent_id].values if state.parent_id else {}
        for channel in ("log", "notes"):
            assert value_of(state, channel) == snapshot.values.get(channel, [])
            assert changed(before.get(channel, []), channel, shown.diffs[id_]) == snapshot.values.get(
                channel, []
            )


def value_of(state, channel):
    if delta := state.delta_channels.get(channel):
        return [each for part in [delta.stored_value or [], *delta.writes_since] for each in part]
    return state.values.get(channel, [])


def changed(entries, channel, diff):
    """Apply the changes that are shown to the parent's value."""
    for change in changes(diff):
        match change.kind, change.path:
            case _, [name, *_] if name != channel:
                pass
            case "written", _:
                entries = [*entries, *change.after]
            case "added", [_, index]:
                entries = [*entries[:index], change.after, *entries[index:]]
            case "added" | "snapshot", [_]:
                entries = change.after
            case _:
                pytest.fail(f"These graphs only add to their lists, yet {change} is shown.")
    return entries

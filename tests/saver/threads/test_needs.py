"""A run from a checkpoint is right, or raises before it stores anything. Within `keep_last` it is right."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.types import Command

from foundry_emulator import Clock, Emulator
from foundry_saver import DamagedThreadError, FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, extend, fan, line, says
from foundry_saver.threads import scan
from tests.saver.stored import format_1_replays
from tests.saver.threads.graphs import CONFIG, DAY, STATES, pinned, stored_ids, with_notebook


def note(graph, *words):
    for word in words:
        graph.invoke({"word": word}, CONFIG)
        graph.checkpointer.close()


def before_notes(graph):
    """Return the configs of the checkpoints from which the subgraph was called, newest first."""
    return [each.config for each in graph.get_state_history(CONFIG) if each.next == ("note",)]


@STATES
@pytest.mark.parametrize(("back", "held"), [(0, "abc"), (1, "ab"), (2, "a")])
def test_a_replay_within_keep_last_has_the_state_of_its_subgraph(new_saver, state, back, held):
    note(graph := with_notebook(new_saver(keep_last=10), state), *"abc")
    assert graph.invoke(None, before_notes(graph)[back])["held"] == list(held)


@STATES
@pytest.mark.parametrize("update", [False, True])
def test_a_replay_whose_subgraph_has_expired_is_refused(new_saver, emulator, state, update):
    graph = with_notebook(saver := new_saver(item_ttl_seconds=100 * DAY), state, steps=1)
    note(graph, "a")
    emulator.clock.advance(1.5 * DAY)  # This is too soon for a renewal.
    note(graph, "b", "c")
    replayed = before_notes(graph)[1]
    emulator.clock.advance(50 * DAY)
    note(graph, "d")
    emulator.clock.advance(49 * DAY)
    before = stored_ids(saver)
    with pytest.raises(DamagedThreadError, match=r"subgraph 'note'.*Nothing was stored"):
        if update:
            graph.update_state(replayed, {"word": "x"}, as_node="__start__")
        else:
            graph.invoke(None, replayed)
    assert stored_ids(saver) == before
    assert graph.invoke({"word": "e"}, CONFIG)["held"][-1] == "e"


def test_a_replay_of_a_replay_is_not_given_an_older_state_than_it_had(new_saver):
    """The second call b' is a child of a, so its parent does not show that b came between them."""
    graph = with_notebook(saver := new_saver(), steps=1)
    note(graph, "a", "b")
    graph.update_state(graph.get_state(CONFIG).config, {"word": "c"}, as_node="__start__")
    after_b, at_b = graph.get_state(CONFIG).config, before_notes(graph)[1]
    graph.invoke(None, at_b)
    for found in list(saver.list({"configurable": {"thread_id": "t", "checkpoint_ns": "note"}}))[3:6]:
        saver._run(lambda threads, found=found: threads.named("t").delete(f"note/{found.checkpoint['id']}"))
    with pytest.raises(DamagedThreadError, match="subgraph 'note'"):
        graph.invoke(None, after_b)


@pytest.mark.parametrize("loses", [None, "keep_last", "days"])
def test_an_old_pause_in_a_subgraph_is_answered_where_it_stood_or_refused(new_saver, emulator, loses):
    form = line(None, Plain, {"first": asks("1?"), "second": asks("2?")})

    def reply(state):
        return {"log": form.invoke({"log": []})["log"] if state["log"][-1] == "form" else ["ok"]}

    graph = line(
        saver := new_saver(keep_last=3 if loses == "keep_last" else None), delta_state(), {"reply": reply}
    )
    graph.invoke({"log": ["form"]}, CONFIG)
    graph.invoke(Command(resume="one"), CONFIG)
    pause = graph.get_state(CONFIG).config["configurable"]["checkpoint_id"]
    for turn in range(3):
        emulator.clock.advance(16 * DAY * (loses == "days"))
        graph.invoke({"log": [turn]}, CONFIG)
        saver.close()
    with pytest.raises(DamagedThreadError, match="is not in this thread") if loses else nullcontext():
        assert graph.invoke(Command(resume="two"), pinned(pause))["log"] == ["form", "one", "two"]


@STATES
async def test_renew_keeps_a_waiting_thread_alive(new_saver, emulator, state):
    form = line(None, Plain, {"first": asks("1?"), "second": asks("2?")})
    nodes = {"greet": says("hi"), "form": lambda state: {"log": form.invoke({"log": []})["log"]}}
    graph = line(new_saver(), state, nodes)
    graph.invoke({"log": []}, CONFIG)
    graph.invoke(Command(resume="one"), CONFIG)
    emulator.clock.advance(29 * DAY)
    assert new_saver().renew(["t", "never used"]) == ["t"]
    emulator.clock.advance(29 * DAY)
    assert await new_saver().arenew(["t"]) == ["t"]
    emulator.clock.advance(29 * DAY)
    assert line(new_saver(), state, nodes).invoke(Command(resume="two"), CONFIG)["log"] == [
        "hi",
        "one",
        "two",
    ]
    emulator.clock.advance(31 * DAY)
    assert new_saver().renew(["t"]) == []


def test_a_reload_shows_what_a_task_added_when_it_ran_again(new_saver):
    result = format_1_replays.rerun_a_task(new_saver())
    assert format_1_replays.beside_a_pause(new_saver()).get_state(format_1_replays.RERUN).values == result


def test_an_update_as_a_finished_task_keeps_its_second_delta_channel(new_saver):
    """LangGraph stores the update under that task's id, at indexes that go beyond the task's own."""
    channel = Annotated[list, DeltaChannel(extend)]
    state = TypedDict("State", {"log": channel, "notes": channel})  # noqa: UP013
    nodes = {"work": says("done"), "ask": asks("Approve?")}
    graph = fan(new_saver(), state, nodes)
    graph.invoke({"log": ["hi"], "notes": ["old"]}, CONFIG)
    graph.update_state(CONFIG, {"log": ["edit"], "notes": ["new"]}, as_node="work")
    assert fan(new_saver(), state, nodes).get_state(CONFIG).values["notes"] == ["old", "new"]


def test_a_stored_replay_and_rerun_open_whole(tmp_path):
    stored = format_1_replays
    database = shutil.copy(Path(stored.__file__).with_suffix(".db"), tmp_path)
    with (
        Emulator(database, clock=Clock.manual()) as emulator,
        FoundryCheckpointSaver(transport=emulator.transport()) as saver,
    ):
        entries = [
            each
            for name in ("t", "rerun")
            for each in saver._run(lambda all_, name=name: scan(all_.named(name)))
        ]
        assert {"after", "adds"} <= {tag for entry in entries for tag in entry.tags}
        assert stored.beside_a_pause(saver).get_state(stored.RERUN).values["notes"] == ["noted"]
        assert with_notebook(saver, steps=1).invoke({"word": "c"}, CONFIG)["held"] == ["a", "b", "c"]

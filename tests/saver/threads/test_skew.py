"""Checkpoint IDs come from each replica's own clock, which may be behind another's."""

import time
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import id as langgraph_ids

from foundry_saver import ConfigurationError
from foundry_saver.testing.checks.graphs import line, says, transcript
from tests.saver.threads.graphs import CONFIG, STATES, stored_ids


@pytest.fixture
def set_skew(emulator, monkeypatch):
    """Make LangGraph's IDs follow the emulator's clock, so many seconds behind it."""
    began, began_ns = emulator.clock.now(), time.time_ns()

    def behind(seconds):
        def time_ns():
            return began_ns + int((emulator.clock.now() - began - seconds) * 1e9)

        monkeypatch.setattr(langgraph_ids, "time", SimpleNamespace(time_ns=time_ns))
        monkeypatch.setattr(langgraph_ids, "_last_v6_timestamp", None)

    behind(0)
    return behind


def replica(saver, state):
    return line(saver, state, {"reply": says("ok")})


@STATES
def test_a_small_skew_is_waited_out(new_saver, emulator, set_skew, state):
    replica(new_saver(), state).invoke({"log": [0]}, CONFIG)
    set_skew(2)
    began = emulator.clock.now()
    replica(new_saver(), state).invoke({"log": [1]}, CONFIG)
    assert emulator.clock.now() - began == pytest.approx(2, abs=0.1)
    assert replica(new_saver(), state).get_state(CONFIG).values["log"] == transcript(2)


@STATES
@pytest.mark.parametrize("back", [0, 3], ids=["latest", "earlier"])
@pytest.mark.parametrize("method", ["invoke", "update_state"])
def test_a_fork_just_after_another_replicas_turn_is_the_latest(
    new_saver, emulator, set_skew, state, method, back
):
    for turn in range(2):
        emulator.clock.advance(60)
        replica(new_saver(), state).invoke({"log": [turn]}, CONFIG)
    set_skew(3)
    graph = replica(new_saver(), state)
    start = list(graph.get_state_history(CONFIG))[back]
    getattr(graph, method)(
        **{"config": start.config, "input" if method == "invoke" else "values": {"log": ["fork"]}}
    )
    log = replica(new_saver(), state).get_state(CONFIG).values["log"]
    assert log == [*start.values["log"], "fork", *["ok"] * (method == "invoke")]


@STATES
@pytest.mark.parametrize("method", ["invoke", "update_state"])
def test_a_large_skew_is_refused_with_its_cure(new_saver, set_skew, state, method):
    replica(saver := new_saver(), state).invoke({"log": [0]}, CONFIG)
    before = stored_ids(saver)
    set_skew(60)
    graph = replica(new_saver(), state)
    with pytest.raises(ConfigurationError, match=r"60\.0 seconds ahead.*Synchronize the clocks"):
        graph.invoke({"log": [1]}, CONFIG) if method == "invoke" else graph.update_state(CONFIG, {"log": [1]})
    assert stored_ids(saver) == before
    assert replica(new_saver(), state).get_state(CONFIG).values["log"] == transcript(1)


@STATES
def test_a_pinned_run_goes_on_and_no_prune_deletes_it(new_saver, set_skew, state):
    graph = replica(saver := new_saver(keep_last=1), state)
    graph.invoke({"log": [0]}, CONFIG)
    pin = graph.get_state(CONFIG).config
    set_skew(60)
    for turn in (1, 2):
        *_, last = graph.stream({"log": [turn]}, pin, stream_mode="checkpoints")
        pin = last["config"]
        saver.prune(["t"])
    assert replica(new_saver(), state).get_state(pin).values["log"] == transcript(3)

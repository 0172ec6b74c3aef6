"""A thread is whole for 98% of its TTL after its last run. After that it is whole or gone."""

import pytest
from langchain_core.runnables import ensure_config
from langgraph.types import Command

from foundry_saver import DamagedThreadError, StoreUnavailableError
from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, line, says
from tests.differential.savers import WRAPPERS

from .graphs import CONFIG, DAY, stored_ids, with_notebook

HOUR = 3600


def said(turn):
    return f"{turn:3000}"  # This is long enough to be sealed.


@pytest.mark.parametrize(
    ("days_apart", "idle_days"), [(2.3, 28), (2.3, 29.99), (0.7, 29.4), (0.5, 29.4), (0.5, 29.7), (0.5, 30.1)]
)
@pytest.mark.parametrize("kind", ["delta", "subgraph"])
def test_an_idle_thread_is_whole_or_gone(new_saver, emulator, caplog, kind, idle_days, days_apart):
    def turn(number, *, enters=True):
        if kind == "delta":
            return chat(new_saver()).invoke({"log": [said(number)]}, CONFIG)["log"][::2]
        graph = with_notebook(new_saver(), steps=1)
        return graph.invoke({"word": said(number)}, CONFIG, interrupt_before=[] if enters else ["note"]).get(
            "held"
        )

    turn(0)
    turn(1)
    emulator.clock.advance(days_apart * DAY)
    turn(2, enters=False)
    emulator.clock.advance(idle_days * DAY)
    is_there = new_saver().get_tuple(CONFIG) is not None
    assert is_there or idle_days > 0.98 * 30
    assert new_saver().renew(["t"]) == ["t"] * is_there
    earlier = [0, 1, 2] if kind == "delta" else [0, 1]
    assert turn(3) == [said(number) for number in [*earlier * is_there, 3]]
    assert ("starts anew" in caplog.text) != is_there
    assert turn(4)[-2:] == [said(3), said(4)]


def test_a_saver_that_remembers_an_expired_segment_does_not_build_on_it(new_saver, emulator):
    graph = chat(new_saver())
    for turn in range(3):
        graph.invoke({"log": [said(turn)]}, CONFIG)
    emulator.clock.advance(12 * HOUR)
    graph.invoke({"log": ["short"]}, CONFIG)
    emulator.clock.advance(30 * DAY - 6 * HOUR)
    graph.invoke({"log": ["anew"]}, CONFIG)
    assert chat(new_saver()).get_state(CONFIG).values["log"] == ["anew", "ok"]


def test_a_start_anew_that_is_cut_short_brings_no_older_state_back(new_saver, emulator):
    graph = with_notebook(new_saver(), steps=1)
    graph.invoke({"word": "old"}, CONFIG)
    emulator.clock.advance(12 * HOUR)
    graph.invoke({"word": "unheard"}, CONFIG, interrupt_before=["note"])
    emulator.clock.advance(30 * DAY - 6 * HOUR)
    with emulator.fault("outage", operation="delete_item", nth=2), pytest.raises(StoreUnavailableError):
        graph.invoke({"word": "lost"}, CONFIG)
    assert with_notebook(new_saver(), steps=1).invoke({"word": "new"}, CONFIG)["held"] == ["new"]


def test_a_renewal_goes_on_beside_the_first_node(new_saver, emulator):
    chat(saver := new_saver()).invoke({"log": [said(0)]}, CONFIG)
    chat(saver).invoke({"log": [said(1)]}, CONFIG)
    emulator.clock.advance(DAY)
    with emulator.fault("hold", operation="list_keys", tags={"kind": "segment"}, first=1) as renewal:

        def reply(state):
            renewal.wait()
            renewal.disarm()
            return {"log": ["ok"]}

        line(saver, delta_state(), {"reply": reply}).invoke({"log": [2]}, CONFIG, durability="sync")
    emulator.clock.advance(29.9 * DAY)
    assert len(chat(new_saver()).get_state(CONFIG).values["log"]) == 6


@pytest.mark.parametrize(
    ("state", "durability", "wrapper"),
    [(Plain, "sync", "copies"), (delta_state(), "async", ""), (Plain, "exit", "")],
)
@pytest.mark.parametrize(
    "answer", ["resume", "resume by id", "goto", "update", "two updates", "pinned update"]
)
def test_an_approval_after_expiry_runs_no_node(new_saver, emulator, durability, answer, state, wrapper):
    ran = []

    def runs(name, action):
        return lambda state: ran.append(name) or action(state)

    nodes = {"plan": says("plan"), "ask": asks("Approve?"), "pay": says("paid")}
    graph = line(
        WRAPPERS[wrapper](saver := new_saver()),
        state,
        {name: runs(name, action) for name, action in nodes.items()},
    )
    [question] = graph.invoke({"log": []}, CONFIG)["__interrupt__"]
    pin = graph.get_state(CONFIG).config
    emulator.clock.advance(31 * DAY)
    ran.clear()
    given = {
        "resume": Command(resume="yes"),
        "resume by id": Command(resume={question.id: "yes"}),
        "goto": Command(update={"log": ["yes"]}, goto="pay"),
    }.get(answer)
    for _ in range({"update": 1, "pinned update": 1, "two updates": 2}.get(answer, 0)):
        graph.update_state(pin if answer == "pinned update" else CONFIG, {"log": ["yes"]}, as_node="ask")
    before = stored_ids(saver)
    with pytest.raises(DamagedThreadError, match="answers a pause"):
        graph.invoke(given, CONFIG, durability=durability)
    assert (ran, stored_ids(saver)) == ([], before)
    assert graph.invoke({"log": ["again"]}, CONFIG)["log"][-2:] == ["again", "plan"]
    assert graph.invoke(Command(resume="yes"), CONFIG)["log"][-1] == "paid"


def test_a_new_thread_can_be_begun_by_an_update(new_saver):
    graph = line(new_saver(), Plain, {"plan": says("plan"), "pay": says("paid")})
    graph.update_state(CONFIG, {"log": ["seeded"]}, as_node="plan")
    assert graph.invoke(None, CONFIG)["log"] == ["seeded", "paid"]


def test_a_checkpoint_with_no_parent_takes_nothing_from_an_old_thread_that_is_in_use(new_saver, emulator):
    graph = with_notebook(saver := new_saver(), steps=1)
    for word in "abc":
        emulator.clock.advance(15 * DAY)
        graph.invoke({"word": word}, CONFIG)
    latest = saver.get_tuple(CONFIG)
    saver.put(ensure_config(CONFIG), latest.checkpoint, {**latest.metadata, "source": "update"}, {})
    assert graph.invoke({"word": "d"}, CONFIG)["held"] == list("abcd")


def test_a_first_run_renews_what_a_failed_one_left_in_a_subgraph(new_saver, emulator):
    with (
        emulator.fault("outage", tags={"ns": ""}, operation="put_item"),
        pytest.raises(StoreUnavailableError),
    ):
        with_notebook(new_saver(), steps=1).invoke({"word": "early"}, CONFIG, durability="exit")
    emulator.clock.advance(20 * DAY)
    with_notebook(new_saver(), steps=1).invoke({"word": "unheard"}, CONFIG, interrupt_before=["note"])
    emulator.clock.advance(20 * DAY)
    assert with_notebook(new_saver(), steps=1).invoke({"word": "late"}, CONFIG)["held"] == ["early", "late"]

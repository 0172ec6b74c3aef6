"""Upkeep assumes that other runs are going on, here and in other processes."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command

from foundry_saver import ConfigurationError, DamagedThreadError, acting_as
from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, line, says, transcript
from foundry_saver.testing.checks.series import Series
from foundry_saver.threads import scan
from tests.saver.spy import Spy
from tests.saver.threads.graphs import CONFIG, STATES, apart


class Gate(Spy):
    """A transport that holds back the first request that matches, until it is opened."""

    def __init__(self, emulator, matches):
        super().__init__(emulator)
        self.reached, self.opened, self._matches = threading.Event(), threading.Event(), matches

    async def send(self, request, **options):
        if not self.reached.is_set() and self._matches(request):
            self.reached.set()
            await asyncio.to_thread(self.opened.wait, 30)
        return await super().send(request, **options)


def storing(kind):
    return lambda request: json.loads(request.content or "{}").get("tags", {}).get("kind") == kind


def keys(saver):
    return [entry.key for entry in saver._run(lambda threads: scan(threads.named("t")))]


@pytest.mark.parametrize("hours", [0, 2])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_thread_goes_on_after_a_slow_turn_was_overtaken(new_saver, emulator, durability, hours):
    def reply(state):
        if state["log"][-1] == "slow":
            apart(fast_turns)
        return {"log": ["ok"]}

    def fast_turns():
        emulator.clock.advance(3600 * hours)
        for turn in range(1, 10):
            chat(other := new_saver(keep_last=3)).invoke({"log": [turn]}, CONFIG)
            other.close()

    graph = line(saver := new_saver(keep_last=3), delta_state(), {"reply": reply})
    graph.invoke({"log": [0]}, CONFIG)
    if durability == "sync" and not hours:
        expected = graph.invoke({"log": ["slow"]}, CONFIG, durability=durability)["log"]
        assert expected == [0, "ok", "slow", "ok"]
    else:  # The prune could not see the slow turn, or took it for dead.
        with pytest.raises(DamagedThreadError, match="overtook"):
            graph.invoke({"log": ["slow"]}, CONFIG, durability=durability)
        expected = [0, "ok", *["slow"] * (durability == "sync"), *transcript(10)[2:]]
    saver.close()
    assert graph.invoke({"log": ["next"]}, CONFIG)["log"] == [*expected, "next", "ok"]


@STATES
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("deleter", ["same saver", "another saver"])
def test_a_thread_that_is_deleted_during_its_run_stays_deleted(new_saver, state, durability, deleter):
    if state is Plain and deleter == "another saver":
        pytest.skip("The manual lists this under what a run in another process can do.")
    notebook = line(True, Plain, {"note": says("noted")})

    def reply(state):
        if state["log"][-1] == "delete":
            apart(lambda: (saver if deleter == "same saver" else new_saver()).delete_thread("t"))
        return {"log": [len(notebook.invoke({"log": []})["log"])]}

    graph = line(saver := new_saver(), state, {"reply": reply, "end": says("ok")})
    for word in ("secret " * 1000, "more"):
        graph.invoke({"log": [word]}, CONFIG)
    with pytest.raises(DamagedThreadError, match="was deleted"):
        graph.invoke({"log": ["delete"]}, CONFIG, durability=durability)
    assert keys(new_saver()) == []
    assert graph.invoke({"log": ["new"]}, CONFIG)["log"] == ["new", 1, "ok"]


@STATES
def test_a_copy_straight_after_a_turn_is_whole(new_saver, state):
    graph = line(saver := new_saver(keep_last=2), state, {"reply": says("ok")})
    for turn in range(8):
        graph.invoke({"log": [turn]}, CONFIG)
        saver.copy_thread("t", f"copy {turn}")
        assert graph.get_state({"configurable": {"thread_id": f"copy {turn}"}}).values["log"] == transcript(
            turn + 1
        )


def test_a_copy_starts_again_when_another_process_prunes_its_source(new_saver, emulator):
    for turn in range(8):
        chat(saver := new_saver()).invoke({"log": [turn]}, CONFIG)
        saver.close()
    gate = Gate(emulator, storing("checkpoint"))
    copying = threading.Thread(target=new_saver(gate).copy_thread, args=("t", "copy"))
    copying.start()
    assert gate.reached.wait(30)
    saver.prune(["t"])
    gate.opened.set()
    copying.join()
    assert chat(saver).get_state({"configurable": {"thread_id": "copy"}}).values["log"] == transcript(8)


def test_a_copy_whose_source_is_deleted_halfway_does_not_pass_for_finished(new_saver, emulator):
    chat(saver := new_saver()).invoke({"log": [0]}, CONFIG)
    gate = Gate(emulator, storing("write"))
    with ThreadPoolExecutor(1) as pool:
        copying = pool.submit(new_saver(gate).copy_thread, "t", "copy")
        assert gate.reached.wait(30)
        saver.delete_thread("t")
        gate.opened.set()
        with pytest.raises(DamagedThreadError, match="Delete the target"):
            copying.result()
    with pytest.raises(DamagedThreadError, match="Delete the target"):
        saver.copy_thread("t", "copy")
    saver.delete_thread("copy")
    saver.copy_thread("t", "copy")
    assert saver.get_tuple({"configurable": {"thread_id": "copy"}}) is None


@STATES
@pytest.mark.parametrize("answered_in", [["copy"], ["t", "copy"]])
def test_a_copy_into_a_thread_that_went_another_way_is_refused(new_saver, state, answered_in):
    graph = line(saver := new_saver(), state, {"ask": asks("Approve?")})
    graph.invoke({"log": ["q"]}, CONFIG)
    saver.copy_thread("t", "copy")
    for thread_id in answered_in:
        graph.invoke(Command(resume=thread_id), {"configurable": {"thread_id": thread_id}})
    with pytest.raises(ConfigurationError, match="diverged"):
        saver.copy_thread("t", "copy")
    assert graph.get_state({"configurable": {"thread_id": "copy"}}).values["log"] == ["q", "copy"]


def test_a_copy_that_differs_only_in_an_answer_is_refused_and_one_that_is_behind_is_not(new_saver):
    graph = line(saver := new_saver(), Plain, {"ask": asks("1?", "2?", "3?")})
    graph.invoke({"log": []}, CONFIG)
    saver.copy_thread("t", "other")
    graph.invoke(Command(resume="no"), {"configurable": {"thread_id": "other"}})
    graph.invoke(Command(resume="yes"), CONFIG)
    saver.copy_thread("t", "behind")
    graph.invoke(Command(resume="sure"), CONFIG)
    with pytest.raises(ConfigurationError, match="diverged"):
        saver.copy_thread("t", "other")
    saver.copy_thread("t", "behind")
    assert graph.invoke(Command(resume="!"), {"configurable": {"thread_id": "behind"}})["log"] == [
        "yes",
        "sure",
        "!",
    ]


def test_a_copy_that_holds_what_its_source_has_since_pruned_is_refused(new_saver):
    graph = line(saver := new_saver(keep_last=2), Plain, {"reply": says("ok")})
    graph.invoke({"log": [0]}, CONFIG)
    saver.copy_thread("t", "backup")
    graph.invoke({"log": [1]}, CONFIG)
    with pytest.raises(ConfigurationError, match="delete the target first"):
        saver.copy_thread("t", "backup")
    assert graph.get_state({"configurable": {"thread_id": "backup"}}).values["log"] == transcript(1)


def test_cursors_that_land_after_the_thread_was_deleted_are_taken_back(new_saver, emulator):
    gate = Gate(emulator, storing("cursors"))
    graph = line(new_saver(gate), Plain, {"reply": says("ok")})
    for turn in range(60):
        graph.invoke({"log": [turn]}, CONFIG)
        if gate.reached.is_set():
            break
    assert gate.reached.wait(30)
    (other := new_saver()).delete_thread("t")
    gate.opened.set()
    graph.checkpointer.close()
    assert keys(other) == []


def test_history_is_whole_or_raises_while_another_saver_prunes(new_saver):
    graph = chat(saver := new_saver())
    for turn in range(30):
        graph.invoke({"log": [turn]}, CONFIG, durability="sync")
    saver.close()
    history, lengths = chat(new_saver()).get_state_history(CONFIG), []
    next(history)
    saver.prune(["t"])
    lengths += (len(each.values.get("log", [])) for each in history)
    assert lengths[::3] == list(range(59, 0, -2))


async def test_one_users_cursors_name_none_of_anothers_checkpoints(new_saver):
    saver = new_saver()
    series = Series(saver, CONFIG)
    with acting_as(user_id="ada"):
        await series.put_each(range(1000, 1150))
    with acting_as(user_id="bob"):
        await series.put(0)
        await series.latest()
    with acting_as(user_id="ada"):
        await series.latest()
    with acting_as(user_id="bob"):
        await series.put(1)
        await saver.aclose()
        assert sorted(keys(saver)) == [f"/{series.id(step)}" for step in (0, 1)]

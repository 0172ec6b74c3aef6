"""Behind a wrapper, LangGraph rebuilds a delta channel by `get_tuple` alone, from parent to parent."""

import copy
import pickle

import pytest

from foundry_saver import DamagedThreadError
from foundry_saver.testing.checks.graphs import chat, transcript
from tests.differential.savers import Forwarding
from tests.saver.threads.graphs import CONFIG, DAY


@pytest.mark.parametrize("loses", ["keep_last", "prune", "days"])
def test_a_wrapper_gets_the_whole_history(new_saver, emulator, loses):
    saver = new_saver(keep_last=10 if loses == "keep_last" else None)
    graph = chat(Forwarding(saver))
    for turn in range(8):
        assert graph.invoke({"log": [turn]}, CONFIG)["log"] == transcript(turn + 1)
        saver.close()
        if loses == "prune":
            saver.prune(["t"])
        emulator.clock.advance(10 * DAY * (loses == "days"))
    assert len(list(saver.list(CONFIG))) < 3 * 8 - 10
    assert chat(Forwarding(new_saver())).get_state(CONFIG).values["log"] == transcript(8)


@pytest.mark.parametrize("lost", ["checkpoint", "write"])
def test_a_wrapper_gets_the_whole_history_across_a_gap(new_saver, lost):
    saver = new_saver()
    for turn in range(2):
        chat(saver).invoke({"log": [turn]}, CONFIG)
    first_reply = list(saver.list(CONFIG))[4]
    own_id, task_id = first_reply.checkpoint["id"], first_reply.pending_writes[0][0]
    key = f"/{own_id}" if lost == "checkpoint" else f"/writes/{own_id}/{task_id}/0"
    saver._run(lambda threads: threads.named("t").delete(key))
    assert chat(Forwarding(new_saver())).get_state(CONFIG).values["log"] == transcript(2)


def test_a_wrapper_is_told_of_a_checkpoint_that_vanishes_after_it_was_listed(new_saver):
    chat(saver := new_saver()).invoke({"log": [0]}, CONFIG)
    history = chat(Forwarding(saver)).get_state_history(CONFIG)
    next(history)
    new_saver().delete_thread("t")
    with pytest.raises(DamagedThreadError, match="just read"):
        next(history)


def test_what_stands_in_for_pruned_ancestors_is_no_state_of_the_thread(new_saver):
    graph = chat(saver := new_saver())
    for turn in range(8):
        graph.invoke({"log": [turn]}, CONFIG)
    saver.prune(["t"])
    oldest = graph.get_state(list(saver.list(CONFIG))[-1].config)
    with pytest.raises(DamagedThreadError, match="pruned or has expired"):
        graph.get_state(oldest.parent_config)


def test_a_config_can_be_copied_pickled_and_used_with_another_thread(new_saver):
    chat(saver := new_saver()).invoke({"log": [0]}, CONFIG)
    config = saver.get_tuple(CONFIG).config
    for same in (copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        assert same == config
        assert type(same["configurable"]["checkpoint_id"]) is str
    assert saver.get_tuple({"configurable": {**config["configurable"], "thread_id": "other"}}) is None


def test_the_prune_strategy_of_langgraphs_server_deletes_the_thread(new_saver):
    chat(saver := new_saver()).invoke({"log": [0]}, CONFIG)
    saver.prune(["t"], strategy="delete_all")
    assert list(saver.list(CONFIG)) == []

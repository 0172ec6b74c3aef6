"""The seeds that CI runs, and the proof that the check tells a sound saver from a faulty one.

`python -m tests.differential --help` tells how to run more seeds.
"""

import re
from functools import partial

import pytest

from tests.releases import IS_LANGGRAPH_1_2, released_saver

from . import cases
from .__main__ import main
from .cases import Case, Copy, Haste, Node, Replay, Resume, Settings, Transfer, Turn
from .graphs import HAS_DELTA_ORACLE
from .known_faults import (
    ASKS_TWICE,
    CHAT,
    FAULTS_OF_THE_LAST_RELEASE,
    KNOWN_FAULTS,
    LAST_RELEASE,
    RELEASE,
    line,
)
from .play import Violation, play
from .savers import Foundry, Sqlite
from .shrinking import shrink, violation_of

SEEDS = [*range(60), 1637]  # In the last, a replay begins while a prune is under way.


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return partial(Foundry, package=released_saver(RELEASE, tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    return partial(Foundry, package=released_saver(LAST_RELEASE, tmp_path_factory.mktemp("last_release")))


def require_pass(case, subject):
    if violation := violation_of(case, subject):
        smallest, violation = shrink(case, violation, subject)
        violation.add_note(f'Replay with: python -m tests.differential --case "{smallest}"')
        raise violation


@pytest.mark.parametrize("seed", SEEDS)
def test_the_saver_answers_as_the_oracle_does(seed):
    require_pass(cases.draw(seed), Foundry)


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_sqlite_saver_raises_no_false_alarm(seed):
    require_pass(cases.draw(seed), Sqlite)


@pytest.mark.skipif(not HAS_DELTA_ORACLE, reason="needs langgraph-checkpoint 4.3 or later")
@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_a_fault_of_the_release_is_found_there_and_not_here(name, release):
    with pytest.raises(Violation):
        play(KNOWN_FAULTS[name], release)
    require_pass(KNOWN_FAULTS[name], Foundry)


@pytest.mark.skipif(not HAS_DELTA_ORACLE, reason="needs langgraph-checkpoint 4.3 or later")
@pytest.mark.parametrize("name", FAULTS_OF_THE_LAST_RELEASE)
def test_a_fault_of_the_last_release_is_found_there_and_not_here(name, last_release):
    case = FAULTS_OF_THE_LAST_RELEASE[name]
    # Two of them are races within LangGraph, which a run may now and then win, and on 1.2 always wins one.
    if not IS_LANGGRAPH_1_2:
        assert any(violation_of(case, last_release) for _ in range(20))
    require_pass(case, Foundry)


@pytest.mark.skipif(not HAS_DELTA_ORACLE, reason="needs langgraph-checkpoint 4.3 or later")
def test_a_replay_on_exit_is_refused_once_its_parents_subgraph_is_pruned():
    actions = (Turn(ask=True), Resume(), Turn(ask=True), Turn(), Replay(back=2))
    case = Case(line(ASKS_TWICE, log=1000), actions, Settings(keep_last=2, durability="exit"))
    assert play(case, Foundry)["runs refused from a checkpoint that may be gone"] == 1


@pytest.mark.skipif(not HAS_DELTA_ORACLE, reason="needs langgraph-checkpoint 4.3 or later")
def test_a_walk_that_has_lost_its_run_notices_writes_that_are_not_listed_yet():
    play(Case(CHAT, (Haste(), Haste()), Settings(keep_last=1, durability="exit", wrapped="copies")), Foundry)


@pytest.mark.skipif(not HAS_DELTA_ORACLE, reason="needs langgraph-checkpoint 4.3 or later")
def test_the_release_fails_a_seed_that_then_shrinks_and_replays(capsys, monkeypatch):
    # A drawn case may fail only by losing a race. In this one, nothing runs side by side.
    actions = (Turn(), Copy(), Turn(), Turn(), Copy(on_copy=True), Turn())
    drawn = Case(line(Node("plan"), Node("work", laps=2)), actions, Settings(page_size=10, compress=True))
    monkeypatch.setattr(cases, "draw", lambda seed: drawn)
    assert main(["--saver", RELEASE, "--seeds", "7"])
    output = capsys.readouterr().out
    [kind] = re.findall(r"Seed 7: (.+)", output)
    [smallest] = re.findall(r'Replay with --case "(.+)"', output)
    assert smallest == repr(Case(line(Node("plan")), (Turn(), Copy(), Turn(), Copy(on_copy=True))))
    assert main(["--saver", RELEASE, "--case", smallest])
    assert kind in capsys.readouterr().out
    assert not main(["--case", smallest])


@pytest.mark.skipif(not HAS_DELTA_ORACLE, reason="needs langgraph-checkpoint 4.3 or later")
def test_a_prune_spares_the_writes_of_a_checkpoint_that_is_not_listed_yet():
    play(Case(CHAT, (Haste(), Transfer()), Settings(keep_last=1, durability="exit")), Foundry)

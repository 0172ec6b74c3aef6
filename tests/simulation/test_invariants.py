"""Each of the simulation's checkers objects to a bad history, and to no good one."""

import pytest
from langgraph.checkpoint.serde.types import ERROR

from foundry_saver.format.tasks import NULL_TASK_ID
from tests.simulation import removals
from tests.simulation.invariants import CHECKERS
from tests.simulation.model import CheckpointKey, Model, Read, Rebuilt, Round, Seen, Slot, Stored

A, B, C, UNKNOWN = (CheckpointKey(each, "") for each in "abcz")
TASK, NULL, FAILURE = Slot("task"), Slot(NULL_TASK_ID), Slot("task", ERROR)
FIRST, SECOND, GROWN = (("log", 1), ("log", 2)), (("log", 3),), (("log", 4), ("log", 5))
ON_A = {TASK: FIRST, NULL: GROWN, FAILURE: ((ERROR, "new"),)}
VALUES = {A: {"log": "seed"}, B: {}, C: {}}
NOW = 100


@pytest.fixture
def model():
    """A snapshot with tasks on it, a turn that ends at its child, and a turn that failed after that."""
    model, delta = Model("ada", "x"), frozenset(["log"])
    for place, stored in {
        A: Stored(None, VALUES[A]),
        B: Stored(A, VALUES[B], delta, {TASK: FIRST, NULL: GROWN}, is_final=True),
        C: Stored(B, VALUES[C], delta, run_began_at=B),
    }.items():
        model.begin_put(place, stored)
        model.acknowledge_put(place, 1)
    attempts = [(TASK, FIRST), (TASK, SECOND), (NULL, GROWN[:1]), (NULL, GROWN)]
    attempts += [(FAILURE, ((ERROR, "old"),)), (FAILURE, ON_A[FAILURE])]
    for number, (slot, writes) in enumerate(attempts, 1):
        model.begin_write(A, slot, writes, 2 * number).acknowledged = 2 * number + 1
    model.turn_ends.add(B)
    removals.cast_doubt(model, None)
    model.round = Round()
    return model


def seen(place, tasks=None, owner="ada"):
    return Seen(place, owner, VALUES.get(place, {}), (ON_A if place == A else {}) if tasks is None else tasks)


def history(*shown):
    return Read("history", NOW, seen=list(shown))


def run_from_a(task=FIRST, null=GROWN, failure=ON_A[FAILURE]):
    tasks = {TASK: task, NULL: null, FAILURE: failure}
    return Read("run", NOW, place=A, seen=[seen(A, {slot: own for slot, own in tasks.items() if own})])


def delta(steps, seed="seed"):
    return Read("delta", NOW, place=C, rebuilt={"log": Rebuilt(seed, steps)})


def objections(model, read):
    return {invariant for invariant, checker in CHECKERS.items() if list(checker(model, read))}


GOOD = [
    history(seen(C), seen(B), seen(A)),
    Read("latest", NOW, seen=[seen(C)]),
    Read("latest", began=0),
    run_from_a(),
    Read("run", NOW, place=UNKNOWN, damage="is not in this thread"),
    delta([(A, {NULL: GROWN, TASK: FIRST})]),
]
BAD = [
    ("users apart", Read("latest", NOW, seen=[seen(C, owner="bob")])),
    ("nothing invented", Read("latest", NOW, seen=[seen(UNKNOWN)])),
    ("nothing invented", Read("latest", NOW, seen=[seen(C)._replace(values={"log": "other"})])),
    ("ID order", history(seen(B), seen(C), seen(A))),
    ("ID order", Read("latest", NOW, seen=[seen(B)])),
    ("nothing lost", history(seen(C), seen(A))),
    ("nothing lost", Read("latest", NOW)),
    ("nothing lost", run_from_a(task=())),
    ("nothing lost", run_from_a(failure=())),
    ("nothing lost", run_from_a(null=GROWN[:1])),
    ("whole tasks", run_from_a(task=FIRST[:1])),
    ("whole tasks", run_from_a(task=SECOND)),
    ("whole tasks", run_from_a(null=GROWN[::-1])),
    ("newest special write", run_from_a(failure=((ERROR, "old"),))),
    ("no empty start", Read("run", NOW, place=UNKNOWN)),
    ("whole deltas", delta([])),
    ("whole deltas", delta([(A, {NULL: GROWN, TASK: FIRST})], seed=None)),
    ("whole deltas", delta([(A, {NULL: GROWN, TASK: SECOND})])),
    ("whole deltas", delta([(A, {NULL: GROWN[:1], TASK: FIRST})])),
    ("whole deltas", delta([(A, {NULL: GROWN, TASK: FIRST})] * 2)),
    ("no false alarm", Read("delta", NOW, place=C, damage="cannot be rebuilt")),
    ("no false alarm", Read("history", NOW, damage="is missing a part")),
]


@pytest.mark.parametrize("read", GOOD)
def test_no_checker_objects_to_a_good_read(model, read):
    assert objections(model, read) == set()


@pytest.mark.parametrize(("invariant", "read"), BAD)
def test_only_its_own_checker_objects_to_a_bad_read(model, invariant, read):
    assert objections(model, read) == {invariant}


def test_every_checker_has_a_bad_read():
    assert {invariant for invariant, _ in BAD} == CHECKERS.keys()


def test_a_prune_excuses_the_loss_of_neither_the_head_nor_the_pin(model):
    model.round.pruned = True
    removals.cast_doubt(model, None)
    assert objections(model, history(seen(C), seen(B))) == set()
    assert objections(model, history(seen(C))) == objections(model, history(seen(B))) == {"nothing lost"}


def test_a_prune_excuses_no_loss_of_the_heads_history(model):
    model.round.pruned = True
    removals.cast_doubt(model, None)
    assert objections(model, Read("delta", NOW, place=C, damage="cannot be rebuilt")) == {"no false alarm"}

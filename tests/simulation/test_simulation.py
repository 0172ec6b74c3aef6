import os
import sys
from collections import Counter
from functools import cache

import pytest

from tests.commands import run
from tests.simulation import broken_savers as broken
from tests.simulation import coverage
from tests.simulation.driver import simulate

SEEDS = [*range(25), 908]  # In the last, a prune lists a checkpoint and misses its new segment.
sound_result = cache(simulate)

# With a seed that is known to find each.
BREAKAGES = [
    (broken.runs_from_a_missing_pin, "no empty start", 19),
    (broken.prunes_the_pin, "no false alarm", 205),
    (broken.takes_half_a_copy_for_a_new_thread, "no empty start", 18),
    (broken.hides_a_failed_put, "nothing lost", 49),
    (broken.lists_as_another_user, "users apart", 7),
    (broken.never_deletes, "nothing invented", 4),
    (broken.never_renews, "nothing lost", 415),
    (broken.raises_in_the_background, "recovery", 0),
    (broken.keeps_the_first_special_write, "newest special write", 87),
    (broken.shows_half_a_task, "whole tasks", 1),
    (broken.takes_a_conflict_for_its_own_write, "nothing lost", 4),
    (broken.looks_for_the_latest_on_one_page, "ID order", 6),
    (broken.trusts_a_guessed_cursor, "ID order", 875),
    (broken.ends_a_listing_at_a_vanished_cursor, "nothing lost", 23),
    (broken.forgets_the_earlier_segments, "whole deltas", 95),
    (broken.prunes_segments_that_are_named, "no false alarm", 14),
    (broken.keeps_too_few, "nothing lost", 26),
]


def first_to_break(invariant, known):
    """A change to the saver's requests gives every seed another course, so others are tried too."""
    for seed in [known, *range(2000)]:
        if (violation := simulate(seed).violation) and violation.invariant == invariant:
            return seed
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_the_saver_keeps_every_invariant(seed):
    result = sound_result(seed)
    assert result.violation is None
    assert result.counts["done"] > 1


def test_seeds_reach_every_mechanism():
    counts = Counter()
    for seed in range(500):
        assert sound_result(seed).violation is None
        counts += sound_result(seed).counts
        if counts.keys() >= set(coverage.COUNTED):
            break
    assert set(coverage.COUNTED) - counts.keys() == set()


@pytest.mark.parametrize(("breakage", "invariant", "known"), BREAKAGES)
def test_a_broken_saver_is_caught(monkeypatch, breakage, invariant, known):
    breakage(monkeypatch)
    seed = first_to_break(invariant, known)
    assert seed is not None
    monkeypatch.undo()
    assert sound_result(seed).violation is None


def test_the_digest_follows_from_the_seeds_alone():
    def digest(seeds, hash_seed):
        done = run(
            sys.executable,
            "-m",
            "tests.simulation",
            "--seeds",
            seeds,
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
        )
        assert done.returncode == 0
        return done.stdout.splitlines()[-1]

    assert digest("1:6", "1") == digest("1:6", "2") != digest("2:7", "1")

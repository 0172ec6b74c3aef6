"""The seeds that CI runs. `python -m tests.differential --help` tells how to run more."""

import pytest

from .cases import draw
from .play import Violation, play
from .savers import Foundry, Sqlite
from .shrinking import shrink


def require_pass(case, subject):
    try:
        return play(case, subject)
    except Violation as violation:
        smallest, found = shrink(case, violation, subject)
        found.add_note(f'Replay with: python -m tests.differential --case "{smallest}"')
        raise found from None


@pytest.mark.parametrize("seed", range(100))
def test_the_saver_answers_as_the_oracle_does(seed):
    require_pass(draw(seed), Foundry)


@pytest.mark.parametrize("seed", range(20))
def test_sqlite_saver_raises_no_false_alarm(seed):
    require_pass(draw(seed), Sqlite)

"""The guide's test fails as it is printed, and passes with its cure."""

import pytest

from tests.commands import code_blocks


def run_the_test_in(code):
    names = {"__name__": "test_orders"}
    exec(code, names)
    names["test_one_charge"]()


def test_the_guide():
    (code,) = code_blocks("crashes", "python")
    with pytest.raises(AssertionError) as raised:
        run_the_test_in(code)
    assert code_blocks("crashes", "text") == [f"AssertionError: {raised.value}\n"]
    before, after = (line[1:] for line in code_blocks("crashes", "diff")[0].splitlines())
    run_the_test_in(code.replace(before, after))

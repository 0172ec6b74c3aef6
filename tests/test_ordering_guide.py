"""The ordering guide is followed as it is printed, at 50 seeds."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.commands import code_blocks, run
from tests.releases import with_published

PAGE = (Path(__file__).parents[1] / "docs/guides/ordering.md").read_text()
TABLE = re.findall(r"^\| `(test_\w+)` \| `(.*?)` \| `(.*?)` \|$", PAGE, re.MULTILINE)

# It prints each result itself, since pytest takes longer to format a traceback than to run the test.
CONFTEST = """
import pytest

SEEDS = [pytest.param(seed, marks=pytest.mark.foundry(seed=seed)) for seed in range({seeds})]

@pytest.fixture(autouse=True, params=SEEDS)
def seed():
    pass

def pytest_assertrepr_compare(left, right):
    return [f"expected {{right}}, got {{left}}"]

@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = "passed"
    try:
        yield
    except AssertionError as error:
        result = str(error).removeprefix("assert ")
    package = item.callspec.params["Saver"].__module__.partition(".")[0]
    print(f"\\n> {{package}} {{item.originalname}} {{result}}")
"""


@pytest.mark.parametrize(("version", "seeds"), [("1.2.11", 50), ("1.2.12", 1)])
def test_the_guide(version, seeds, tmp_path, state_root):
    (tmp_path / "test_ordering.py").write_text("\n".join(code_blocks("ordering", "python")))
    (tmp_path / "conftest.py").write_text(CONFTEST.format(seeds=seeds))
    environment = os.environ | (with_published(version) if version == "1.2.11" else {})
    done = run(sys.executable, "-m", "pytest", "-qs", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr

    expected_results = {}
    for test, expected, got in TABLE:
        published = f"expected {expected}, got {got}" if version == "1.2.11" else "passed"
        expected_results[f"langchain_azure_ai {test} {published}"] = seeds
        expected_results[f"foundry_saver {test} passed"] = seeds
    assert len(TABLE) == 4
    assert Counter(re.findall(r"^> (.*)", done.stdout, re.MULTILINE)) == expected_results
    assert not state_root.exists()

"""The guide to `foundry_agent` is followed as it is printed, and its test catches a saver that forgets."""

import re
import sys

from tests.commands import code_blocks, run

MAIN, *TESTS = code_blocks("whole-agent", "python")
FORGETFUL = MAIN.replace(
    "from foundry_saver import FoundryCheckpointSaver",
    "from langgraph.checkpoint.memory import InMemorySaver as FoundryCheckpointSaver",
)


def pytest_in(folder, main, *options):
    (folder / "main.py").write_text(main)
    (folder / "test_main.py").write_text("\n".join(TESTS))
    return run(sys.executable, "-m", "pytest", *options, cwd=folder).stdout


def test_the_guides_tests_pass(tmp_path):
    printed = pytest_in(tmp_path, MAIN)
    assert re.search(r"^=+ 2 passed", printed, re.MULTILINE), printed


def test_a_saver_in_memory_fails_and_the_agents_output_is_shown(tmp_path):
    printed = pytest_in(tmp_path, FORGETFUL, "-k", "survives")
    assert "AssertionError: assert '' == 'Refunded order A7.'" in printed, printed
    assert "with an in-memory checkpointer" in printed.partition("foundry agent output")[2]

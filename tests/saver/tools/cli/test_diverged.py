"""`copy` and `import` bring a thread up to date, and refuse one that has gone its own way."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.format.names import DEFAULT_PREFIX
from foundry_saver.testing.checks.graphs import Plain, asks, line
from tests.saver.stored_threads import ENCRYPTED, command, config, entries


def answer(thread_id, *answers, questions=3, **options):
    with FoundryCheckpointSaver(**options) as saver:
        graph = line(saver, Plain, {"ask": asks(*"?" * questions)})
        for each in answers:
            result = graph.invoke({"log": []} if each is None else Command(resume=each), config(thread_id))
    return result["log"]


@pytest.fixture(params=["copy", "import", "import a folder"])
def bring(request, tmp_path):
    """Runs a command that stores the thread `t` of the prefix `other` over the thread `t` here."""
    source = ("--prefix", "other")

    def run(*flags, refused=False):
        if request.param == "copy":
            return command("copy", "t", *source, "--to-prefix", DEFAULT_PREFIX, *flags, status=2 * refused)
        if request.param == "import":
            command("export", "t", str(tmp_path / "t.jsonl"), *source, "--yes")
            return command("import", str(tmp_path / "t.jsonl"), *flags, status=2 * refused)
        command("export", "--all", str(tmp_path / "backup"), *source, "--yes")
        return command("import", str(tmp_path / "backup"), *flags, status=refused)

    return run


@pytest.mark.parametrize("flag", ["--yes", "--dry-run"])
@pytest.mark.parametrize(
    ("questions", "options"), [(1, {}), (3, {}), (3, ENCRYPTED)], ids=["finished", "paused", "encrypted"]
)
def test_a_target_that_was_answered_otherwise_is_left_as_it_was(bring, flag, questions, options):
    answer("t", None, questions=questions, **options)
    command("copy", "t", "--to-prefix", "other")
    answer("t", "approve", questions=questions, **options)
    answer("t", "decline", questions=questions, store_name_prefix="other", **options)
    before = entries()
    assert "has diverged" in bring(flag, refused=True)
    assert entries() == before


@pytest.mark.parametrize("first", ["one", HumanMessage("one")], ids=["text", "object"])
def test_a_target_that_is_one_answer_behind_is_brought_up_to_date(bring, first):
    answer("t", None, first)
    command("copy", "t", "--to-prefix", "other")
    answer("t", "two", store_name_prefix="other")
    bring("--yes")
    assert answer("t", "three") == [first, "two", "three"]


def test_encrypted_answers_cannot_be_compared_so_a_target_that_is_behind_is_refused(bring):
    answer("t", None, "one", **ENCRYPTED)
    command("copy", "t", "--to-prefix", "other")
    answer("t", "two", store_name_prefix="other", **ENCRYPTED)
    assert "has diverged" in bring("--yes", refused=True)

"""The fixtures reach a graph that is written as it is deployed, in a user's own suite."""

import sys

import pytest

from foundry_emulator import Emulator
from tests.commands import run

MAIN = """
import operator
from typing import Annotated

from langgraph.graph import StateGraph

from foundry_saver import FoundryCheckpointSaver, FoundryStore


def reply(log, runtime):
    runtime.store.put(("seen",), log[-1], {})
    return ["ok"]


builder = StateGraph(Annotated[list, operator.add]).add_node(reply).set_entry_point("reply")
graph = builder.compile(FoundryCheckpointSaver(), store=FoundryStore())
THREAD = {"configurable": {"thread_id": "1"}}
"""

WITH_FIXTURES = """
import threading

import pytest
from main import THREAD, builder, graph

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver, FoundryStore, SaverError


@pytest.fixture
def greeted():
    graph.invoke(["hello"], THREAD)


@pytest.mark.parametrize("fixture", ["foundry_emulator", "foundry_saver", "foundry_store", "foundry_server"])
def test_each_test_starts_empty(request, fixture):
    request.getfixturevalue(fixture)
    assert graph.store.search(()) == []
    assert graph.invoke(["one"], THREAD) == ["one", "ok"]
    assert len(request.getfixturevalue("foundry_emulator").journal) > 0


async def test_async(foundry_saver, foundry_store):
    assert await graph.ainvoke(["one"], THREAD) == ["one", "ok"]
    assert await foundry_saver.aget_tuple(THREAD)
    assert await foundry_store.aget(("seen",), "one")


def test_a_fixture_that_is_named_first(greeted, foundry_saver):
    assert foundry_saver.get_tuple(THREAD)


def test_a_thread_with_no_context(foundry_saver):
    (thread := threading.Thread(target=graph.invoke, args=(["one"], THREAD))).start()
    thread.join()
    assert foundry_saver.get_tuple(THREAD)


def test_a_restart(foundry_emulator, greeted):
    foundry_emulator.journal.clear()
    assert builder.compile(FoundryCheckpointSaver()).get_state(THREAD).values == ["hello", "ok"]
    assert "get_store" in [entry.operation for entry in foundry_emulator.journal]


def test_the_clock_and_the_rules(foundry_emulator, greeted):
    with foundry_emulator.fault("status", status=403), pytest.raises(SaverError):
        graph.get_state(THREAD)
    foundry_emulator.clock.advance(31 * 24 * 3600)
    assert graph.invoke(["one"], THREAD) == ["one", "ok"]


def test_a_request_that_is_left_held(foundry_emulator):
    hold = foundry_emulator.fault("hold")
    threading.Thread(target=graph.store.put, args=(("seen",), "k", {}), daemon=True).start()
    hold.wait()


def test_a_saver_that_is_given_a_transport_keeps_it(foundry_emulator):
    with Emulator() as other, FoundryCheckpointSaver(other.credential, transport=other.transport()) as saver:
        saver.get_tuple(THREAD)
        assert (len(foundry_emulator.journal), len(other.journal) > 0) == (0, True)
"""

AROUND_A_FIXTURE = """
import pytest
from main import THREAD, graph


def test_before():
    assert graph.invoke(["real"], THREAD) == ["real", "ok"]


def test_with_a_fixture(foundry_emulator):
    assert graph.invoke(["test"], THREAD) == ["test", "ok"]


def test_after():
    assert graph.get_state(THREAD).values == ["real", "ok"]
    assert [item.key for item in graph.store.search(())] == ["real"]


class TestASuitesOwnFixtureOfThatName:
    @pytest.fixture
    def foundry_emulator(self):
        return "mine"

    def test_it(self, foundry_emulator):
        assert graph.get_state(THREAD).values == ["real", "ok"]
"""


@pytest.fixture
def suite(tmp_path):
    def run_suite(source, *options):
        (tmp_path / "main.py").write_text(MAIN)
        (tmp_path / "test_main.py").write_text(source)
        done = run(sys.executable, "-m", "pytest", "-q", "--asyncio-mode=auto", *options, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr

    return run_suite


def test_the_users_database_is_left_alone_also_under_xdist(suite, state_root):
    suite(WITH_FIXTURES, "-n2")
    assert not state_root.exists()


def test_a_project_in_the_environment_is_left_alone(suite, monkeypatch):
    with Emulator() as project, project.serve() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        suite(WITH_FIXTURES)
        assert len(project.journal) == 0


def test_a_test_with_none_of_the_fixtures_is_unaffected(suite, state_root):
    suite(AROUND_A_FIXTURE)
    assert state_root.exists()


def test_loading_the_plugin_imports_nothing_heavy():
    script = "import sys, foundry_saver.pytest_plugin; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = run(sys.executable, "-c", script).stdout.split()
    assert "foundry_saver" in loaded
    assert {"azure", "langgraph", "pydantic", "sqlalchemy"}.isdisjoint(loaded)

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
    with Emulator() as other:
        with FoundryCheckpointSaver(transport=other.transport(), require_user=False) as saver:
            saver.get_tuple(THREAD)
        assert (len(foundry_emulator.journal), len(other.journal) > 0) == (0, True)
"""

AROUND_A_FIXTURE = """
import pytest
from azure.ai.agentserver.core.storage import FoundryStateStore
from main import THREAD, graph


async def test_before():
    await FoundryStateStore.get_or_create("before")
    assert graph.invoke(["real"], THREAD) == ["real", "ok"]


def test_with_a_fixture(foundry_emulator):
    assert graph.invoke(["test"], THREAD) == ["test", "ok"]


async def test_after():
    assert (await FoundryStateStore("before").get()).name == "before"
    assert graph.get_state(THREAD).values == ["real", "ok"]
    assert [item.key for item in graph.store.search(())] == ["real"]


class TestASuitesOwnFixtureOfThatName:
    @pytest.fixture
    def foundry_emulator(self):
        return "mine"

    def test_it(self, foundry_emulator):
        assert graph.get_state(THREAD).values == ["real", "ok"]
"""

WITH_THE_SDK = """
import pytest
from azure.ai.agentserver.core.storage import FoundryStateStore
from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as Published
from main import THREAD, builder, graph

from foundry_emulator import Emulator

published = builder.compile(Published(), store=graph.store)
made_at_import = FoundryStateStore("notes")


@pytest.mark.parametrize("turn", ["one", "two"])
async def test_the_published_saver(foundry_emulator, turn):
    foundry_emulator.fault("latency", seconds=1)
    foundry_emulator.fault("status", status=503, operation="put_item", nth=1)
    assert await published.ainvoke([turn], THREAD, durability="sync") == [turn, "ok"]
    assert graph.get_state(THREAD).values == [turn, "ok"]


@pytest.mark.parametrize("key", ["one", "two"])
async def test_a_client_made_at_import(foundry_emulator, key):
    async with await FoundryStateStore.get_or_create("notes") as store:
        await store.set_item(key, {})
    assert [entry.key for entry in (await made_at_import.list_keys()).keys] == [key]
    assert list(foundry_emulator.journal)[-1].operation == "list_keys"


async def test_a_hosted_client_that_is_given_a_transport_keeps_it(foundry_emulator, monkeypatch):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    with Emulator() as other:
        transport = other.transport()
        await FoundryStateStore.get_or_create("notes", other.credential, other.endpoint, transport=transport)
        assert (len(foundry_emulator.journal), len(other.journal)) == (0, 2)
"""

WITH_WIDER_FIXTURES = """
import pytest
import pytest_asyncio
from azure.ai.agentserver.core.storage import FoundryStateStore
from main import THREAD, graph

OTHER = {"configurable": {"thread_id": "2"}}


@pytest.fixture(scope="session")
def welcomed():
    graph.invoke(["hello"], THREAD)
    yield
    graph.checkpointer.delete_thread("1")


@pytest.fixture(scope="module")
def thanked(welcomed):
    assert graph.invoke(["thanks"], THREAD) == ["hello", "ok", "thanks", "ok"]


@pytest.fixture(scope="module")
def other():
    graph.invoke(["other"], OTHER)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def notes():
    store = await FoundryStateStore.get_or_create("notes")
    first = await store.set_item("k", {"n": 1})
    await store.set_item("k", {"n": 2}, if_match=first.etag)
    return store


def seen():
    return [item.key for item in graph.store.search(())]


def test_it_needs_no_other_fixture_to_find_the_data(welcomed):
    assert graph.get_state(THREAD).values == ["hello", "ok"]


@pytest.mark.parametrize("turn", ["one", "two"])
def test_each_test_begins_with_the_same(welcomed, foundry_emulator, turn):
    assert len(foundry_emulator.journal) == 0
    assert graph.invoke([turn], THREAD) == ["hello", "ok", turn, "ok"]


@pytest.mark.foundry(profile="hostile", seed=3)
def test_several(thanked, other, foundry_saver):
    assert graph.get_state(THREAD).values == ["hello", "ok", "thanks", "ok"]
    assert seen() == ["hello", "other", "thanks"]


def test_only_its_own(other, foundry_emulator):
    assert (graph.get_state(THREAD).values, seen()) == ({}, ["other"])


def test_none(foundry_emulator):
    assert seen() == []


@pytest.mark.foundry(seed=5)
async def test_an_async_fixture_on_the_sdk(notes, foundry_emulator):
    assert (await notes.get_item("k")).value == {"n": 2}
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
    suite(WITH_FIXTURES + WITH_THE_SDK + WITH_WIDER_FIXTURES, "-n2")
    assert not state_root.exists()


def test_a_project_in_the_environment_is_left_alone(suite, monkeypatch):
    with Emulator() as project, project.serve() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        suite(WITH_FIXTURES + WITH_THE_SDK + WITH_WIDER_FIXTURES)
        assert len(project.journal) == 0


def test_a_test_with_none_of_the_fixtures_is_unaffected(suite, state_root):
    suite(AROUND_A_FIXTURE)
    assert state_root.exists()


def test_loading_the_plugin_imports_nothing_heavy():
    script = "import sys, foundry_saver.testing.pytest_plugin"
    script += "; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = run(sys.executable, "-c", script).stdout.split()
    assert "foundry_saver" in loaded
    assert {"azure", "langgraph", "pydantic", "sqlalchemy"}.isdisjoint(loaded)

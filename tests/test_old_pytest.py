"""`tox -e old-pytest` runs this on pytest 7.1 and pluggy 1.0, with none of this suite's plugins."""

import pytest

from foundry_saver import FoundryCheckpointSaver, FoundryStore
from foundry_saver.testing.checks.graphs import chat

THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENTSERVER_STATE_ROOT", str(tmp_path_factory.mktemp("agentserver")))
        return chat(FoundryCheckpointSaver()), FoundryStore()


@pytest.mark.parametrize("turn", ["first", "second"])
def test_the_fixtures_reach_a_deployed_graph(deployed, foundry_saver, foundry_store, turn):
    graph, store = deployed
    assert graph.invoke({"log": [turn]}, THREAD) == {"log": [turn, "ok"]}
    store.put(("notes",), turn, {})
    assert foundry_saver.get_tuple(THREAD)
    assert [item.key for item in foundry_store.search(())] == [turn]

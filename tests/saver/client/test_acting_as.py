"""`acting_as`, as the store sees it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.ai.agentserver.core import FoundryAgentRequestContext, set_request_context

from foundry_saver import ConfigurationError, FoundryCheckpointSaver, acting_as
from foundry_saver.testing.checks.graphs import chat
from tests.saver.stored_threads import config

USERS = ("alice", "bob", "carol")


@pytest.fixture
def graph(emulator):
    """Each user, and the one that nobody names, has a thread `t` that begins with their name."""
    emulator.map_user("carol", "call-1")
    with FoundryCheckpointSaver(transport=emulator.transport(), require_user=False) as saver:
        graph = chat(saver)
        graph.invoke({"log": ["nobody"]}, config())
        for user in USERS:
            with acting_as(user_id=user):
                graph.invoke({"log": [user]}, config())
        yield graph


def owner(graph):
    return graph.get_state(config()).values["log"][0]


def test_an_inner_block_replaces_an_outer_one_until_it_ends(graph):
    with acting_as(user_id="alice"):
        with acting_as(call_id="call-1"):
            assert owner(graph) == "carol"
        with pytest.raises(KeyError), acting_as(user_id="bob"):
            raise KeyError
        assert owner(graph) == "alice"
    assert owner(graph) == "nobody"


async def test_it_replaces_the_request_that_a_host_is_serving(graph):
    set_request_context(FoundryAgentRequestContext(call_id="call-1"))  # for this test's task only
    with acting_as(user_id="alice"):
        assert owner(graph) == "alice"
    assert owner(graph) == "carol"


def test_it_does_not_leak_between_threads(graph):
    all_inside = threading.Barrier(len(USERS) + 1, timeout=60)

    def read(user):
        with acting_as(user_id=user):
            all_inside.wait()
            found = owner(graph)
            all_inside.wait()
        return found, owner(graph)

    with ThreadPoolExecutor(len(USERS)) as pool:
        results = pool.map(read, USERS)
        all_inside.wait()
        outside = owner(graph)
        all_inside.wait()
        assert (outside, list(results)) == ("nobody", [(user, "nobody") for user in USERS])


async def test_it_holds_in_the_tasks_that_it_starts_and_in_no_other(graph):
    all_inside = asyncio.Barrier(len(USERS) + 1)

    async def turn():
        await all_inside.wait()
        return (await graph.ainvoke({"log": ["more"]}, config()))["log"]

    async def turn_of(user):
        with acting_as(user_id=user):
            return await asyncio.create_task(turn())

    logs = await asyncio.gather(*map(turn_of, USERS), turn())
    assert logs == [[user, "ok", "more", "ok"] for user in (*USERS, "nobody")]


def test_a_listing_stays_with_the_user_that_it_began_for(graph):
    with acting_as(user_id="alice"):
        expected = list(graph.checkpointer.list(config()))
        listing = graph.checkpointer.list(config())
    with acting_as(user_id="bob"):
        assert list(listing) == expected


@pytest.mark.parametrize(
    "arguments", [{}, {"user_id": ""}, {"user_id": 7}, {"user_id": " alice"}, {"call_id": "a\r\nb"}], ids=str
)
def test_it_never_falls_back_to_the_default_user(arguments):
    with pytest.raises(ConfigurationError):
        acting_as(**arguments)

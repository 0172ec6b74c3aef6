"""A run belongs to one user, although LangGraph makes some of its calls where no context variable is set."""

import contextvars
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from foundry_saver import ConfigurationError, FoundryCheckpointSaver, FoundryStore, acting_as
from foundry_saver.testing.checks.graphs import Plain, chat, delta_state, line, says
from tests.differential.savers import Copying

from .graphs import CONFIG

NAMES = pytest.mark.parametrize("name", [{"user_id": "a"}, {"call_id": "call-a"}], ids=["user", "call"])


@pytest.fixture(autouse=True)
def call_of_a(emulator):
    emulator.map_user("a", "call-a")


def users(emulator):
    return {entry.user for entry in emulator.journal if entry.store and entry.store.startswith("langchain")}


def slow_reply(saver):
    """The node ends after LangGraph has begun to wait, so its writes are stored from a future's callback."""
    return line(saver, delta_state(), {"reply": lambda _: threading.Event().wait(0.02) or {"log": ["ok"]}})


def on_own_pool(saver):
    notebook = line(True, Plain, {"note": says("noted")})

    def call(state, config):
        with ThreadPoolExecutor(1) as pool:
            return {"log": [pool.submit(notebook.invoke, {"log": state["log"][-1:]}, config).result()["log"]]}

    return line(saver, Plain, {"call": call})


@NAMES
def test_a_streamed_reply_is_there_on_reload(new_saver, emulator, name):
    with acting_as(**name):
        for word in ("one", "two"):
            list(slow_reply(new_saver()).stream({"log": [word]}, CONFIG, stream_mode="messages"))
        assert slow_reply(new_saver()).get_state(CONFIG).values["log"] == ["one", "ok", "two", "ok"]
    assert users(emulator) == {"a"}


@NAMES
def test_a_pause_beside_another_node_shows_and_that_node_runs_once(new_saver, name):
    runs = []

    def work(_):
        threading.Event().wait(0.02)
        runs.append("work")
        return {"log": ["work"]}

    builder = StateGraph(Plain).add_node("work", work)
    builder.add_node("ask", lambda _: threading.Event().wait(0.02) or {"log": [interrupt("May I?")]})
    graph = builder.add_edge(START, "ask").add_edge(START, "work").compile(new_saver())
    with acting_as(**name):
        graph.invoke({"log": []}, CONFIG)
        assert [question.value for question in graph.get_state(CONFIG).interrupts] == ["May I?"]
        graph.invoke(Command(resume="yes"), CONFIG)
    assert runs == ["work"]


@pytest.mark.parametrize("thread_id", ["t", uuid.UUID(int=7)], ids=["text", "uuid"])
def test_a_subgraph_on_a_nodes_own_pool_keeps_the_user(new_saver, emulator, thread_id):
    graph, config = on_own_pool(new_saver()), {"configurable": {"thread_id": thread_id}}
    for user in "ab":
        with acting_as(user_id=user):
            assert graph.invoke({"log": [user]}, config)["log"] == [user, [user, "noted"]]
    assert users(emulator) == {"a", "b"}


def test_a_generator_that_is_advanced_in_new_contexts_stays_its_users(new_saver, emulator):
    def remember(_, *, store):
        store.put(("notes",), "drink", {"name": "tea"})
        return {"log": ["remembered"]}

    def events():
        with acting_as(user_id="a"):
            yield from graph.stream({"log": []}, CONFIG)

    with FoundryStore(transport=emulator.transport(), store_name_prefix="langchain-memories") as store:
        graph = line(new_saver(), Plain, {"reply": says("ok"), "remember": remember}).copy({"store": store})
        stream = events()
        while contextvars.copy_context().run(next, stream, None):  # So does Starlette's StreamingResponse.
            pass
        with acting_as(user_id="a"):
            assert graph.get_state(CONFIG).values["log"] == ["ok", "remembered"]
            assert store.get(("notes",), "drink").value == {"name": "tea"}
    assert users(emulator) == {"a"}


def test_a_generator_that_lost_its_block_before_its_run_began_is_refused(new_saver):
    def events():
        with acting_as(user_id="a"):
            yield "start"
            yield from chat(new_saver()).stream({"log": ["secret"]}, CONFIG)

    stream = events()
    contextvars.copy_context().run(next, stream)
    with pytest.raises(ConfigurationError, match="before the block's first yield"):
        contextvars.copy_context().run(next, stream)


def test_generators_that_take_turns_leave_no_user_behind(new_saver):
    graph = line(new_saver(), Plain, {"first": says("first"), "second": says("second")})

    def events(user):
        with acting_as(user_id=user):
            yield from graph.stream({"log": [user]}, CONFIG)

    list(zip(events("a"), events("b"), strict=True))
    for user in "ab":
        with acting_as(user_id=user):
            assert graph.get_state(CONFIG).values["log"] == [user, "first", "second"]
    with pytest.raises(ConfigurationError, match="names no user"):
        graph.get_state(CONFIG)


@pytest.mark.parametrize("through_a_helper", [False, True])
def test_generators_that_take_turns_each_run_as_their_own_user(new_saver, through_a_helper):
    graph = chat(new_saver())

    @contextmanager
    def helper(user_id):
        with acting_as(user_id=user_id):
            yield

    def turns(user):
        with acting_as(user_id="outer"), (helper if through_a_helper else acting_as)(user_id=user):
            for _ in range(2):
                yield graph.invoke({"log": [user]}, CONFIG)["log"]

    *_, last = zip(turns("a"), turns("b"), strict=True)
    assert last == (["a", "ok"] * 2, ["b", "ok"] * 2)


def test_a_block_in_a_node_names_another_user_for_another_thread(new_saver):
    saver, other = new_saver(), {"configurable": {"thread_id": "other"}}

    def call(_):
        with acting_as(user_id="b"):
            return {"log": chat(saver).invoke({"log": ["for b"]}, other)["log"]}

    with acting_as(user_id="a"):
        line(saver, Plain, {"call": call}).invoke({"log": []}, CONFIG)
        assert chat(saver).get_state(other).values == {}
    with acting_as(user_id="b"):
        assert chat(saver).get_state(other).values["log"] == ["for b", "ok"]


@pytest.mark.parametrize("require_user", [None, False])
@pytest.mark.parametrize("build", [slow_reply, on_own_pool])
def test_behind_a_wrapper_that_copies_configs_a_run_keeps_its_user(new_saver, emulator, build, require_user):
    graph = build(Copying(new_saver(require_user=require_user)))
    with acting_as(user_id="a"):
        list(graph.stream({"log": ["one"]}, CONFIG, stream_mode="messages"))
    assert users(emulator) == {"a"}


def test_a_call_that_names_no_user_is_refused_once_one_has_been_named(new_saver):
    graph = chat(new_saver())
    graph.invoke({"log": ["nobody"]}, CONFIG)
    with acting_as(user_id="a"):
        graph.invoke({"log": ["a"]}, CONFIG)
    with pytest.raises(ConfigurationError, match=r"names no user.*copy_context"):
        graph.get_state(CONFIG)


@pytest.mark.parametrize("options", [{"require_user": False}, {"user_isolation": False}], ids=str)
def test_the_default_user_can_be_allowed(new_saver, options):
    graph = chat(new_saver(**options))
    with acting_as(user_id="a"):
        graph.invoke({"log": ["a"]}, {"configurable": {"thread_id": "other"}})
    assert graph.invoke({"log": ["nobody"]}, CONFIG)["log"] == ["nobody", "ok"]


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (FoundryCheckpointSaver, lambda own: own.get_tuple(CONFIG)),
        (FoundryStore, lambda own: own.get(("a",), "b")),
    ],
    ids=["saver", "store"],
)
def test_in_a_hosted_agent_the_first_call_must_name_a_user(emulator, monkeypatch, kind, call):
    monkeypatch.setenv("FOUNDRY_HOSTING_ENVIRONMENT", "1")
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", "https://127.0.0.1:1/api/projects/own")
    with kind(emulator.credential, transport=emulator.transport()) as own:
        with pytest.raises(ConfigurationError, match="names no user"):
            call(own)
        assert len(emulator.journal) == 0

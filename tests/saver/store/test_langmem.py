"""The real langmem on `FoundryStore`: its tools, and its background manager on a scripted model."""

import re
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph
from langmem import (
    ReflectionExecutor,
    create_manage_memory_tool,
    create_memory_store_manager,
    create_search_memory_tool,
)

from foundry_saver import ConfigurationError, acting_as
from tests.saver.store.test_store import NOTES

TOPICS = ("tea", "cat")
INDEX = {"embed": lambda texts: [[text.count(topic) for topic in TOPICS] for text in texts], "dims": 2}
SAID = {"messages": [{"role": "user", "content": "I like tea"}]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def model(*calls):
    replies = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(number)}])
        for number, (name, arguments) in enumerate(calls)
    ]
    return Scripted(messages=iter([*replies, AIMessage("done")]))


@pytest.mark.parametrize("index", [INDEX, None], ids=["index", "no index"])
async def test_an_agent_remembers_searches_and_forgets_with_its_tools(new_store, index):
    async def last_result(*calls):
        tools = [create_manage_memory_tool(NOTES), create_search_memory_tool(NOTES)]
        agent = create_agent(model(*calls), tools, store=new_store(index=index, newest_first=not index))
        return (await agent.ainvoke(SAID))["messages"][-2].text

    await last_result(*(("manage_memory", {"content": f"Has a {topic}"}) for topic in TOPICS))
    found = await last_result(("search_memory", {"query": "Which tea?", "limit": 1}))
    assert re.findall(r"Has a (\w+)", found) == ["tea" if index else "cat"]
    key = re.search(r'"key":"(.*?)"', found)[1]
    await last_result(("manage_memory", {"action": "delete", "id": key}))
    assert [item.key != key for item in new_store().search(NOTES)] == [True]


def manager_of(store):
    return create_memory_store_manager(
        model(("Memory", {"content": "Likes tea"})), namespace=NOTES, store=store
    )


def run_as_ada(node, saver=None):
    graph = StateGraph(MessagesState).add_node("node", node).set_entry_point("node").compile(saver)
    with acting_as(user_id="ada"):
        graph.invoke(SAID, {"configurable": {"thread_id": "t"}})


def test_a_run_on_our_saver_carries_its_caller_into_a_reflection(new_store, foundry_saver):
    store = new_store(index=INDEX)
    with ReflectionExecutor(manager_of(store), store=store) as executor:
        run_as_ada(lambda state: executor.submit(state) and None, foundry_saver)
    with acting_as(user_id="ada"):
        assert len(store.search(NOTES)) == 1


def test_require_user_stops_a_reflection_that_lost_its_caller(new_store, emulator):
    store, futures = new_store(index=INDEX, require_user=True), []
    with ReflectionExecutor(manager_of(store), store=store) as executor:
        run_as_ada(lambda state: futures.append(executor.submit(state)))
        assert isinstance(futures[0].exception(60), ConfigurationError)
    assert len(emulator.journal) == 0


def test_the_manuals_recipe_carries_the_caller_into_a_reflection(new_store):
    page = (Path(__file__).parents[3] / "docs/store.md").read_text()
    recipe = page.partition("wrap its manager:")[2].split("```")[1].removeprefix("py")
    store = new_store(index=INDEX, require_user=True)
    names = {"store": store, "manager": manager_of(store), "ReflectionExecutor": ReflectionExecutor}
    exec(recipe, names)
    with names["executor"]:
        run_as_ada(names["remember"])
    with acting_as(user_id="ada"):
        (found,) = store.search(NOTES, query="tea")
    assert (found.value["content"], found.score) == ({"content": "Likes tea"}, 1)
    assert new_store().search(()) == []

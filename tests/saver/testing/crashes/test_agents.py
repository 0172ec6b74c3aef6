"""`crash_runs` on LangChain's and deepagents' own agents, with a scripted model."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import Command

from foundry_saver import acrash_runs, crash_runs

APPROVAL = Command(resume={"decisions": [{"type": "approve"}]})


class Scripted(BaseChatModel):
    """It chooses its reply by the conversation, so that it says the same in every process."""

    calls: dict  # These are the tool calls to make, in turn, after each opening message.

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        opening = next(message.text for message in messages if message.type == "human")
        left = self.calls[opening][sum(message.type == "ai" for message in messages) :]
        calls = [{"name": name, "args": args, "id": f"call-{name}"} for name, args in left[:1]]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))]
        )


@pytest.fixture
def payments():
    return []


@pytest.fixture
def refund(payments):
    def refund(order: int) -> str:
        """Refund an order."""
        payments.append(order)
        return "Refunded."

    return refund


def test_create_agent_with_an_approval(refund, payments):
    def make_graph(saver):
        model = Scripted(calls={"refund order 7": [("refund", {"order": 7})]})
        return create_agent(
            model, [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})], checkpointer=saver
        )

    doubled = {}
    for run in crash_runs(make_graph, [{"messages": ["refund order 7"]}, APPROVAL], recovery="resume"):
        assert [message.text for message in run.state["messages"]] == [
            "refund order 7",
            "",
            "Refunded.",
            "Done.",
        ], run.point
        if payments != [7]:
            doubled[run.point] = run.repeated
        payments.clear()
    assert doubled == {"turn 2, before storing the result of `tools` (Send 1)": {"tools"}}


async def test_a_deep_agent_with_a_file_and_a_subagent(refund, payments):
    def make_graph(saver):
        plan = ("write_file", {"file_path": "/plan.md", "content": "Refund it."})
        delegate = ("task", {"description": "order 7", "subagent_type": "general-purpose"})
        model = Scripted(calls={"refund": [plan, delegate], "order 7": [("refund", {"order": 7})]})
        return create_deep_agent(model, [refund], checkpointer=saver)

    points = []
    async for run in acrash_runs(make_graph, [{"messages": ["refund"]}], limit=5):
        assert [message.type for message in run.state["messages"]] == ["human", *["ai", "tool"] * 2, "ai"], (
            run.point
        )
        assert list(run.state["files"]) == ["/plan.md"]
        assert payments == [7] or "tools" in run.repeated
        points.append(run.point)
        payments.clear()
    assert any(" in `tools`" in point for point in points)

    point = "turn 1, before storing the result of `tools` (Send 1) in `tools` (step 5, Send 1)"
    (run,) = crash_runs(make_graph, [{"messages": ["refund"]}], only=point)
    assert (run.repeated, payments) == ({"tools"}, [7, 7])

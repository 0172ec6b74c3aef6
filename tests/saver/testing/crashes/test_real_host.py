"""The verdict of `crash_runs` is held against the stock Responses host, killed at the same point."""

from uuid import uuid4

import openai
import pytest
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from foundry_emulator import Message, ToolCall
from foundry_saver import crash_runs
from tests.agents import keyed_refunds

POINT = "turn 2, after storing the checkpoint of step 5"  # It holds the tool's result.


def reply(messages):
    return ToolCall("refund", {"order": "A7"}) if messages[-1].text == "Refund it." else "Done."


class InProcess(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        match reply([Message("user", message.text) for message in messages]):
            case ToolCall(name, arguments):
                message = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])
            case text:
                message = AIMessage(text)
        return ChatResult(generations=[ChatGeneration(message=message)])


def verdict_at(point):
    turns = [{"messages": ["Hello."]}, {"messages": ["Refund it."]}]
    (run,) = crash_runs(lambda saver: keyed_refunds.build(InProcess(responses=[]), saver), turns, only=point)
    return keyed_refunds.take_payments(), [message.text for message in run.state["messages"]]


def test_a_restart_pays_as_often_as_the_real_host_does(foundry_agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    conversations = []

    def model(messages):
        conversations.append([message.text for message in messages])
        if len(conversations) == 3:  # The model is being told of the first payment.
            agent.kill()
        return reply(messages)

    agent = foundry_agent(keyed_refunds.__file__, model=model)
    alice = agent.client("alice")
    conversation = alice.conversations.create().id
    alice.responses.create(input="Hello.", conversation=conversation)
    with pytest.raises(openai.InternalServerError):
        alice.responses.create(input="Refund it.", conversation=conversation)
    agent.start()
    answer = alice.responses.create(input="Refund it.", conversation=conversation)
    on_the_host = keyed_refunds.take_payments(), [*conversations[-1], answer.output_text]

    assert on_the_host[0] == {"by call id": 2, "by order": 1}
    assert verdict_at(f"{POINT}, then restarting the turn") == on_the_host
    assert verdict_at(POINT)[0] == {"by call id": 1, "by order": 1}  # Resuming alone would be a false pass.

"""A deepagents agent on a scripted model."""

import itertools
from typing import Any

from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from . import chat


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools: object, **options: object) -> "Scripted":
        return self


def deep_agent(saver: Any) -> Any:
    """Return an agent that writes a file in its first turn, and lists its files in every other."""

    def replies() -> Any:
        for number in itertools.count():
            file = {"file_path": "/plan.md", "content": chat.message(0)}
            name, arguments = ("ls", {"path": "/"}) if number else ("write_file", file)
            call = {"name": name, "args": arguments, "id": f"call-{number}"}
            yield AIMessage(chat.message(2 * number), tool_calls=[call])
            yield AIMessage(chat.message(2 * number + 1))

    return create_deep_agent(Scripted(messages=replies()), checkpointer=saver)


async def deep_turn(agent: Any, config: Any, number: int) -> bool:
    """Play a turn, counted from 1, and tell whether the state is whole after it."""
    state = await agent.ainvoke({"messages": chat.message(-number)}, config, durability="sync")
    return len(state["messages"]) == 4 * number and "/plan.md" in state["files"]

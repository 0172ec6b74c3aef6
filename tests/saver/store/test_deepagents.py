"""A deepagents agent keeps its files in FoundryStore."""

import sys

from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from foundry_saver import FoundryCheckpointSaver, FoundryStore
from tests.commands import run

PATH = "/memories/Préférences.md"


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def agent_that_calls(tool, saver, store, **arguments):
    call = AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": "call"}])
    model = Scripted(messages=iter([call, AIMessage("Done.")]))
    backend = StoreBackend(namespace=lambda runtime: ("files",))
    return create_deep_agent(model, backend=backend, checkpointer=saver, store=store)


def turn(thread_id):
    return {"messages": "Go on."}, {"configurable": {"thread_id": thread_id}}


async def test_a_file_is_recalled_in_a_second_thread_and_a_new_process():
    async with FoundryCheckpointSaver() as saver, FoundryStore() as store:
        writer = agent_that_calls("write_file", saver, store, file_path=PATH, content="Ada likes tea.")
        await writer.ainvoke(*turn("first"))
        read = await agent_that_calls("read_file", saver, store, file_path=PATH).ainvoke(*turn("second"))
    assert "Ada likes tea." in read["messages"][-2].content
    done = run(sys.executable, "-m", __name__)
    assert (PATH in done.stdout, "Ada likes tea." in done.stdout) == (True, True), done.stderr


if __name__ == "__main__":
    agent = agent_that_calls(
        "grep", FoundryCheckpointSaver(), FoundryStore(), pattern="Ada", output_mode="content"
    )
    print(agent.invoke(*turn("third"))["messages"][-2].content)

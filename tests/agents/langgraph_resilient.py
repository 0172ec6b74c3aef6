"""A graph on a resilient host. Its second step waits for as long as the file `wait` is there."""

import asyncio
import os
from pathlib import Path

from azure.ai.agentserver.responses import ResponsesServerOptions
from langchain_azure_ai.agents.hosting import ResponsesHostServer
from langgraph.graph import MessagesState, StateGraph
from main import recall

from foundry_saver import FoundryCheckpointSaver


def note(step):
    with Path("steps").open("a") as steps:
        steps.write(f"{step} {os.getpid()}\n")


def prepare(state):
    note("prepare")


async def wait(state):
    note("wait")
    while await asyncio.to_thread(Path("wait").exists):  # noqa: ASYNC110
        await asyncio.sleep(0.05)


graph = StateGraph(MessagesState).add_sequence([prepare, wait, recall]).set_entry_point("prepare")
options = ResponsesServerOptions(resilient_background=True)
ResponsesHostServer(graph.compile(FoundryCheckpointSaver()), options=options).run("127.0.0.1")

"""Runs a graph on the resilient host that HOST_CLASS names. Its second step waits while `wait` exists."""

import asyncio
import os
from pathlib import Path

from azure.ai.agentserver.responses import ResponsesServerOptions
from langchain_azure_ai.agents import hosting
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
host_class = getattr(hosting, os.environ["HOST_CLASS"])
host_class(graph.compile(FoundryCheckpointSaver()), options=options).run("127.0.0.1")

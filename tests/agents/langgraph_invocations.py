"""A graph on LangGraph's stock Invocations host."""

from langchain_azure_ai.agents.hosting import InvocationsHostServer
from main import graph

from foundry_saver import FoundryCheckpointSaver

InvocationsHostServer(graph.compile(FoundryCheckpointSaver())).run("127.0.0.1")

"""A graph with no checkpointer, which knows of earlier turns only from the stored history."""

from langchain_azure_ai.agents.hosting import ResponsesHostServer
from main import graph

ResponsesHostServer(graph.compile()).run("127.0.0.1")

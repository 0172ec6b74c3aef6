"""A graph with no checkpointer, which knows of earlier turns only from the stored history."""

import os

from langchain.agents import create_agent
from langchain_azure_ai.agents.hosting import ResponsesHostServer
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model=os.environ["MODEL_NAME"], base_url=os.environ["MODEL_URL"])
ResponsesHostServer(create_agent(model)).run("127.0.0.1")

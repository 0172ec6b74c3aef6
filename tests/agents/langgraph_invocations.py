"""A graph on LangGraph's stock Invocations host."""

import os

from langchain.agents import create_agent
from langchain_azure_ai.agents.hosting import InvocationsHostServer
from langchain_openai import ChatOpenAI

from foundry_saver import FoundryCheckpointSaver

model = ChatOpenAI(model=os.environ["MODEL_NAME"], base_url=os.environ["MODEL_URL"], streaming=True)
InvocationsHostServer(create_agent(model, checkpointer=FoundryCheckpointSaver())).run("127.0.0.1")

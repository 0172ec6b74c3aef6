"""An agent on Agent Framework's stock Invocations host."""

from agent_framework import Agent
from agent_framework_foundry_hosting import InvocationsHostServer
from framework import Recalling

InvocationsHostServer(Agent(Recalling())).run("127.0.0.1")

"""The guide's agent with nine more steps, so that one turn stores more checkpoints than its saver keeps."""

from langchain_azure_ai.agents.hosting import ResponsesHostServer
from langgraph.graph import MessagesState, StateGraph
from main import recall

from foundry_saver import FoundryCheckpointSaver

steps = [(f"step_{number}", lambda state: None) for number in range(9)]
graph = StateGraph(MessagesState).add_sequence([*steps, recall]).set_entry_point("step_0")
ResponsesHostServer(graph.compile(FoundryCheckpointSaver(keep_last=10))).run("127.0.0.1")

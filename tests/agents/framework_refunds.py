"""The example agent as Agent Framework's samples would write it. It calls its model's Responses API."""

import json
import os
from pathlib import Path

from agent_framework import Agent, tool
from agent_framework.foundry import FoundryChatClient
from agent_framework_foundry_hosting import ResponsesHostServer
from azure.identity import DefaultAzureCredential
from dotenv import load_dotenv

load_dotenv()


@tool(approval_mode="always_require")
def refund(order: str, amount: int) -> str:
    """Pay an amount back to the customer who placed an order."""
    with Path("refunds.jsonl").open("a") as refunds:
        refunds.write(json.dumps({"order": order, "amount": amount}) + "\n")
    return f"Refunded {amount} for order {order}."


client = FoundryChatClient(
    project_endpoint=os.environ["FOUNDRY_PROJECT_ENDPOINT"],
    model=os.environ["AZURE_AI_MODEL_DEPLOYMENT_NAME"],
    credential=DefaultAzureCredential(),
)
ResponsesHostServer(Agent(client, tools=[refund], default_options={"store": False})).run("127.0.0.1")

"""Runs an agent on the stock Responses host, with its project's model. It knows nothing of the emulator."""

import json
import os
from pathlib import Path

from azure.ai.projects import AIProjectClient
from azure.identity import DefaultAzureCredential, get_bearer_token_provider
from dotenv import load_dotenv
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_azure_ai.agents.hosting import ResponsesHostServer  # type: ignore[import-untyped]
from langchain_openai import ChatOpenAI

from foundry_saver import FoundryCheckpointSaver

load_dotenv()


def refund(order: str, amount: int) -> str:
    """Pay an amount back to the customer who placed an order."""
    with Path("refunds.jsonl").open("a") as refunds:
        refunds.write(json.dumps({"order": order, "amount": amount}) + "\n")
    return f"Refunded {amount} for order {order}."


credential = DefaultAzureCredential()
project = AIProjectClient(os.environ["FOUNDRY_PROJECT_ENDPOINT"], credential)
agent = create_agent(
    ChatOpenAI(
        model=os.environ.get("AZURE_AI_MODEL_DEPLOYMENT_NAME", "gpt-4o"),
        base_url=str(project.get_openai_client().base_url),
        api_key=get_bearer_token_provider(credential, "https://ai.azure.com/.default"),
    ),
    tools=[refund],
    middleware=[HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject", "edit"]}})],
    checkpointer=FoundryCheckpointSaver(),
)

if __name__ == "__main__":
    ResponsesHostServer(agent).run(os.environ.get("HOST", "0.0.0.0"))  # It listens on $PORT.

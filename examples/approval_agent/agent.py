"""Runs an agent on the stock Responses host, with its project's model. It knows nothing of the emulator."""

import json
import os
import threading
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
LEDGER_LOCK = threading.Lock()


def refund(order: str, amount: int) -> str:
    """Pay an amount back to the customer who placed an order."""
    # After a crash or an outage this can run again. The key must be the same then, so it comes from the
    # order. The id of the tool call would not do, since the model makes a new one when a turn is sent again.
    paid = pay(order, amount, idempotency_key=f"refund-{order}")
    return f"Refunded {paid} for order {order}."


def pay(order: str, amount: int, idempotency_key: str) -> int:
    """Stand in for a payment provider, which pays once for each key. Return the amount that it paid."""
    with LEDGER_LOCK, Path("refunds.jsonl").open("a+") as ledger:
        ledger.seek(0)
        for payment in map(json.loads, ledger):
            if payment["key"] == idempotency_key:
                return int(payment["amount"])
        ledger.write(json.dumps({"key": idempotency_key, "order": order, "amount": amount}) + "\n")
    return amount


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

"""The agent, on the stock Responses host. Nothing here knows of the emulator."""

import json
import os
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_azure_ai.agents.hosting import ResponsesHostServer  # type: ignore[import-untyped]
from langchain_openai import ChatOpenAI

from foundry_saver import FoundryCheckpointSaver


def refund(order: str, amount: int) -> str:
    """Pay an amount back to the customer who placed an order."""
    with Path("refunds.jsonl").open("a") as refunds:
        refunds.write(json.dumps({"order": order, "amount": amount}) + "\n")
    return f"Refunded {amount} for order {order}."


agent = create_agent(
    ChatOpenAI(model=os.environ["MODEL_NAME"], base_url=os.environ["MODEL_URL"]),
    tools=[refund],
    middleware=[HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject", "edit"]}})],
    checkpointer=FoundryCheckpointSaver(),
)

if __name__ == "__main__":
    ResponsesHostServer(agent).run(os.environ.get("HOST", "0.0.0.0"))  # on $PORT

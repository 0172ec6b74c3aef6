"""An agent whose tool notes two idempotency keys: its call's id, and its order."""

from pathlib import Path

from langchain.agents import create_agent
from langchain.tools import ToolRuntime


def refund(order: str, runtime: ToolRuntime) -> str:
    """Pay an order back."""
    with Path("keys").open("a") as keys:
        print(runtime.tool_call_id, order, file=keys)
    return "Refunded."


def take_payments():
    """Return how often a provider would have paid, under each kind of key."""
    call_ids, orders = zip(*map(str.split, Path("keys").read_text().splitlines()), strict=True)
    Path("keys").unlink()
    return {"by call id": len(set(call_ids)), "by order": len(set(orders))}


def build(model, saver):
    return create_agent(model, [refund], checkpointer=saver)


if __name__ == "__main__":
    from azure.identity import DefaultAzureCredential
    from langchain_azure_ai.agents.hosting import ResponsesHostServer
    from langchain_azure_ai.chat_models import AzureAIOpenAIApiChatModel

    from foundry_saver import FoundryCheckpointSaver

    model = AzureAIOpenAIApiChatModel(model="gpt-4o", credential=DefaultAzureCredential())
    ResponsesHostServer(build(model, FoundryCheckpointSaver())).run("127.0.0.1")

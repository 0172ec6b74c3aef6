"""Calls the agent with the `openai` client, to ask for a refund and then approve, reject or edit it."""

import json
from typing import Any

from openai import OpenAI
from openai.types.responses import Response, ResponseInputItemParam


def ask(client: OpenAI, order: str, amount: int, *, stream: bool = False) -> Response:
    """Ask for a refund. The response is a question, which holds an approval request."""
    return respond(client, input=f"Refund {amount} for order {order}.", stream=stream)


def answer(
    client: OpenAI, question: Response, decision: ResponseInputItemParam, *, stream: bool = False
) -> Response:
    """Send a decision that `approve`, `reject` or `edit` made."""
    return respond(client, previous_response_id=question.id, input=[decision], stream=stream)


def approve(question: Response) -> ResponseInputItemParam:
    """Return the decision to pay the refund."""
    return _approval(question, approved=True)


def reject(question: Response) -> ResponseInputItemParam:
    """Return the decision not to pay the refund."""
    return _approval(question, approved=False)


def edit(question: Response, order: str, amount: int) -> ResponseInputItemParam:
    """Return the decision to pay another amount."""
    # An approval can only say yes or no, so an edit answers the host's own function call.
    calls = {item.name: item.call_id for item in question.output if item.type == "function_call"}
    action = {"name": "refund", "args": {"order": order, "amount": amount}}
    return {
        "type": "function_call_output",
        "call_id": calls["__hosted_agent_adapter_interrupt__"],
        "output": json.dumps({"resume": {"decisions": [{"type": "edit", "edited_action": action}]}}),
    }


def respond(client: OpenAI, *, stream: bool = False, **request: Any) -> Response:
    """Create a response, and raise `RuntimeError` unless it completes."""
    if stream:
        *_, last_event = client.responses.create(stream=True, **request)
        response: Response = last_event.response
    else:
        response = client.responses.create(**request)
    if response.status != "completed":
        raise RuntimeError(f"The response is {response.status}: {response.error}")
    return response


def _approval(question: Response, *, approved: bool) -> ResponseInputItemParam:
    (request,) = (item for item in question.output if item.type == "mcp_approval_request")
    return {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": approved}

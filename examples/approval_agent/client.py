"""A user's side of the Responses API: ask for a refund, then approve, reject or edit it."""

import json
from typing import Any

import httpx

Json = dict[str, Any]


def ask(http: httpx.Client, order: str, amount: int, *, stream: bool = False) -> Json:
    """The response is the question: it holds an approval request."""
    return respond(http, {"input": f"Refund {amount} for order {order}.", "stream": stream})


def answer(http: httpx.Client, question: Json, decision: Json, *, stream: bool = False) -> Json:
    return respond(http, {"previous_response_id": question["id"], "input": [decision], "stream": stream})


def approve(question: Json) -> Json:
    (request,) = _items(question, "mcp_approval_request")
    return {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}


def reject(question: Json) -> Json:
    return approve(question) | {"approve": False}


def edit(question: Json, order: str, amount: int) -> Json:
    """An approval can only say yes or no, so an edit answers the host's own function call."""
    calls = {call["name"]: call["call_id"] for call in _items(question, "function_call")}
    action = {"name": "refund", "args": {"order": order, "amount": amount}}
    return {
        "type": "function_call_output",
        "call_id": calls["__hosted_agent_adapter_interrupt__"],
        "output": json.dumps({"resume": {"decisions": [{"type": "edit", "edited_action": action}]}}),
    }


def text_of(response: Json) -> str:
    return "".join(part["text"] for message in _items(response, "message") for part in message["content"])


def respond(http: httpx.Client, request: Json) -> Json:
    """The response, which must have completed."""
    reply = http.post("/responses", json=request).raise_for_status()
    if request.get("stream"):
        events = [line.removeprefix("data:") for line in reply.iter_lines() if line.startswith("data:")]
        response: Json = json.loads(events[-1])["response"]
    else:
        response = reply.json()
    if response["status"] != "completed":
        raise RuntimeError(f"The response is {response['status']}: {response.get('error')}")
    return response


def _items(response: Json, kind: str) -> list[Json]:
    return [item for item in response["output"] if item["type"] == kind]

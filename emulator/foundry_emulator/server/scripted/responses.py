"""Speaks the Responses API."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel

from ...service.calls import validated
from ...service.wire import Json, Response, bad_request, reply
from .messages import Message, ToolCall
from .wire import Content, Function, Role, event_stream, function_shape, message_of, words

_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class _Message(BaseModel):
    role: Role
    content: Content


class _FunctionCall(Function):
    call_id: str


class _FunctionOutput(BaseModel):
    call_id: str
    output: Content


class ResponsesRequest(BaseModel):
    """The fields of a request that matter to a model function. Others are ignored."""

    input: str | list[Json] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: None = None  # The model keeps no conversations, and must not seem to.
    model: str | None = None
    stream: bool | None = None

    def conversation_after(self, earlier: list[Message]) -> list[Message]:
        """Return the earlier messages and those of the input, without the instructions."""
        if isinstance(self.input, str):
            return [*earlier, Message("user", self.input)]
        messages = list(earlier)
        for item in self.input:
            _add(item, messages)
        return messages

    def response(self, response_id: str, answer: Message, now: int) -> Response:
        """Return the answer as a response, or as its events if a stream was asked for."""
        response = {
            "id": response_id,
            "object": "response",
            "created_at": now,
            "model": self.model or "",
            "status": "completed",
            "output": list(_output_items(answer)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _NO_USAGE,
        }
        if not self.stream:
            return reply(200, response)
        events = []
        for number, (kind, fields) in enumerate(_events(response)):
            event = {"type": f"response.{kind}", "sequence_number": number, **fields}
            events.append(f"event: {event['type']}\ndata: {json.dumps(event)}")
        return event_stream(events)


def _add(item: Json, messages: list[Message]) -> None:
    match item.get("type") or "message":
        case "message":
            message = validated(_Message, item)
            messages.append(message_of(message.role, message.content))
        case "function_call":
            # Chat Completions has one message for a reply and all its calls. So has the function's input.
            if not (messages and messages[-1].role == "assistant"):
                messages.append(Message("assistant"))
            function = validated(_FunctionCall, item)
            call = ToolCall(function.name, function.arguments, function.call_id)
            messages[-1] = replace(messages[-1], tool_calls=(*messages[-1].tool_calls, call))
        case "function_call_output":
            result = validated(_FunctionOutput, item)
            messages.append(message_of("tool", result.output, tool_call_id=result.call_id))
        case "reasoning":
            pass
        case other:
            raise bad_request("input", f"a model function cannot be given an item of the type {other!r}")


def _output_items(answer: Message) -> Iterator[Json]:
    if answer.text or not answer.tool_calls:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        yield _item("msg", type="message", role="assistant", content=[part])
    for call in answer.tool_calls:
        yield _item("fc", type="function_call", call_id=call.id, **function_shape(call))


def _item(prefix: str, **fields: object) -> Json:
    return {"id": f"{prefix}_{secrets.token_hex(12)}", "status": "completed", **fields}


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        events_of = _message_events if item["type"] == "message" else _call_events
        for kind, fields in events_of(item):
            yield kind, {"output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _message_events(item: Json) -> Iterator[tuple[str, Json]]:
    (part,) = item["content"]
    place = {"item_id": item["id"], "content_index": 0}
    yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
    yield "content_part.added", {**place, "part": {**part, "text": ""}}
    for word in words(part["text"]):
        yield "output_text.delta", {**place, "delta": word, "logprobs": []}
    yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
    yield "content_part.done", {**place, "part": part}


def _call_events(item: Json) -> Iterator[tuple[str, Json]]:
    place, arguments = {"item_id": item["id"]}, item["arguments"]
    yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
    yield "function_call_arguments.delta", {**place, "delta": arguments}
    yield "function_call_arguments.done", {**place, "name": item["name"], "arguments": arguments}

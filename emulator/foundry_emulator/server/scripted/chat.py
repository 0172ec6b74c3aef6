"""Speaks the Chat Completions API."""

import json
import secrets

from pydantic import BaseModel

from ...service.wire import Json, Response, reply
from .messages import Message, ToolCall
from .wire import Content, Function, Role, event_stream, function_shape, message_of, words

_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class _ToolCall(BaseModel):
    id: str
    function: Function


class _Message(BaseModel):
    role: Role
    content: Content = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    def parsed(self) -> Message:
        calls = tuple(
            ToolCall(call.function.name, call.function.arguments, call.id) for call in self.tool_calls or []
        )
        return message_of(self.role, self.content, tool_calls=calls, tool_call_id=self.tool_call_id)


class ChatRequest(BaseModel):
    """The fields of a request that matter to a model function. Others are ignored."""

    messages: list[_Message]
    model: str | None = None  # Azure's clients name a deployment in the path instead.
    stream: bool | None = None

    def conversation(self) -> list[Message]:
        """Return the messages as a model function is given them."""
        return [message.parsed() for message in self.messages]

    def response(self, answer: Message, now: int) -> Response:
        """Return the answer as a completion, or as its chunks if a stream was asked for."""
        envelope = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": now, "model": self.model or ""}
        finish_reason = "tool_calls" if answer.tool_calls else "stop"
        if self.stream:
            return _streamed(envelope, answer, finish_reason)
        message: Json = {"role": "assistant", "content": answer.text}
        if answer.tool_calls:
            message["tool_calls"] = [_call_shape(call) for call in answer.tool_calls]
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return reply(200, {**envelope, "object": "chat.completion", "choices": [choice], "usage": _NO_USAGE})


def _streamed(envelope: Json, answer: Message, finish_reason: str) -> Response:
    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return "data: " + json.dumps({**envelope, "object": "chat.completion.chunk", "choices": [choice]})

    chunks = [chunk({"role": "assistant", "content": ""})]
    for word in words(answer.text):
        chunks.append(chunk({"content": word}))
    for index, call in enumerate(answer.tool_calls):
        chunks.append(chunk({"tool_calls": [{"index": index, **_call_shape(call)}]}))
    return event_stream([*chunks, chunk({}, finish_reason), "data: [DONE]"])


def _call_shape(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": function_shape(call)}

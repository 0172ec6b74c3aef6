"""Answers a request for a model by calling the user's function."""

import asyncio
import inspect
import json
import secrets
from dataclasses import replace

from ...clock import Clock
from ...service.calls import json_object, validated
from ...service.wire import Refusal, Response, bad_request
from ..listening import logger
from .chat import ChatRequest
from .messages import Message, ModelFunction, ToolCall
from .responses import ResponsesRequest


class ScriptedModel:
    """Serves `function`. It keeps each response's conversation in memory, for `previous_response_id`."""

    ROUTES = ("/chat/completions", "/responses")

    def __init__(self, function: ModelFunction, clock: Clock) -> None:
        self._function = function
        self._clock = clock
        self._conversations: dict[str, list[Message]] = {}

    async def answer(self, route: str, body: bytes) -> Response:
        """Answer a POST to one of `ROUTES`, or raise a `Refusal`."""
        fields = json_object(body)
        if route == "/responses":
            return await self._respond(validated(ResponsesRequest, fields))
        request = validated(ChatRequest, fields)
        answer = await self._reply_to(request.conversation())
        return request.response(answer, int(self._clock.now()))

    async def _respond(self, request: ResponsesRequest) -> Response:
        previous_id = request.previous_response_id
        if previous_id and previous_id not in self._conversations:
            raise bad_request("previous_response_id", "names no response that the model made in this run")
        conversation = request.conversation_after(self._conversations[previous_id] if previous_id else [])
        instructions = [Message("system", request.instructions)] if request.instructions else []
        answer = await self._reply_to(instructions + conversation)
        response_id = f"resp_{secrets.token_hex(12)}"
        self._conversations[response_id] = [*conversation, answer]
        return request.response(response_id, answer, int(self._clock.now()))

    async def _reply_to(self, conversation: list[Message]) -> Message:
        try:
            # On a thread of its own, the function may block, or use the emulator's controls.
            return _as_message(await asyncio.to_thread(self._call, conversation))
        except (KeyboardInterrupt, asyncio.CancelledError):
            raise
        except BaseException as error:  # `pytest.fail` and `sys.exit` raise no `Exception`.
            logger.exception("The model function failed.")
            # Clients would retry a 500, and so hide a function that fails only once.
            raise Refusal(400, f"The model function raised {type(error).__name__}: {error}") from None

    def _call(self, conversation: list[Message]) -> object:
        reply = self._function(conversation)
        return asyncio.run(reply) if inspect.iscoroutine(reply) else reply


def _as_message(reply: object) -> Message:
    text = ""
    calls = []
    for part in reply if isinstance(reply, list | tuple) else [reply]:
        if isinstance(part, str):
            text += part
        elif isinstance(part, ToolCall):
            arguments = json.loads(json.dumps(dict(part.arguments)))  # What JSON cannot hold fails here.
            calls.append(replace(part, arguments=arguments, id=part.id or f"call_{secrets.token_hex(12)}"))
        else:
            raise TypeError(f"it must return text, a ToolCall or a list of those, and not {part!r}")
    return Message("assistant", text, tuple(calls))

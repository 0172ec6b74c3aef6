"""Asks the questions about Responses storage, using one response of the probe's own."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from ...errors import EmulatorError
from ...profile import Profile
from ...service.responses.ids import new_id
from ...service.users import CALL_ID
from ...service.wire import Json
from .answers import Answer, largest
from .client import Client, Refused, StatusError, compact

SETTINGS = (
    "unseen_conversation",
    "malformed_id",
    "null_item_id",
    "unknown_item_cursor",
    "missing_call_id",
    "unknown_call_id",
    "max_response_bytes",
    "response_ttl_seconds",
)


class ScratchResponse:
    """`url` is a project's storage, or None where the probe has only an agent's endpoint."""

    def __init__(self, url: str | None, client: Client, call_id: str | None) -> None:
        self.id = new_id("caresp")
        self.left_behind = False
        self._url = url or ""
        self._client = client
        self._headers = {CALL_ID: call_id} if call_id else {}
        self._path = f"/responses/{self.id}"

    @asynccontextmanager
    async def answers(self) -> AsyncIterator[Mapping[str, Answer]]:
        """Give the answers. The last comes when the block ends, as expiry is watched for until then."""
        creation = asyncio.create_task(self._create())
        try:
            obstacle = await asyncio.shield(creation)
            if obstacle:
                yield dict.fromkeys(SETTINGS, Answer(None, obstacle, asked=False))
                return
            answers = {
                "unseen_conversation": await self._unseen_conversation(),
                "malformed_id": await self._malformed_id(),
                "null_item_id": await self._null_item_id(),
                "unknown_item_cursor": await self._unknown_item_cursor(),
                "missing_call_id": await self._call_id({}),
                "unknown_call_id": await self._call_id({CALL_ID: secrets.token_hex(16)}),
                "max_response_bytes": await self._largest(),
            }
            yield answers
            answers["response_ttl_seconds"] = await self._ttl()
        finally:
            await asyncio.gather(creation, return_exceptions=True)
            if self.left_behind:
                with suppress(EmulatorError):
                    await self._delete()

    async def _create(self) -> str | None:
        """Create the response. If that cannot be done, return the reason."""
        if not self._url:
            return "needs a project's endpoint"
        try:
            body = {"response": self._response(""), "input_items": [], "history_item_ids": []}
            await self._send("POST", "/responses", body=body)
        except StatusError as error:
            return f"status {error.status}"
        self.left_behind = True
        return None

    async def _delete(self) -> None:
        try:
            await self._send("DELETE", self._path)
        except Refused as refusal:
            if refusal.status != 404:
                raise
        self.left_behind = False

    async def _unseen_conversation(self) -> Answer:
        try:
            await self._send(
                "GET", "/history/item_ids", query={"limit": "-1", "conversation_id": new_id("conv")}
            )
        except Refused:
            return Answer("error")
        return Answer("empty")

    async def _malformed_id(self) -> Answer:
        query = {"limit": "-1", "conversation_id": f"probe-{secrets.token_hex(4)}"}
        try:
            await self._send("GET", "/history/item_ids", query=query)
        except Refused as refusal:
            if refusal.status != 404:  # A 404 says only that the conversation is unseen.
                return Answer("refused")
        return Answer("accepted")

    async def _null_item_id(self) -> Answer:
        item = {"id": None, "type": "function_call_output", "call_id": "probe", "output": ""}
        try:
            await self._send("POST", self._path, body=self._response("") | {"output": [item]})
        except StatusError as error:
            if error.status not in (400, 422, 500):
                raise
            # A 500 is about the item only if the same write succeeds without it.
            await self._send("POST", self._path, body=self._response(""))
            return Answer("refused")
        return Answer("accepted")

    async def _unknown_item_cursor(self) -> Answer:
        try:
            await self._send("GET", f"{self._path}/input_items", query={"after": new_id("msg")})
        except Refused:
            return Answer("error")
        return Answer("ignored")

    async def _call_id(self, headers: Mapping[str, str]) -> Answer:
        try:
            await self._client.send("GET", self._url, self._path, headers)
        except StatusError as error:
            if error.status in (400, 401, 403):
                return Answer("refused")
            if error.status != 404:  # A 404 is what another user is told.
                raise
        return Answer("accepted")

    async def _largest(self) -> Answer:
        async def write(size: int) -> None:
            padding = "x" * (size - len(compact(self._response(""))))
            await self._send("POST", self._path, body=self._response(padding))

        most = Profile().max_response_bytes
        return await largest(write, most, ceiling=most)

    async def _ttl(self) -> Answer:
        try:
            await self._send("GET", f"{self._path}/input_items")
        except Refused:
            return Answer(None, "gone before the probe ended")
        return Answer(-1, "or longer than the probe")

    def _response(self, instructions: str) -> Json:
        return {
            "id": self.id,
            "object": "response",
            "status": "completed",
            "output": [],
            "instructions": instructions,
        }

    async def _send(self, method: str, path: str, **request: Any) -> bytes:
        return await self._client.send(method, self._url, path, self._headers, **request)

"""Builds the JSON of conversations, in OpenAI's shapes."""

import json

from ...storage.database import Row
from ..wire import Json


def conversation_shape(row: Row) -> Json:
    """Return a conversation's JSON."""
    return {
        "id": row["id"],
        "object": "conversation",
        "created_at": row["created_at"],
        "metadata": json.loads(row["metadata"]),
    }


def message_shape(item_id: str, role: str, content: str | list[Json], phase: str | None) -> Json:
    """Return a message as it is stored, with plain text turned into a list of one part."""
    if isinstance(content, str):
        kind = {"type": "output_text", "annotations": []} if role == "assistant" else {"type": "input_text"}
        content = [{**kind, "text": content}]
    message = {"id": item_id, "type": "message", "status": "completed", "role": role, "content": content}
    if phase:
        message["phase"] = phase
    return message


def tombstone_shape(conversation_id: str) -> Json:
    """Return the reply to a deletion."""
    return {"id": conversation_id, "object": "conversation.deleted", "deleted": True}

"""Builds the JSON of responses and their items."""

import json
from collections.abc import Sequence

from ..wire import Json, page_shape


def items_text(items_json: Sequence[str | None]) -> str:
    """Join stored items into a JSON array, without parsing them."""
    return f"[{','.join(item or 'null' for item in items_json)}]"


def item_page_shape(ids: list[str], items_json: Sequence[str | None], *, has_more: bool) -> Json:
    """Return a page of items, whose ids are its cursors."""
    return page_shape(json.loads(items_text(items_json)), ids, has_more=has_more)


def tombstone_shape(response_id: str) -> Json:
    """Return the reply to a deletion."""
    return {"object": "response", "id": response_id, "deleted": True}

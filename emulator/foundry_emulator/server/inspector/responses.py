"""Serves the pages of Responses storage: a list of responses, and one with its input items."""

import asyncio
import json

from aiohttp import web
from pydantic import BaseModel, PositiveInt
from sqlalchemy import bindparam, func, literal_column, select

from ...service.calls import DEFAULT_USER
from ...service.responses.shapes import items_text
from ...service.wire import Refusal
from ...storage.database import Database, Row, Statement
from ...storage.responses import ResponseRecords, item_ids
from ...storage.schema import responses
from .pages import indented
from .text import folded, users_meant
from .view import ViewRequest

_NAMES = Statement(
    select(responses.c.pk, responses.c.owner, responses.c.id, responses.c.conversation).order_by(
        responses.c.pk.desc()
    )
)
_SUMMARIES = Statement(
    select(
        *responses.c["pk", "owner", "id", "conversation", "created_at"],
        func.json_extract(responses.c.response, "$.status").label("status"),
    )
    .where(responses.c.pk.in_(select(literal_column("value")).select_from(func.json_each(bindparam("pks")))))
    .order_by(responses.c.pk.desc())
)


class ResponsesQuery(BaseModel):
    """The address asks for the list or, with `id`, for one response."""

    ids_like: str = ""  # Part of a response's id, or of its conversation's.
    conversation: str = ""  # Links give a whole id.
    user: str = ""
    page: PositiveInt = 1
    id: str = ""
    download: bool = False

    def matches(self, row: Row, users: set[str]) -> bool:
        """Tell whether a response is listed. `users` are those whom the parameter `user` may mean."""
        ids = folded(f"{row['id']}\n{row['conversation'] or ''}")
        return (
            folded(self.ids_like) in ids
            and self.conversation in ("", row["conversation"])
            and row["owner"] in users
        )


async def responses_page(database: Database, request: ViewRequest) -> web.Response:
    """Show the responses that match a filter, or the one that is named."""
    query = request.query(ResponsesQuery)
    if query.id:
        return await _response_page(database, request, query)
    names = await database.run(database.rows(_NAMES))
    users = users_meant(query.user, (row["owner"] for row in names))
    found = await asyncio.to_thread(list, (row for row in names if query.matches(row, users)))
    page = request.page(found, query.page)
    pks = json.dumps([row["pk"] for row in page.rows])
    rows = await database.run(database.rows(_SUMMARIES, pks=pks))
    return await request.render("responses.html", page=page, rows=rows, query=query)


async def _response_page(database: Database, request: ViewRequest, query: ResponsesQuery) -> web.Response:
    records = ResponseRecords(database, request.profile.response_ttl_seconds)
    user = query.user or DEFAULT_USER
    row = await database.run(records.get(user, query.id))
    if row is None:
        raise Refusal(404, f"The user {user!r} has no response {query.id!r}.")
    if query.download:
        return request.download(row["response"], "response.json")
    inputs = items_text(await database.run(records.items(user, item_ids([row], outputs=False))))
    return await request.render(
        "response.html",
        row=row,
        previous=(await asyncio.to_thread(json.loads, row["response"])).get("previous_response_id"),
        response=await asyncio.to_thread(indented, row["response"]),
        inputs=await asyncio.to_thread(indented, inputs),
    )

"""The threads, one thread's checkpoints, and one checkpoint's state."""

import json
from collections.abc import Sequence
from typing import Any

from aiohttp import web
from pydantic import BaseModel, PositiveInt

from foundry_emulator import ViewRequest

from ..errors import ConfigurationError, DamagedThreadError
from ..format import names
from ..format.entries import CheckpointRef, Entry, newest_first
from ..format.names import DEFAULT_PREFIX
from ..inspection.contents import cause
from ..inspection.diff import Diff, diff_of
from ..inspection.findings import findings_of
from ..inspection.state import state_of
from ..inspection.summaries import Summary, summary_of
from ..inspection.tree import Node, lay_out, nodes_of
from ..inspection.values import iso_time, jsonable
from ..progress import UNWATCHED
from ..threads.listing import Listing
from .finding import StoredThread, opened, stored_threads, with_id_like
from .order import orders_of, unlisted_checkpoints
from .sections import sections_of

SUMMARIZED_ITEMS = 20_000  # listed for one page of threads
VERIFIED_ITEMS = 2000  # read without being asked to


class ThreadsQuery(BaseModel):
    id_like: str = ""
    user: str = ""
    page: PositiveInt = 1


class _OfThread(BaseModel):
    store: str
    user: str = ""


class ThreadQuery(_OfThread):
    page: PositiveInt = 1
    verify: bool = False


class CheckpointQuery(_OfThread):
    checkpoint: str
    ns: str = ""
    download: bool = False


async def threads_page(request: ViewRequest) -> web.Response:
    query, threads = request.query(ThreadsQuery), await stored_threads(request)
    named = await with_id_like(request, threads, query.id_like)
    user = query.user.strip().casefold()
    page = request.page([each for each in named if user in ("", each.user.casefold())], query.page)
    return await _render(
        request,
        "threads.html",
        query=query,
        threads=page,
        summaries=await _summaries(request, page.rows),
        of_any_user=len(named),
        users=sorted({each.user for each in threads} - {""}),
        default_prefix=DEFAULT_PREFIX,
    )


async def thread_page(request: ViewRequest) -> web.Response:
    query = request.query(ThreadQuery)
    if (stored := await _find(request, query)) is None:
        return await _render(request, "absent.html", status=404, query=query)
    async with opened(request, stored) as thread:
        listing = await Listing.of(thread)
        verified = query.verify or stored.items <= VERIFIED_ITEMS or bool(listing.markers)
        findings = await findings_of(listing, request.now, UNWATCHED) if verified else None
        # Half a thread has no history: its findings say what to do.
        page = request.page([] if listing.markers else newest_first(listing.checkpoints), query.page)
        orders = [] if listing.markers else await orders_of(request, stored, listing)
        compared = await _nodes(listing, [each for order in orders for each in (order.latest, order.first)])
        nodes = await _nodes(listing, page.rows)
    entries = {entry.ref: entry for entry in page.rows}
    items = await request.items(stored.name, stored.user, [entry.key for entry in page.rows])
    tree = [
        {"depth": len(rails) // 2, "heading": heading, "node": node, "entry": entries[_ref(node)]}
        for rails, heading, node in lay_out(list(nodes.values()))
    ]
    ttl = stored.store["item_ttl_seconds"]
    return await _render(
        request,
        "thread.html",
        stored=stored,
        thread_id=thread.address.thread_id,
        listing=listing,
        findings=findings,
        orders=orders,
        compared=compared,
        checkpoints=page,
        tree=tree[::-1],
        stored_refs={entry.ref for entry in listing.checkpoints},
        parents={(entry.ns, node.parent_id) for entry in page.rows for node in [nodes[entry.ref]]},
        items=items,
        writes=dict(zip(items, request.writes(stored.name, list(items.values())), strict=True)),
        unlisted=await unlisted_checkpoints(request, stored),
        waiting=request.waiting(stored.name, stored.user),
        expires_at=min((each.updated_at + ttl for each in listing.entries if ttl > 0), default=None),
    )


async def checkpoint_page(request: ViewRequest) -> web.Response:
    query = request.query(CheckpointQuery)
    if (stored := await _find(request, query)) is None:
        return await _render(request, "absent.html", status=404, query=query)
    async with opened(request, stored) as thread:
        listing = await Listing.of(thread)
        listing.require_finished()
        try:
            state = await state_of(listing, query.checkpoint, query.ns)
        except ConfigurationError as error:
            return request.error(404, f"{cause(error)} It may have been pruned, or have expired.")
        if query.download:  # as `show --json` gives it
            whole = {
                "thread_id": thread.address.thread_id,
                **vars(state),
                "stored_at": iso_time(state.stored_at),
            }
            return request.download(
                json.dumps(jsonable(whole), indent=2, ensure_ascii=False), "checkpoint.json"
            )
        try:
            diff = await diff_of(listing, state)
        except DamagedThreadError as error:
            diff = Diff([], f"Its parent cannot be read. {cause(error)}")
    ns = names.fit(state.ns)
    own = {entry.checkpoint_id: entry for entry in listing.namespaces[ns]}
    entry = own[state.checkpoint_id]
    return await _render(
        request,
        "checkpoint.html",
        stored=stored,
        thread_id=thread.address.thread_id,
        state=state,
        entry=entry,
        is_latest=entry is listing.latest[ns],
        parent=own.get(state.parent_id or ""),
        children=[each for each in own.values() if each.parent_id == state.checkpoint_id],
        position=newest_first(listing.checkpoints).index(entry),
        diff=diff,
        parts=sections_of(state, diff),
    )


async def _find(request: ViewRequest, query: _OfThread) -> StoredThread | None:
    threads = await stored_threads(request, query.store)
    return next((each for each in threads if each.user in ("", query.user)), None)


async def _summaries(request: ViewRequest, threads: Sequence[StoredThread]) -> list[Summary | None]:
    """None for the longest threads, where a page has too many items to list them all."""
    summaries: list[Summary | None] = [None] * len(threads)
    listed = 0
    for number, stored in sorted(enumerate(threads), key=lambda pair: pair[1].items):
        if (listed := listed + stored.items) <= SUMMARIZED_ITEMS:
            async with opened(request, stored) as thread:
                summaries[number] = await summary_of(thread)
    return summaries


async def _nodes(listing: Listing, checkpoints: Sequence[Entry]) -> dict[CheckpointRef, Node]:
    """Reads these checkpoints only, so a node's `latest` and positions hold only among them."""
    refs = {entry.ref for entry in checkpoints}
    part = Listing(listing.thread, [*checkpoints, *(each for each in listing.writes if each.ref in refs)])
    return {_ref(node): node for node in await nodes_of(part, UNWATCHED)}


def _ref(node: Node) -> CheckpointRef:
    return names.fit(node.ns), node.checkpoint_id


async def _render(request: ViewRequest, template: str, **context: Any) -> web.Response:
    return await request.render(f"{__package__}/{template}", **context)

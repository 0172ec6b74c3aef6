"""Serves the list of threads, one thread's checkpoints, and one checkpoint's state."""

import json
from collections.abc import Sequence
from typing import Any

from aiohttp import web
from pydantic import BaseModel, PositiveInt

from foundry_emulator import ViewRequest

from ...errors import ConfigurationError, DamagedThreadError
from ...format.entries import Kind, newest_first
from ...format.names import DEFAULT_PREFIX
from ...progress import UNWATCHED
from ...threads import Listing
from ..inspection.contents import require_known_format
from ..inspection.diff import Diff, diff_of
from ..inspection.sections import changes_of, contents_of, stops_of
from ..inspection.state import checkpoint_in, state_of
from ..inspection.summaries import Summary, expired, summary_of
from ..inspection.text import cause
from ..inspection.tree import nodes_of
from ..inspection.values import jsonable
from .damage import findings_for_page
from .discovery import StoredThread, listings_of, opened, stored_threads, with_id_like
from .order import orders_of, unlisted_checkpoints
from .skimming import skimming
from .tree import rows_of
from .values import fit_to_page

SUMMARIZED_ITEMS = 50_000  # One page lists at most this many items to learn its threads' statuses.


class ThreadsQuery(BaseModel):
    """The parameters of the list of threads."""

    id_like: str = ""
    user: str = ""
    page: PositiveInt = 1


class _OfThread(BaseModel):
    store: str
    user: str = ""


class ThreadQuery(_OfThread):
    """The parameters of a thread's page."""

    page: PositiveInt = 1
    verify: bool = False


class CheckpointQuery(_OfThread):
    """The parameters of a checkpoint's page."""

    checkpoint: str
    ns: str = ""
    writes: bool = False  # This shows a conversation as the writes from which it is built.
    download: bool = False


async def threads_page(request: ViewRequest) -> web.Response:
    """List the threads that match, each with its status."""
    query, threads = request.query(ThreadsQuery), await stored_threads(request)
    named, unsearched = await with_id_like(request, threads, query.id_like)
    users = request.users_meant(query.user, (stored.user for stored in threads))
    page = request.page([stored for stored in named if stored.user in users], query.page)
    return await _render(
        request,
        "threads.html",
        query=query,
        threads=page,
        summaries=await _summaries(request, page.rows),
        of_any_user=len(named),
        unsearched=unsearched,
        users=sorted({stored.user for stored in threads} - {""}),
        default_prefix=DEFAULT_PREFIX,
    )


async def thread_page(request: ViewRequest) -> web.Response:
    """Show what a run of a thread would do, its damage, and a page of its tree."""
    query = request.query(ThreadQuery)
    stored = await _find(request, query)
    if stored is None:
        return await _render(request, "absent.html", status=404, query=query)
    async with opened(request, stored) as thread:
        listing, live = await listings_of(request, stored, thread)
        require_known_format(listing)
        summary = await _summary(listing, live)
        is_expired = summary.status == "expired"
        findings = [] if is_expired else await findings_for_page(live, request.now, is_asked=query.verify)
        # Half a thread has no history: its findings say what to do.
        page = request.page([] if listing.markers else newest_first(listing.checkpoints), query.page)
        orders = [] if listing.markers or is_expired else await orders_of(request, stored, live)
        tree = await rows_of(listing, page.rows) if page.rows else []
        compared = [entry for order in orders for entry in (order.latest, order.first)]
        nodes = await nodes_of(skimming(live), UNWATCHED, among=compared) if compared else []
    items = await request.items(stored.name, stored.user, [entry.key for entry in page.rows])
    ttl = stored.store["item_ttl_seconds"]
    expiries = [entry.updated_at + ttl for entry in listing.entries if ttl > 0 and entry.kind != Kind.CURSORS]
    return await _render(
        request,
        "thread.html",
        stored=stored,
        summary=summary,
        resumes_at=None if is_expired else live.latest.get(""),
        live_refs={entry.ref for entry in live.checkpoints},
        stored_refs={entry.ref for entry in listing.checkpoints},
        findings=findings,
        orders=orders,
        compared={node.checkpoint_id: node for node in nodes},
        checkpoints=page,
        tree=tree,
        items=items,
        writes=dict(zip(items, request.writes(stored.name, list(items.values())), strict=True)),
        unlisted=await unlisted_checkpoints(request, stored),
        waiting=request.waiting(stored.name, stored.user),
        expires_at=min(expiries, default=None),
    )


async def checkpoint_page(request: ViewRequest) -> web.Response:
    """Show one checkpoint, or send it whole as JSON."""
    query = request.query(CheckpointQuery)
    stored = await _find(request, query)
    if stored is None:
        return await _render(request, "absent.html", status=404, query=query)
    async with opened(request, stored) as thread:
        listing, live = await listings_of(request, stored, thread)
        listing.require_finished()
        try:
            entry = checkpoint_in(listing, query.checkpoint, query.ns)
        except ConfigurationError as error:
            return request.error(404, f"{cause(error)} It may have been pruned, or have expired.")
        state = await state_of(listing, query.checkpoint, query.ns)
        try:
            diff = await diff_of(listing, state)
        except DamagedThreadError as error:
            diff = Diff([], f"Its parent cannot be read. {cause(error)}")
        summary = await _summary(listing, live)
    if query.download:
        changes = None if diff.problem else diff.changes
        whole = jsonable(state.as_json(summary.thread_id) | {"changes": changes})
        return request.download(json.dumps(whole, indent=2, ensure_ascii=False), "checkpoint.json")
    siblings = {other.checkpoint_id: other for other in listing.namespaces[entry.ns]}
    sections = [*stops_of(state), changes_of(diff), *contents_of(state, reduce_messages=not query.writes)]
    return await _render(
        request,
        "checkpoint.html",
        stored=stored,
        summary=summary,
        state=state,
        entry=entry,
        is_latest=entry == live.latest.get(entry.ns),
        is_expired=entry not in live.checkpoints,
        parent=siblings.get(state.parent_id or ""),
        children=[other for other in siblings.values() if other.parent_id == state.checkpoint_id],
        position=newest_first(listing.checkpoints).index(entry),
        as_writes=query.writes,
        sections_shown=[(section, fit_to_page(section)) for section in sections],
    )


async def _find(request: ViewRequest, query: _OfThread) -> StoredThread | None:
    threads = await stored_threads(request, query.store)
    return next((stored for stored in threads if stored.user in ("", query.user)), None)


async def _summaries(request: ViewRequest, threads: Sequence[StoredThread]) -> list[Summary | None]:
    """Summarize the threads. Where a page has too many items to list them all, the longest get None."""
    summaries: list[Summary | None] = [None] * len(threads)
    listed = 0
    for number, stored in sorted(enumerate(threads), key=lambda pair: pair[1].items):
        listed += stored.items
        if listed <= SUMMARIZED_ITEMS:
            async with opened(request, stored) as thread:
                summaries[number] = await _summary(*await listings_of(request, stored, thread))
    return summaries


async def _summary(listing: Listing, live: Listing) -> Summary:
    if "" in live.latest or len(live.checkpoints) == len(listing.checkpoints):
        return await summary_of(skimming(live))
    return expired(await summary_of(skimming(listing)))


async def _render(request: ViewRequest, template: str, **context: Any) -> web.Response:
    return await request.render(f"{__package__}/{template}", **context)

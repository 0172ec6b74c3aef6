"""Serves the list of threads, one thread's checkpoints, and one checkpoint's state."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from aiohttp import web
from pydantic import BaseModel, PositiveInt

from foundry_emulator import ViewRequest

from ..errors import ConfigurationError, DamagedThreadError
from ..format import names
from ..format.entries import Kind, newest_first
from ..format.names import DEFAULT_PREFIX
from ..inspection.diff import Diff, diff_of
from ..inspection.sections import changes_of, contents_of, stops_of
from ..inspection.state import checkpoint_in, state_of
from ..inspection.summaries import Summary, summary_of
from ..inspection.text import cause
from ..inspection.values import jsonable
from .damage import all_findings, findings_if_quick
from .discovery import StoredThread, opened, stored_threads, with_id_like
from .listings import Listings
from .order import orders_of, unlisted_checkpoints
from .tree import rows_of
from .values import fit_to_page

SUMMARIZED_ITEMS = 100_000  # One page lists at most this many items to learn its threads' statuses.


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
        users=sorted({each.user for each in threads} - {""}),
        default_prefix=DEFAULT_PREFIX,
    )


async def thread_page(request: ViewRequest) -> web.Response:
    """Show a thread's damage, where a run resumes, and a page of its tree."""
    query = request.query(ThreadQuery)
    if (stored := await _find(request, query)) is None:
        return await _render(request, "absent.html", status=404, query=query)
    async with opened(request, stored) as listings:
        listing = await listings.without_writes()
        findings = await (
            all_findings(listings, request.now)
            if query.verify or listing.markers
            else findings_if_quick(listings, stored.items, request.now)
        )
        # Half a thread has no history: its findings say what to do.
        page = request.page([] if listing.markers else newest_first(listing.checkpoints), query.page)
        starts_anew, unexpired = listings.starts_anew(listing), listings.unexpired(listing)
        orders = [] if listing.markers or starts_anew else await orders_of(request, stored, unexpired)
        tree = await rows_of(listings, listing, page.rows) if page.rows else []
    items = await request.items(stored.name, stored.user, [entry.key for entry in page.rows])
    ttl = stored.store["item_ttl_seconds"]
    expiring = [each for each in listing.entries if ttl > 0 and each.kind != Kind.CURSORS]
    return await _render(
        request,
        "thread.html",
        stored=stored,
        thread_id=listings.thread.address.thread_id,
        resumes_at=None if starts_anew else unexpired.latest.get(""),
        starts_anew=starts_anew,
        expired=listings.expired,
        findings=findings,
        orders=orders,
        checkpoints=page,
        tree=tree,
        stored_refs={entry.ref for entry in listing.checkpoints},
        items=items,
        writes=dict(zip(items, request.writes(stored.name, list(items.values())), strict=True)),
        unlisted=await unlisted_checkpoints(request, stored),
        waiting=request.waiting(stored.name, stored.user),
        expires_at=min((each.updated_at + ttl for each in expiring), default=None),
    )


async def checkpoint_page(request: ViewRequest) -> web.Response:
    """Show one checkpoint, or send it whole as JSON."""
    query = request.query(CheckpointQuery)
    if (stored := await _find(request, query)) is None:
        return await _render(request, "absent.html", status=404, query=query)
    async with opened(request, stored) as listings:
        listing = await listings.without_writes()
        listing.require_finished()
        try:
            entry = checkpoint_in(listing, query.checkpoint, query.ns)
        except ConfigurationError as error:
            return request.error(404, f"{cause(error)} It may have been pruned, or have expired.")
        state = await state_of(await listings.with_writes_on(listing, [entry]), query.checkpoint, query.ns)
        try:
            diff = await diff_of(listing, state)
        except DamagedThreadError as error:
            diff = Diff([], f"Its parent cannot be read. {cause(error)}")
    if query.download:
        changes = None if diff.problem else diff.changes
        whole = jsonable(state.as_json(listings.thread.address.thread_id) | {"changes": changes})
        return request.download(json.dumps(whole, indent=2, ensure_ascii=False), "checkpoint.json")
    ns = names.fit(state.ns)
    own = {entry.checkpoint_id: entry for entry in listing.namespaces[ns]}
    sections = [*stops_of(state), changes_of(diff), *contents_of(state, reduce_messages=not query.writes)]
    return await _render(
        request,
        "checkpoint.html",
        stored=stored,
        thread_id=listings.thread.address.thread_id,
        state=state,
        entry=entry,
        is_latest=entry == listings.unexpired(listing).latest.get(ns),
        is_expired=entry.key in listings.expired,
        starts_anew=listings.starts_anew(listing),
        parent=own.get(state.parent_id or ""),
        children=[each for each in own.values() if each.parent_id == state.checkpoint_id],
        position=newest_first(listing.checkpoints).index(entry),
        as_writes=query.writes,
        sections_shown=[(section, fit_to_page(section)) for section in sections],
    )


async def _find(request: ViewRequest, query: _OfThread) -> StoredThread | None:
    threads = await stored_threads(request, query.store)
    return next((each for each in threads if each.user in ("", query.user)), None)


async def _summaries(request: ViewRequest, threads: Sequence[StoredThread]) -> list[Summary | None]:
    """Summarize the threads. Where a page has too many items to list them all, the longest get None."""
    summaries: list[Summary | None] = [None] * len(threads)
    listed = 0
    for number, stored in sorted(enumerate(threads), key=lambda pair: pair[1].items):
        if (listed := listed + stored.items) <= SUMMARIZED_ITEMS:
            async with opened(request, stored) as listings:
                summaries[number] = await _summary(listings)
    return summaries


async def _summary(listings: Listings) -> Summary | None:
    summary = await summary_of(await listings.for_summary())
    if (
        summary
        and summary.checkpoints
        and listings.expired
        and listings.starts_anew(await listings.without_writes())
    ):
        return replace(summary, statuses=["expired"], next=None)
    return summary


async def _render(request: ViewRequest, template: str, **context: Any) -> web.Response:
    return await request.render(f"{__package__}/{template}", **context)

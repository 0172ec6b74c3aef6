"""A search lists the memories under its prefix, puts them in order, and reads until its page is full."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from langgraph.store.base import ListNamespacesOp, SearchItem, SearchOp

from ..client.concurrency import MAX_CONCURRENT_REQUESTS, gather_stream, off_loop
from ..format.memories import Labels, ListedMemory, MemoryName, MemoryRecord, recency
from . import index, matching
from .items import Memories

_UNSCORED = -math.inf  # A memory with no vector comes last.


class _Candidate(msgspec.Struct, gc=False):
    listed: ListedMemory
    name: MemoryName
    record: MemoryRecord | None  # None until it has been read.
    score: float = _UNSCORED

    def recency(self) -> tuple[tuple[int, str], MemoryName]:
        if self.record:
            return recency(self.record.updated_at, self.record.write), self.name
        return recency(self.listed.updated_at or 0, self.listed.write or ""), self.name


class _Match(NamedTuple):
    candidate: _Candidate
    record: MemoryRecord
    value: dict[str, Any]


async def search(
    memories: Memories, op: SearchOp, matches: matching.Test, query: index.Query | None, newest_first: bool
) -> list[SearchItem]:
    """Return one page of results, ranked by `query` if there is one."""

    def must_read(listed: ListedMemory) -> bool:
        """Tell whether the listing alone cannot put a memory in its place."""
        needs_vectors = query is not None and listed.dims != 0
        return needs_vectors or (newest_first and listed.write is None)

    candidates = await _candidates(memories, op.namespace_prefix, must_read)
    if query is not None:
        await off_loop(_score, candidates, query)
    if newest_first:
        candidates.sort(key=lambda candidate: (candidate.score, candidate.recency()), reverse=True)
    else:
        candidates.sort(key=lambda candidate: (-candidate.score, candidate.name))

    results = []
    for candidate, record, value in await _page(memories, candidates, op, matches):
        if op.refresh_ttl:
            memories.renew_soon(record, candidate.listed.renewed_at)
        namespace, key = record.name
        score = None if candidate.score == _UNSCORED else candidate.score
        results.append(SearchItem(namespace, key, value, *record.times, score))
    return results


async def list_namespaces(memories: Memories, op: ListNamespacesOp) -> list[Labels]:
    """Return one page of the namespaces that meet the conditions, in order."""
    conditions = op.match_conditions or ()
    prefix = matching.fixed_start(conditions)
    listing = await memories.listed(prefix)
    memories.store_cursors(prefix)
    records = await memories.read(listed for listed in listing if listed.namespace is None)
    namespaces = {listed.namespace for listed in listing if listed.namespace is not None}
    namespaces.update(record.name.namespace for record in records.values())
    selected = {
        namespace[: op.max_depth]
        for namespace in namespaces
        if all(matching.namespace_matches(condition, namespace) for condition in conditions)
    }
    return sorted(selected)[op.offset : op.offset + op.limit]


async def _candidates(
    memories: Memories, prefix: Labels, must_read: Callable[[ListedMemory], bool]
) -> list[_Candidate]:
    """List the memories under a prefix. Those that must be read are read while later pages are listed."""

    async def in_page(page: list[ListedMemory]) -> list[_Candidate]:
        candidates, unplaced = [], []
        for listed in page:
            name = None if must_read(listed) else listed.name
            if name:
                candidates.append(_Candidate(listed, name, None))
            else:
                unplaced.append(listed)
        for listed, record in (await memories.read(unplaced)).items():
            if record.name.is_under(prefix):
                candidates.append(_Candidate(listed, record.name, record))
        return candidates

    pages = await gather_stream(in_page(page) async for page in memories.pages(prefix))
    memories.store_cursors(prefix)
    return [candidate for page in pages for candidate in page]


def _score(candidates: list[_Candidate], query: index.Query) -> None:
    score = index.scorer(query)
    for candidate in candidates:
        if candidate.record and candidate.record.vectors:
            candidate.score = score(candidate.record)


async def _page(
    memories: Memories, candidates: list[_Candidate], op: SearchOp, matches: matching.Test
) -> list[_Match]:
    """Read candidates in order until the page is full, since some may be gone or fail the filter."""
    # Without a filter, what the offset skips need not be read.
    start, skipped = (0, op.offset) if op.filter else (op.offset, 0)
    wanted = skipped + op.limit
    found: list[_Match] = []
    while start < len(candidates) and len(found) < wanted:
        count = wanted - len(found)
        if op.filter:  # There is no telling which match, so a round trip reads all that it can.
            count = max(count, MAX_CONCURRENT_REQUESTS)
        batch = candidates[start : start + count]
        start += count
        records = await memories.read(candidate.listed for candidate in batch if not candidate.record)
        for candidate in batch:
            record = candidate.record or records.get(candidate.listed)
            if record is None:
                continue
            value = record.value
            if matches(value):
                found.append(_Match(candidate, record, value))
    return found[skipped:wanted]

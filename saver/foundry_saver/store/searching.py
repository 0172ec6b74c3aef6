"""A search lists the memories under its prefix, puts them in order, and reads until its page is full."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import ListNamespacesOp, SearchItem, SearchOp

from ..client.concurrency import off_loop
from ..format.memories import Labels, ListedMemory, MemoryName, MemoryRecord, Vector, recency
from . import index, matching
from .memories import Memories

FILTERED_BATCH = 32  # A filter reads at least this many values at a time, since it cannot know which match.


@dataclass(slots=True)
class _Candidate:
    listed: ListedMemory
    name: MemoryName
    recency: tuple[int, str]
    record: MemoryRecord | None
    score: float | None = None


async def search(
    memories: Memories, op: SearchOp, matches: matching.Test, query: Vector | None, newest_first: bool
) -> list[SearchItem]:
    """Return one page of results, ranked by `query` if there is one."""
    candidates = await _candidates(memories, op.namespace_prefix, query is not None, newest_first)
    if newest_first:
        candidates.sort(key=lambda each: (each.recency, each.name), reverse=True)
    else:
        candidates.sort(key=lambda each: each.name)
    if query is not None:
        candidates = await off_loop(_ranked, candidates, query)

    skip = op.offset if op.filter else 0  # Without a filter, what is skipped need not be read.
    start = op.offset - skip
    selected: list[tuple[_Candidate, MemoryRecord, dict[str, Any]]] = []
    while start < len(candidates) and (missing := skip + op.limit - len(selected)) > 0:
        batch = candidates[start : start + (max(missing, FILTERED_BATCH) if op.filter else missing)]
        start += len(batch)
        read = await memories.read([each.listed for each in batch if not each.record])
        for each in batch:
            if (record := each.record or read.get(each.listed)) and matches(value := record.value):
                selected.append((each, record, value))

    page = selected[skip : skip + op.limit]
    for each, record, _ in page if op.refresh_ttl else ():
        memories.renew_soon(record, each.listed.renewed_at)
    return [
        SearchItem(record.name.namespace, record.name.key, value, *times_of(record), each.score)
        for each, record, value in page
    ]


async def list_namespaces(memories: Memories, op: ListNamespacesOp) -> list[Labels]:
    """Return one page of the namespaces that meet the conditions, in order."""
    conditions = op.match_conditions or ()
    listed = await memories.listed(matching.fixed_start(conditions))
    read = await memories.read([each for each in listed if each.namespace is None])
    namespaces = {each.namespace for each in listed} | {record.name.namespace for record in read.values()}
    selected = {
        namespace[: op.max_depth]
        for namespace in namespaces
        if namespace is not None and all(matching.namespace_matches(each, namespace) for each in conditions)
    }
    return sorted(selected)[op.offset : op.offset + op.limit]


def times_of(record: MemoryRecord) -> tuple[datetime, datetime]:
    """Return when the memory was created, and when it was last put."""
    return datetime.fromtimestamp(record.created_at, UTC), datetime.fromtimestamp(record.updated_at, UTC)


async def _candidates(memories: Memories, prefix: Labels, ranks: bool, needs_time: bool) -> list[_Candidate]:
    """Read only those memories that the listing alone cannot put in order."""

    def must_read(each: ListedMemory) -> bool:
        return not each.name or (ranks and each.dims != 0) or (needs_time and not each.write)

    listed = await memories.listed(prefix)
    read = await memories.read(list(filter(must_read, listed)))
    candidates = []
    for each in listed:
        if record := read.get(each):
            candidates.append(_Candidate(each, record.name, recency(record.updated_at, record.write), record))
        elif each.name and not must_read(each):
            candidates.append(
                _Candidate(each, each.name, recency(each.updated_at or 0, each.write or ""), None)
            )
    return [each for each in candidates if each.name.is_under(prefix)]


def _ranked(candidates: list[_Candidate], query: Vector) -> list[_Candidate]:
    """Put the closest first, and those with no vector last. Equals keep their order."""
    embedded = [(each, each.record) for each in candidates if each.record and each.record.vectors]
    for (each, _), score in zip(
        embedded, index.scores(query, (record for _, record in embedded)), strict=True
    ):
        each.score = score
    return sorted(candidates, key=lambda each: (each.score is None, -(each.score or 0)))

"""Fetches the segments that a checkpoint's carried history names."""

import asyncio
from collections import defaultdict

from ..client.concurrency import gather
from ..format import delta, names
from ..format.delta import DeltaHistory, SegmentRef, Stretches
from ..format.errors import missing_history, unreadable
from ..format.records import CheckpointRecord, SegmentRecord
from .items import fetch
from .thread import Thread


class Segments:
    """Fetches each segment once, however many checkpoints name it.

    A segment never changes, so a remembered one serves. A reader that must know whether it is still stored
    sets `confirm`.
    """

    def __init__(self, thread: Thread, *, confirm: bool = False) -> None:
        self._thread = thread
        self._confirm = confirm
        self._fetched: dict[SegmentRef, Stretches | None] = {}
        self._fetching: defaultdict[SegmentRef, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def carried_by(self, record: CheckpointRecord) -> DeltaHistory:
        """Return the history that a checkpoint carries, or raise `MissingHistoryError`."""
        if record.history is None:
            return DeltaHistory()
        tail, refs = delta.parse(record.history)
        fetched = await gather(self._stretches(record.checkpoint_ns, ref) for ref in refs)
        segments = {
            ref: stretches for ref, stretches in zip(refs, fetched, strict=True) if stretches is not None
        }
        if len(segments) < len(refs):
            raise missing_history(tail, "a part of its history has expired or been deleted")
        return DeltaHistory(tail, segments)

    async def _stretches(self, ns: str, ref: SegmentRef) -> Stretches | None:
        async with self._fetching[ref]:
            if ref not in self._fetched:
                record = await self._record(ns, ref.digest)
                self._fetched[ref] = delta.parse(record.history)[0] if record else None
        return self._fetched[ref]

    async def _record(self, ns: str, digest: str) -> SegmentRecord | None:
        remembered = self._thread.memory.records.get(digest)
        if isinstance(remembered, SegmentRecord) and not self._confirm:
            return remembered
        found = await fetch(self._thread, names.segment_key(ns, digest), SegmentRecord)
        if found is None:
            return None
        if found[1].digest != digest:
            raise unreadable(SegmentRecord.kind, "does not match its checksum")
        self._thread.memory.keep_record(digest, found[1])
        return found[1]

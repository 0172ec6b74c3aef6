"""Reading and storing rollups. One that is missing or unreadable is passed over, and the ancestors serve."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from ..client.concurrency import both, gather
from ..errors import DamagedThreadError
from ..format import names, rollups
from ..format.entries import Entry, Filter, Kind
from ..format.records import CheckpointRecord, RollupRecord
from ..format.rollups import History, Rollup, RollupRef
from .fetching import fetch, fetch_checkpoint
from .listing import scan
from .storing import store
from .thread import CREATE, Thread

logger = logging.getLogger("foundry_saver")

JOB = "rollup"


class Rollups:
    """Those of one namespace, given entries that include the ones to begin from.

    A read may take an earlier rollup from the cache, since a later one names it by its digest. Whoever is
    about to let ancestors go must `confirm` that it is still stored.
    """

    def __init__(self, thread: Thread, ns: str, entries: Iterable[Entry], *, confirm: bool) -> None:
        entries = list(entries)
        self.listed = {entry.checkpoint_id: entry for entry in entries if entry.kind == Kind.ROLLUP}
        self._parts = Counter(entry.parts_digest for entry in entries if entry.kind == Kind.ROLLUP_PART)
        self._thread = thread
        self._ns = ns
        self._confirm = confirm
        self._loaded: dict[str, tuple[RollupRecord, Rollup] | None] = {}

    async def at(self, checkpoint_id: str, parent_id: str | None = None) -> Rollup | None:
        """With `parent_id`, only if the checkpoint has not been stored again under another parent."""
        entry = self.listed.get(checkpoint_id)
        found = await self._load(checkpoint_id, entry.digest) if entry else None
        return found[1] if found and parent_id in (None, found[0].parent_checkpoint_id) else None

    async def histories(self, rollup: Rollup, channels: Collection[str]) -> dict[str, History] | None:
        """None unless every one of them is whole."""
        if not all(map(rollup.answers_for, channels)):
            return None
        covered = sorted(rollup.segments.keys() & set(channels))
        refs = list(dict.fromkeys(ref for channel in covered for ref in rollup.earlier[channel]))
        loaded = zip(refs, await gather(self._load(*ref) for ref in refs), strict=True)
        earlier = {ref: found[1].segments for ref, found in loaded if found and found[0].digest == ref.digest}
        try:
            return {
                channel: [
                    rollup.segments[channel],
                    *(earlier[ref][channel] for ref in rollup.earlier[channel]),
                ]
                for channel in covered
            }
        except KeyError:
            return None

    def is_listed_whole(self, checkpoint_id: str, digest: str | None) -> bool:
        if (entry := self.listed.get(checkpoint_id)) is None or entry.digest != digest:
            return False
        if self._thread.caches.listings_lack_tags or entry.parts_digest or entry.part_count:
            return self._parts[entry.parts_digest] == (entry.part_count if entry.parts_digest else 0)
        return True

    async def _load(self, checkpoint_id: str, digest: str | None) -> tuple[RollupRecord, Rollup] | None:
        if checkpoint_id not in self._loaded:
            try:
                record = await self._record(checkpoint_id, digest)
                self._loaded[checkpoint_id] = (record, Rollup.of(record)) if record else None
            except DamagedThreadError as error:
                logger.warning("The rollup of checkpoint %r was passed over. %s", checkpoint_id, error)
                self._loaded[checkpoint_id] = None
        return self._loaded[checkpoint_id]

    async def _record(self, checkpoint_id: str, digest: str | None) -> RollupRecord | None:
        cached = self._thread.caches.records.get(digest)
        if isinstance(cached, RollupRecord) and (
            not self._confirm or self.is_listed_whole(checkpoint_id, digest)
        ):
            return cached
        found = await fetch(self._thread, names.rollup_key(self._ns, checkpoint_id), RollupRecord)
        if found is None or found[1].checkpoint_id != checkpoint_id:
            return None
        self._thread.caches.keep(found[1].digest, found[1])
        return found[1]


def store_later(thread: Thread, ns: str, checkpoint_id: str, histories: Mapping[str, History]) -> None:
    thread.activity.on(ns, checkpoint_id).rollup = "begun"
    job = partial(store_rollup, ns=ns, checkpoint_id=checkpoint_id, histories=histories)
    thread.in_background(JOB, ns, job)


async def store_rollup(thread: Thread, ns: str, checkpoint_id: str, histories: Mapping[str, History]) -> None:
    """Of histories that were read whole. A checkpoint's first rollup stays, as later ones may name it."""

    async def is_stored(ref: RollupRef) -> bool:
        entries = await scan(thread, Filter(None, names.fit(ns), ref.checkpoint_id))
        return Rollups(thread, ns, entries, confirm=True).is_listed_whole(*ref)

    sources = sorted({each.source for history in histories.values() for each in history if each.source})
    found, there = await both(fetch_checkpoint(thread, ns, checkpoint_id), gather(map(is_stored, sources)))
    if found is None:
        return
    checkpoint: CheckpointRecord = found[1]
    written = thread.serializer.load_checkpoint(checkpoint.checkpoint)["channel_versions"]
    stored = {ref for ref, is_there in zip(sources, there, strict=True) if is_there}
    record = rollups.roll_up(checkpoint, histories, written, stored)
    if await store(thread, record, {}, CREATE, cache=True) is not None:
        thread.activity.on(ns, checkpoint_id).rollup = "stored"

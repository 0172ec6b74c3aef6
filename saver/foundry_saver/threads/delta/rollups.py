"""Reads and stores rollups. One that is missing or unreadable is passed over, and the ancestors serve."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from ...client.concurrency import both, gather
from ...errors import DamagedThreadError
from ...format import names, rollups
from ...format.entries import CheckpointRef, Entry, Filter, Kind
from ...format.items import Item
from ...format.records import RollupRecord
from ...format.rollups import Rollup, RollupRef, Segments
from ..items import fetch, fetch_checkpoint, remove, store
from ..listing import Listing, scan
from ..thread import CREATE, Thread

logger = logging.getLogger("foundry_saver")

KINDS = (Kind.ROLLUP, Kind.ROLLUP_PART)


class Rollups:
    """This finds and loads the rollups of one namespace.

    A read may take an earlier rollup from memory, since a later one names it by its digest. A caller that is
    about to delete ancestors, or let them expire, must `confirm` that the rollup is still stored.
    """

    def __init__(self, thread: Thread, ns: str, *, confirm: bool) -> None:
        self.listed: dict[str, Entry] = {}
        self._parts: Counter[str | None] = Counter()
        self._thread = thread
        self._ns = ns
        self._confirm = confirm
        self._loaded: dict[str, tuple[RollupRecord, Rollup] | None] = {}

    def add(self, entries: Iterable[Entry]) -> None:
        """Add the rollups and their parts that are among these entries."""
        for entry in entries:
            if entry.kind == Kind.ROLLUP:
                self.listed[entry.checkpoint_id] = entry
            elif entry.kind == Kind.ROLLUP_PART:
                self._parts[entry.parts_digest] += 1

    async def at(self, checkpoint_id: str, parent_id: str | None = None) -> Rollup | None:
        """Fetch a checkpoint's rollup. One that was made under another parent than `parent_id` is void."""
        entry = self.listed.get(checkpoint_id)
        found = await self._load(checkpoint_id, entry.digest) if entry else None
        return found[1] if found and parent_id in (None, found[0].parent_checkpoint_id) else None

    async def histories(self, rollup: Rollup, channels: Collection[str]) -> dict[str, Segments] | None:
        """Fetch some histories from a rollup and the earlier ones. Return None unless all are whole."""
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
        """Tell whether the listing shows this very rollup, with all its parts."""
        if (entry := self.listed.get(checkpoint_id)) is None or entry.digest != digest:
            return False
        if self._thread.memory.listings_lack_tags or entry.parts_digest or entry.part_count:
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
        remembered = self._thread.memory.records.get(digest)
        if isinstance(remembered, RollupRecord) and (
            not self._confirm or self.is_listed_whole(checkpoint_id, digest)
        ):
            return remembered
        found = await fetch(self._thread, names.rollup_key(self._ns, checkpoint_id), RollupRecord)
        if found is None or found[1].checkpoint_id != checkpoint_id:
            return None
        self._thread.memory.keep_record(found[1].digest, found[1])
        return found[1]


async def store_rollup(
    thread: Thread, ns: str, checkpoint_id: str, histories: Mapping[str, Segments]
) -> None:
    """Store histories that were read whole. A checkpoint's first rollup stays, as later ones may name it."""

    async def is_stored(ref: RollupRef) -> bool:
        listed = Rollups(thread, ns, confirm=True)
        listed.add(await scan(thread, Filter(None, names.fit(ns), ref.checkpoint_id)))
        return listed.is_listed_whole(*ref)

    sources = sorted({each.source for history in histories.values() for each in history if each.source})
    found, there = await both(fetch_checkpoint(thread, ns, checkpoint_id), gather(map(is_stored, sources)))
    if found is None:
        return
    written = thread.serializer.load_checkpoint(found[1].checkpoint)["channel_versions"]
    stored = {ref for ref, is_there in zip(sources, there, strict=True) if is_there}
    record = rollups.roll_up(found[1], histories, written, stored, thread.settings.tuning)
    if await store(thread, record, {}, CREATE, remember=True) is not None:
        thread.activity.note_rollup((ns, checkpoint_id), is_stored=True)
        if await fetch_checkpoint(thread, ns, checkpoint_id) is None:
            await _withdraw(thread, ns, checkpoint_id)


async def store_markers(listing: Listing, markers: Mapping[CheckpointRef, Item]) -> None:
    """Store the markers of rolled-up checkpoints, and take back any whose checkpoint has gone meanwhile."""
    thread = listing.thread

    async def store_one(ref: CheckpointRef, marker: Item) -> None:
        await thread.put(marker)
        if await thread.get(listing.key_of(ref)) is None:
            await thread.delete(marker.key)

    await gather(store_one(ref, marker) for ref, marker in markers.items())


async def _withdraw(thread: Thread, ns: str, checkpoint_id: str) -> None:
    """Remove a rollup that arrived after its checkpoint was deleted, unless a later one may name it."""
    listed = [entry for entry in await scan(thread, Filter(None, names.fit(ns))) if entry.kind in KINDS]
    if not any(entry.checkpoint_id > checkpoint_id for entry in listed):
        await thread.delete(names.rollup_key(ns, checkpoint_id))  # The listing may not show it yet.
        await remove(thread, [entry for entry in listed if entry.checkpoint_id == checkpoint_id])

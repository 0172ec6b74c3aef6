"""Delta chains, followed by tags alone where the checkpoints cannot be opened."""

from collections.abc import Iterable

from ..format.entries import Entry
from ..format.records import CheckpointRecord
from ..threads.lineage import Chain, Lineage
from ..threads.survey import Survey
from ..threads.thread import Thread
from .contents import Contents
from .inert import SealedError


class TaggedChain(Chain):
    """Names channels by fingerprint. A `broken` one may also be a channel that was never written."""


class InertLineage(Lineage):
    async def delta_chain(self, checkpoint_id: str) -> Chain:
        """Raises `SealedError` where a closed checkpoint has no tags either, as the published saver's."""
        try:
            return await super().delta_chain(checkpoint_id)
        except SealedError:
            return await self._tagged_chain(checkpoint_id)

    async def _tagged_chain(self, checkpoint_id: str) -> Chain:
        ancestry = [each async for each in self.ancestry(checkpoint_id)]
        chain = TaggedChain()
        delta = unseeded = frozenset(mark for _, outline in ancestry for mark in outline.delta)
        for ancestor_id, outline in ancestry:
            if ancestor_id != checkpoint_id:
                chain.links[ancestor_id] = unseeded
            unseeded -= outline.held
            # Fingerprints may collide, so links go on to a checkpoint that surely holds every delta
            # channel: `needs` is set, from the full names, on each one that does not.
            if delta <= outline.held & outline.delta and "needs" not in self.entries[ancestor_id].tags:
                return chain
        if ancestry and ancestry[-1][1].parent_id:
            chain.broken.update(unseeded)
        return chain

    async def _record(self, checkpoint_id: str) -> CheckpointRecord | None:
        if record := await super()._record(checkpoint_id):
            Contents.of(self._thread, record)  # malformed contents are damage, and not a crash
        return record


class InertSurvey(Survey):
    def __init__(self, thread: Thread, entries: Iterable[Entry]) -> None:
        super().__init__(thread, entries)
        self.thread = thread

    @classmethod
    async def of(cls, thread: Thread) -> "InertSurvey":
        return cls(thread, await thread.scan())

    async def lineage(self, checkpoint: Entry) -> Lineage | None:
        record = await self.thread.read_listed(checkpoint, CheckpointRecord)
        if record is None:
            return None
        return InertLineage(self.thread, record.checkpoint_ns, self.namespaces[checkpoint.ns])

"""Everything that one finished listing shows of a thread."""

from collections import defaultdict
from collections.abc import Iterable

from ..format.entries import Entry, newest_first
from ..format.records import CheckpointRecord
from .lineage import Lineage
from .thread import Thread

Place = tuple[str, str]  # a namespace, as in `Entry.ns`, and a checkpoint ID


def place(entry: Entry) -> Place:
    return entry.ns, entry.checkpoint_id


class Survey:
    def __init__(self, thread: Thread, entries: Iterable[Entry]) -> None:
        self._thread = thread
        self.entries = list(entries)
        self.markers = [entry for entry in self.entries if entry.unfinished]
        self.checkpoints, self.writes, self.parts = (
            [entry for entry in self.entries if entry.kind == kind and not entry.unfinished]
            for kind in ("checkpoint", "write", "part")
        )
        self.namespaces: defaultdict[str, list[Entry]] = defaultdict(list)  # each newest first
        for entry in newest_first(self.checkpoints):
            self.namespaces[entry.ns].append(entry)
        self.heads = {ns: entries[0] for ns, entries in self.namespaces.items()}

    @classmethod
    async def of(cls, thread: Thread) -> "Survey":
        return cls(thread, await thread.scan())

    def require_finished(self) -> None:
        for marker in self.markers:
            marker.require_finished()

    async def lineage(self, checkpoint: Entry) -> Lineage | None:
        """Of the checkpoint's namespace. None when the checkpoint has vanished."""
        record = await self._thread.read_listed(checkpoint, CheckpointRecord)
        return Lineage(self._thread, record.checkpoint_ns, self.namespaces[checkpoint.ns]) if record else None

    async def ancestors_needed(self, checkpoint: Entry) -> set[Place] | None:
        """Those that the checkpoint's delta channels are rebuilt from. None when it has vanished."""
        if checkpoint.tags.get("parent") == "":
            return set()
        if (lineage := await self.lineage(checkpoint)) is None:
            return None
        chain = await lineage.delta_chain(checkpoint.checkpoint_id)
        return {(checkpoint.ns, ancestor_id) for ancestor_id in chain.links}

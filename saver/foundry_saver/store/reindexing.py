"""Memories get new vectors a group at a time, so that a reindex which fails keeps what it has done."""

from collections.abc import Sequence

from ..client.concurrency import gather
from ..format.memories import Labels, ListedMemory, MemoryRecord
from .memories import Memories

GROUP_SIZE = 100


class Reindexing:
    """These are the steps of one reindex. The store calls the model between `read` and `write`."""

    def __init__(self, memories: Memories, prefix: Labels, dims: int, force: bool) -> None:
        self._memories, self._prefix, self._dims, self._force = memories, prefix, dims, force
        self._had_vectors: set[str] = set()
        self.written = 0

    async def groups(self) -> list[list[ListedMemory]]:
        """List the memories that may need new vectors, in groups."""
        listed = await self._memories.reading(lambda: self._memories.listed(self._prefix))
        due = [each for each in listed if self._force or each.dims != self._dims]
        return [due[start : start + GROUP_SIZE] for start in range(0, len(due), GROUP_SIZE)]

    async def read(self, group: Sequence[ListedMemory]) -> list[MemoryRecord]:
        """Fetch a group, and return those that do need them."""
        records = (await self._memories.read(group)).values()
        self._had_vectors = {record.write for record in records if record.vectors}
        due = (record for record in records if self._force or record.dims != self._dims)
        return [record for record in due if record.name.is_under(self._prefix)]

    async def write(self, records: Sequence[MemoryRecord]) -> None:
        """Store memories with their new vectors, unless they have changed since they were read."""
        changed = [record for record in records if record.vectors or record.write in self._had_vectors]
        stored = await self._memories.writing(lambda: gather(map(self._memories.put, changed)), create=False)
        self.written += sum(stored or ())

"""LangGraph's operations become work on memories. They are checked here, before any request or embedding.

As in `InMemoryStore`, the reads of a batch see none of its writes, and the last write to a key wins.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from langgraph.store.base import GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchOp

from ..client.concurrency import Work, both, gather
from ..errors import ConfigurationError
from ..format import names
from ..format.memories import Labels, MemoryName, MemoryRecord, require_storable
from . import matching, searching
from .index import Query
from .items import Memories


class Batch:
    """A batch serializes its values at once, in the caller's thread, before anything can change them."""

    def __init__(self, ops: Sequence[Op], ttl_minutes: float | None) -> None:
        self._length = len(ops)
        self._reads = {place: _checked_read(op) for place, op in enumerate(ops) if not isinstance(op, PutOp)}
        searches = {place: op for place, op in self._reads.items() if isinstance(op, SearchOp)}
        self._filters = {place: matching.value_test(op.filter or {}) for place, op in searches.items()}
        writes = dict(_checked_write(op, ttl_minutes) for op in ops if isinstance(op, PutOp))
        self._deletes = [name for name, record in writes.items() if record is None]
        self.puts = [record for record in writes.values() if record]
        self.queries = list(dict.fromkeys(op.query for op in searches.values() if op.query))

    async def run(self, memories: Memories, queries: Mapping[str, Query], newest_first: bool) -> list[Result]:
        """Do the work, once `puts` have their vectors. A query with no vector in `queries` is ignored."""

        read = partial(self._read, memories, queries, newest_first)
        if not (self.puts or self._deletes):
            return await read()
        if self._reads and not self._reads_could_see_writes():
            results, _ = await both(read(), self._write(memories))
            return results
        results = await read()
        await self._write(memories)
        return results

    async def _read(
        self, memories: Memories, queries: Mapping[str, Query], newest_first: bool
    ) -> list[Result]:
        results: list[Result] = [None] * self._length

        async def answer(place: int) -> None:
            op = self._reads[place]
            if isinstance(op, GetOp):
                results[place] = await _get(memories, op)
            elif isinstance(op, SearchOp):
                query = queries.get(op.query or "")
                results[place] = await searching.search(
                    memories, op, self._filters[place], query, newest_first
                )
            else:
                results[place] = await searching.list_namespaces(memories, op)

        if self._reads:
            await memories.reading(lambda: gather(map(answer, self._reads)))
        return results

    async def _write(self, memories: Memories) -> None:
        def write_all() -> Work[list[object]]:
            puts = [memories.put(record) for record in self.puts]
            deletes = [memories.delete(name.item_key) for name in self._deletes]
            return gather([*puts, *deletes])

        await memories.writing(write_all, create=bool(self.puts))

    def _reads_could_see_writes(self) -> bool:
        written = {*self._deletes, *(record.name for record in self.puts)}
        prefixes = {name.namespace[:depth] for name in written for depth in range(len(name.namespace) + 1)}

        def could_see(op: GetOp | SearchOp | ListNamespacesOp) -> bool:
            if isinstance(op, GetOp):
                return (op.namespace, op.key) in written
            if isinstance(op, SearchOp):
                return op.namespace_prefix in prefixes
            return True

        return any(map(could_see, self._reads.values()))


def labels(namespace: Iterable[str]) -> Labels:
    """Check a namespace, or the start of one."""
    if isinstance(namespace, str) or not all(isinstance(label, str) for label in namespace):
        raise ConfigurationError('A namespace must be a tuple of strings, such as ("memories",).')
    return tuple(names.require_text("A namespace label", label) for label in namespace)


def _checked_read(op: Op) -> GetOp | SearchOp | ListNamespacesOp:
    if isinstance(op, GetOp):
        return GetOp(*_name(op), op.refresh_ttl)
    if not isinstance(op, SearchOp | ListNamespacesOp):
        raise ConfigurationError(f"A batch cannot hold a {type(op).__name__}.")
    counts = [op.limit, op.offset, getattr(op, "max_depth", None) or 0]
    if not all(isinstance(count, int) and count >= 0 for count in counts):
        raise ConfigurationError("limit, offset and max_depth must be whole numbers, and not negative.")
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            labels(condition.path)
        return op
    if not isinstance(op.query, str | None):
        raise ConfigurationError(f"A query must be a string, not {type(op.query).__name__}.")
    return op._replace(namespace_prefix=labels(op.namespace_prefix))


def _checked_write(op: PutOp, ttl_minutes: float | None) -> tuple[MemoryName, MemoryRecord | None]:
    name = _name(op)
    if op.value is None:
        return name, None
    # None stands for the store's own TTL, since LangGraph's server passes it for a put that names none.
    if op.ttl not in (None, ttl_minutes):
        raise ConfigurationError(
            f"State Store gives all memories one TTL, here {ttl_minutes}, so a put cannot have ttl={op.ttl}. "
            "Make a FoundryStore with that default_ttl and another store_name_prefix."
        )
    return name, require_storable(MemoryRecord.of(name, op.value, op.index))


def _name(op: GetOp | PutOp) -> MemoryName:
    return MemoryName(labels(op.namespace), names.require_text("A memory's key", str(op.key)))


async def _get(memories: Memories, op: GetOp) -> Item | None:
    record = await memories.get(MemoryName(op.namespace, op.key).item_key)
    if record is None:
        return None
    if op.refresh_ttl:
        memories.renew_soon(record, record.renewed_at)
    created, updated = record.times
    return Item(
        namespace=op.namespace, key=op.key, value=record.value, created_at=created, updated_at=updated
    )

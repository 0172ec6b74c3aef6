"""Memories move between any two LangGraph stores, some namespaces at a time. Each is read back once stored.

The work is written once, as coroutines, which for sync stores never wait.
"""

import asyncio
import calendar
import json
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, MatchCondition, Op, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from ...errors import ConfigurationError, TransferError
from ...format.memories import Labels, MemoryName, to_json
from ...store.batches import labels

CHANGED_SINCE = "The target has another value that is no older, and keeps it. Delete that to replace it."

# Some stores order by a time that many memories share, so that their pages overlap. One page avoids that.
PAGE_SIZE = 1_000_000
BATCH_SIZE = 100  # The target embeds this many memories in one call.
NAMESPACES_AT_ONCE = 32

_SQL_STORES = ("langgraph.store.postgres", "langgraph.store.sqlite")
_EXPIRED = "SELECT prefix, key FROM store WHERE expires_at < CURRENT_TIMESTAMP"
_ARRIVED_CHANGED = "The target did not give back what was put. Check its value there."


class MemoryTransfer:
    """One transfer calls both stores through either their sync or their async methods."""

    def __init__(self, source: BaseStore, target: BaseStore, *, is_async: bool) -> None:
        self._source = source
        self._target = target
        self._is_async = is_async
        self._stored: Counter[str] = Counter()
        self._refused: dict[str, str] = {}

    async def run(self, prefix: Labels, progress: Callable[[int, int], object] | None) -> dict[str, int]:
        """Return the number of memories that were stored in each namespace."""
        roots = await self._roots(labels(prefix))
        expired = await self._expired()
        for first in range(0, len(roots), NAMESPACES_AT_ONCE):
            group = roots[first : first + NAMESPACES_AT_ONCE]
            items = [item for item in await self._under(group) if (_dotted(item), item.key) not in expired]
            for start in range(0, len(items), BATCH_SIZE):
                await self._move(items[start : start + BATCH_SIZE])
            if progress:
                for done in range(first, first + len(group)):
                    progress(done + 1, len(roots))
        if self._refused:
            name, reason = min(self._refused.items())
            raise TransferError(
                f"Memories stored: {self._stored.total():,}. Refused, as `refused` lists: "
                f"{len(self._refused):,}. The first is {name}. {reason}",
                self._refused,
            )
        return dict(sorted(self._stored.items()))

    async def _batch(self, store: BaseStore, ops: Sequence[Op]) -> list[Any]:
        if not ops:
            return []
        return await store.abatch(ops) if self._is_async else store.batch(ops)

    async def _all(self, ops: Sequence[SearchOp | ListNamespacesOp]) -> list[list[Any]]:
        """Return all of each query's results. A store may give less than the limit, so it is asked again."""
        results: list[list[Any]] = [[] for _ in ops]
        unfinished = list(zip(ops, results, strict=True))
        while unfinished:
            next_pages = [op._replace(limit=PAGE_SIZE, offset=len(found)) for op, found in unfinished]
            pages = await self._batch(self._source, next_pages)
            for (_, found), page in zip(unfinished, pages, strict=True):
                found += page
            unfinished = list(compress(unfinished, pages))
        return results

    async def _roots(self, prefix: Labels) -> list[Labels]:
        """Return the namespaces under a prefix that lie under no other, since a search covers those too."""
        conditions = (MatchCondition("prefix", prefix),) if prefix else ()
        (listed,) = await self._all([ListNamespacesOp(conditions)])
        namespaces = {tuple(namespace) for namespace in listed if tuple(namespace[: len(prefix)]) == prefix}

        def has_ancestor(namespace: Labels) -> bool:
            return any(namespace[:depth] in namespaces for depth in range(len(namespace)))

        return sorted(namespace for namespace in namespaces if not has_ancestor(namespace))

    async def _under(self, roots: Sequence[Labels]) -> list[Item]:
        """Return each memory under these namespaces once. A SQL store's search may match others too."""
        results = await self._all([SearchOp(root, refresh_ttl=False) for root in roots])
        by_name: dict[MemoryName, Item] = {}
        for root, found in zip(roots, results, strict=True):
            by_name |= {_name(item): item for item in found if _name(item).is_under(root)}
        return list(by_name.values())

    async def _expired(self) -> set[tuple[str, str]]:
        """Return the dotted namespace and the key of each memory whose TTL has run out.

        LangGraph's SQL stores go on returning such a memory until it is swept, and it would then live on in
        the target. Only their table tells which it is: `sweep_ttl` would change the source.
        """
        source: Any = self._source
        if not any(kind.__module__.startswith(_SQL_STORES) for kind in type(source).__mro__):
            return set()
        if isinstance(source, AsyncBatchedBaseStore):
            reading = _rows_of_async_store(source)
            if self._is_async:
                rows = await reading
            else:  # As its own sync methods do.
                rows = asyncio.run_coroutine_threadsafe(reading, source._loop).result()
        else:
            with source._cursor() as cursor:
                rows = cursor.execute(_EXPIRED).fetchall()
        return {(row["prefix"], row["key"]) if isinstance(row, dict) else tuple(row) for row in rows}

    async def _in_target(self, items: Sequence[Item]) -> list[tuple[Item, Item | None]]:
        held = await self._batch(self._target, [GetOp(*_name(item), refresh_ttl=False) for item in items])
        return list(zip(items, held, strict=True))

    async def _move(self, items: Sequence[Item]) -> None:
        due = []
        for item, held in await self._in_target(items):
            self._stored[_dotted(item)] += 0
            if held and _is_same(item, held):
                continue
            if held and _seconds(held) >= _seconds(item):
                self._refused[str(_name(item))] = CHANGED_SINCE
            else:
                due.append(item)
        for item, held in await self._in_target(await self._put(due)):
            if held and _is_same(item, held):
                self._stored[_dotted(item)] += 1
            else:
                self._refused[str(_name(item))] = _ARRIVED_CHANGED

    async def _put(self, items: Sequence[Item]) -> list[Item]:
        """Return those that the target took. If it refuses a batch, each is tried alone."""
        ttl = (self._target.ttl_config or {}).get("default_ttl")
        try:
            await self._batch(self._target, [PutOp(*_name(item), item.value, ttl=ttl) for item in items])
        except (TypeError, ValueError) as error:
            if len(items) > 1:
                return [taken for item in items for taken in await self._put([item])]
            self._refused[str(_name(items[0]))] = str(error)
            return []
        return list(items)


async def _rows_of_async_store(store: Any) -> Any:
    async with store._cursor() as cursor:
        await cursor.execute(_EXPIRED)
        return await cursor.fetchall()


def _dotted(item: Item) -> str:
    return ".".join(item.namespace)


def _name(item: Item) -> MemoryName:
    return MemoryName(tuple(item.namespace), item.key)


def _seconds(item: Item) -> int:
    """Return when a memory was last put. `SqliteStore` gives UTC with no time zone, in whole seconds."""
    return calendar.timegm(item.updated_at.utctimetuple())


def _is_same(item: Item, held: Item) -> bool:
    """Compare as JSON, since a store that keeps JSON gives a tuple back as a list, and a date as text."""
    if _name(item) != _name(held):
        return False
    try:
        return _as_json(item) == _as_json(held)
    except ConfigurationError:
        return item.value == held.value


def _as_json(item: Item) -> object:
    return json.loads(to_json(item.value), parse_constant=str)

"""Memories move between any two LangGraph stores, a namespace at a time. Each is read back once it is stored.

The work is written once, as coroutines, which for sync stores never wait.
"""

import calendar
import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, MatchCondition, Op, PutOp, SearchOp

from ..errors import ConfigurationError, TransferError
from ..format.memories import Labels, MemoryName, to_json
from ..store.batches import labels

CHANGED_SINCE = "The target has another value that is no older, and keeps it. Delete that to replace it."

# Some stores order by a time that many memories share, so that their pages overlap. One page avoids that.
PAGE_SIZE = 1_000_000
BATCH_SIZE = 100  # The target embeds this many memories in one call.

_ARRIVED_CHANGED = "The target did not give back what was put. Check its value there."


class MemoryTransfer:
    """One transfer calls both stores through either their sync or their async methods."""

    def __init__(self, source: BaseStore, target: BaseStore, *, is_async: bool) -> None:
        self._source, self._target, self._is_async = source, target, is_async
        self._stored: Counter[str] = Counter()
        self._refused: dict[str, str] = {}

    async def run(self, prefix: Labels, progress: Callable[[int, int], object] | None) -> dict[str, int]:
        """Return the number of memories that were stored in each namespace."""
        prefix = labels(prefix)
        conditions = (MatchCondition("prefix", prefix),) if prefix else ()
        listed = {tuple(each) for each in await self._all(ListNamespacesOp(conditions))}
        namespaces = {each for each in listed if each[: len(prefix)] == prefix}
        # A search covers every namespace below its own.
        roots = sorted(ns for ns in namespaces if not any(ns[:n] in namespaces for n in range(len(ns))))
        for done, root in enumerate(roots, 1):
            found = await self._all(SearchOp(root, refresh_ttl=False))
            items = list({_name(item): item for item in found if _name(item).is_under(root)}.values())
            for start in range(0, len(items), BATCH_SIZE):
                await self._move(items[start : start + BATCH_SIZE])
            if progress:
                progress(done, len(roots))
        if self._refused:
            first, reason = min(self._refused.items())
            raise TransferError(
                f"Memories stored: {self._stored.total():,}. Refused, as `refused` lists: "
                f"{len(self._refused):,}. The first is {first}. {reason}",
                self._refused,
            )
        return dict(sorted(self._stored.items()))

    async def _batch(self, store: BaseStore, ops: Sequence[Op]) -> list[Any]:
        if not ops:
            return []
        return await store.abatch(ops) if self._is_async else store.batch(ops)

    async def _all(self, op: SearchOp | ListNamespacesOp) -> list[Any]:
        """Ask until nothing more comes, since a store may give less than the limit."""
        found: list[Any] = []
        while page := (await self._batch(self._source, [op._replace(limit=PAGE_SIZE, offset=len(found))]))[0]:
            found += page
        return found

    async def _in_target(self, items: Sequence[Item]) -> list[tuple[Item, Item | None]]:
        held = await self._batch(self._target, [GetOp(*_name(item), refresh_ttl=False) for item in items])
        return list(zip(items, held, strict=True))

    async def _move(self, items: Sequence[Item]) -> None:
        due = []
        for item, held in await self._in_target(items):
            self._stored[".".join(item.namespace)] += 0
            if held and _is_same(item, held):
                continue
            if held and _seconds(held) >= _seconds(item):
                self._refused[str(_name(item))] = CHANGED_SINCE
            else:
                due.append(item)
        for item, held in await self._in_target(await self._put(due)):
            if held and _is_same(item, held):
                self._stored[".".join(item.namespace)] += 1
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
        one, other = (json.loads(to_json(each.value), parse_constant=str) for each in (item, held))
    except ConfigurationError:
        one, other = item.value, held.value
    return bool(one == other)

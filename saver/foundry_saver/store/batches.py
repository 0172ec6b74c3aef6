"""From LangGraph's operations to work on memories. They are checked here, before any request.

As in `InMemoryStore`, the reads of a batch see none of its writes, and the last write to a key wins.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TypeVar

from langgraph.store.base import GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp

from ..client.concurrency import Work, both, gather
from ..client.connection import Json
from ..errors import ConfigurationError
from ..format import memories as layout
from ..format import names
from ..format.memories import Name, Namespace
from . import matching
from .memories import Found, Memories

Read = Callable[[], Work[Result]]
AnItem = TypeVar("AnItem", bound=Item)

FILTERED_BATCH = 32  # values fetched at a time, at least, by a search that cannot know which will match


def run(memories: Memories, ops: list[Op], ttl_minutes: float | None) -> Work[list[Result]]:
    """Values are serialized at once, in the caller's thread, before anything can change them."""
    reads = {place: _read(memories, op) for place, op in enumerate(ops) if not isinstance(op, PutOp)}
    texts = dict(_write(op, ttl_minutes) for op in ops if isinstance(op, PutOp))

    async def read() -> list[Result]:
        return await memories.reading(gather(each() for each in reads.values())) if reads else []

    def write_each() -> Work[list[None]]:
        return gather(
            memories.put(name, text) if text else memories.delete(name) for name, text in texts.items()
        )

    async def write() -> None:
        if texts:
            await memories.writing(write_each, create=any(texts.values()))

    async def finish() -> list[Result]:
        if reads and texts and not _would_see(ops, texts):
            results, _ = await both(read(), write())
        else:
            results = await read()
            await write()
        by_place = dict(zip(reads, results, strict=True))
        return [by_place.get(place) for place in range(len(ops))]

    return finish()


def _read(memories: Memories, op: Op) -> Read:
    if isinstance(op, GetOp):
        return partial(_get, memories, _name(op), op.refresh_ttl)
    if not isinstance(op, SearchOp | ListNamespacesOp):
        raise ConfigurationError(f"A batch cannot hold a {type(op).__name__}.")
    counts = [op.limit, op.offset, getattr(op, "max_depth", None) or 0]
    if not all(isinstance(count, int) and count >= 0 for count in counts):
        raise ConfigurationError("limit, offset and max_depth must be whole numbers, and not negative.")
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            _labels(condition.path)
        return partial(_list_namespaces, memories, op)
    if op.query:
        raise no_semantic_search("query")
    op = op._replace(namespace_prefix=_labels(op.namespace_prefix))
    return partial(_search, memories, op, matching.value_test(op.filter or {}))


def _write(op: PutOp, ttl_minutes: float | None) -> tuple[Name, str | None]:
    name = _name(op)
    if op.value is None:
        return name, None
    if op.index:
        raise no_semantic_search("index")
    if op.ttl != ttl_minutes:
        raise ConfigurationError(
            f"State Store gives all memories one TTL, here {ttl_minutes}, so a put cannot have ttl={op.ttl}. "
            "Make a FoundryStore with that default_ttl and another store_name_prefix."
        )
    return name, layout.serialize(name, op.value)


def no_semantic_search(argument: str) -> ConfigurationError:
    return ConfigurationError(
        f"FoundryStore has no semantic search. Leave out {argument}=, and use a filter."
    )


def _name(op: GetOp | PutOp) -> Name:
    return Name(_labels(op.namespace), names.require_text("A memory's key", str(op.key)))


def _labels(namespace: Iterable[str]) -> Namespace:
    if isinstance(namespace, str) or not all(isinstance(label, str) for label in namespace):
        raise ConfigurationError('A namespace must be a tuple of strings, such as ("memories",).')
    return tuple(names.require_text("A namespace label", label) for label in namespace)


def _would_see(ops: list[Op], written: Collection[Name]) -> bool:
    """Whether a read among `ops` might see one of these writes, and so must come before them."""
    prefixes = {name.namespace[:depth] for name in written for depth in range(len(name.namespace) + 1)}
    return any(
        isinstance(op, ListNamespacesOp)
        or (isinstance(op, GetOp) and _name(op) in written)
        or (isinstance(op, SearchOp) and tuple(op.namespace_prefix) in prefixes)
        for op in ops
    )


async def _get(memories: Memories, name: Name, refresh_ttl: bool) -> Item | None:
    found = await memories.get(name.item_key)
    return found and _deliver(found, Item, refresh_ttl)


async def _search(memories: Memories, op: SearchOp, matches: matching.Test) -> list[SearchItem]:
    prefix, fetched = op.namespace_prefix, dict[Name, Found]()
    named = await gather(_name_of(memories, entry, fetched) for entry in await memories.listed(prefix))
    waiting = sorted(name for name in named if name and name.namespace[: len(prefix)] == prefix)
    skip = op.offset if op.filter else 0  # without a filter, what is skipped need not be fetched
    waiting = waiting[op.offset - skip :]

    async def fetch(name: Name) -> Found | None:
        return fetched.get(name) or await memories.get(name.item_key)

    selected: list[Found] = []
    while waiting and (missing := skip + op.limit - len(selected)) > 0:
        size = max(missing, FILTERED_BATCH) if op.filter else missing
        batch, waiting = await gather(map(fetch, waiting[:size])), waiting[size:]
        selected += [found for found in batch if found and matches(found.memory.value)]
    return [_deliver(found, SearchItem, op.refresh_ttl) for found in selected[skip : skip + op.limit]]


async def _list_namespaces(memories: Memories, op: ListNamespacesOp) -> list[Namespace]:
    conditions = op.match_conditions or ()
    entries = await memories.listed(matching.fixed_start(conditions))
    namespaces = {layout.listed_namespace(entry) for entry in entries} - {None}
    unnamed = [entry for entry in entries if layout.listed_namespace(entry) is None]
    named = await gather(_name_of(memories, entry, {}) for entry in unnamed)
    selected = {
        namespace[: op.max_depth]
        for namespace in namespaces | {name.namespace for name in named if name}
        if namespace is not None and all(matching.namespace_matches(each, namespace) for each in conditions)
    }
    return sorted(selected)[op.offset : op.offset + op.limit]


async def _name_of(memories: Memories, entry: Json, fetched: dict[Name, Found]) -> Name | None:
    """From its tags or, if they do not say, from the memory, which then goes into `fetched`."""
    if name := layout.listed_name(entry):
        return name
    if found := await memories.get(entry["key"]):
        fetched[found.memory.name] = found
        return found.memory.name
    return None


def _deliver(found: Found, kind: type[AnItem], refresh_ttl: bool) -> AnItem:
    (name, value, created_at, updated_at), renew = found
    if refresh_ttl:
        renew()
    return kind(
        namespace=name.namespace, key=name.key, value=value, created_at=created_at, updated_at=updated_at
    )

"""Markers that make a thread's readers raise, while whole checkpoints could add up to the wrong thread."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from ..format import markers
from .batches import in_stages
from .thread import Thread


@asynccontextmanager
async def marked(thread: Thread, namespaces: Collection[str], operation: str) -> AsyncIterator[None]:
    """If the block fails, the markers stay until the operation is run again."""
    items = [markers.unfinished(ns, operation) for ns in sorted({"", *namespaces} if namespaces else ())]
    # The root's comes first and goes last, since every run reads the root first.
    await in_stages(thread.put, [items[:1], items[1:]])
    yield
    await in_stages(lambda item: thread.delete(item.key), [items[1:], items[:1]])

"""From LangGraph's arguments to work on threads. Arguments are checked here, before any request."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)

from .client.concurrency import Work, gather
from .errors import ConfigurationError
from .format import names
from .threads import copying, deleting, delta, pruning, reading, writing
from .threads.history import History, Query
from .threads.registry import Threads
from .threads.thread import Thread

_RUNTIME = "__pregel_runtime"  # in the config of a run, and not in that of `get_state`


def get(threads: Threads, config: RunnableConfig) -> Work[CheckpointTuple | None]:
    return reading.get(*_locate(threads, config), for_run=_RUNTIME in _fields(config))


def delta_history(
    threads: Threads, config: RunnableConfig, channels: Sequence[str]
) -> Work[Mapping[str, DeltaChannelHistory]]:
    return delta.delta_history(*_locate(threads, config), channels)


def history(
    threads: Threads,
    config: RunnableConfig | None,
    metadata: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> Callable[[], Work[list[CheckpointTuple]]]:
    """A function that gives the next batch."""
    fields = _fields(config)
    named = [threads.named(fields["thread_id"])] if "thread_id" in fields else None

    async def listed() -> list[Thread]:
        return named or await threads.all()

    names.require_text("checkpoint_ns", fields.get("checkpoint_ns") or "")
    query = Query(fields.get("checkpoint_ns"), _checkpoint_id(config), _checkpoint_id(before), metadata or {})
    batches = History(listed, query, limit, skip_unreadable=named is None)
    return batches.next_batch


def put(
    threads: Threads, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Work[RunnableConfig]:
    thread, ns, parent_id = _locate(threads, config)
    _require_id(checkpoint["id"])
    return writing.put(
        thread, ns, parent_id or "", checkpoint, get_checkpoint_metadata(config, metadata), _run(config)
    )


def put_writes(
    threads: Threads, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
) -> Work[None]:
    thread, ns, checkpoint_id = _locate(threads, config)
    if not checkpoint_id or not task_id:
        raise ConfigurationError("Writes need a task_id, and a checkpoint_id in their config.")
    for text in (task_id, task_path, *(channel for channel, _ in writes)):
        names.require_text("A task or a channel", text)
    return writing.put_writes(thread, ns, checkpoint_id, writes, task_id, task_path, _run(config))


def delete_thread(threads: Threads, thread_id: str) -> Work[None]:
    return deleting.delete_thread(threads.named(thread_id))


async def prune(threads: Threads, thread_ids: Sequence[str], strategy: str) -> None:
    strategies = {"keep_latest": pruning.prune_thread, "delete": deleting.delete_thread}
    if strategy not in strategies:
        raise ConfigurationError(f"Unknown prune strategy {strategy!r}. Use 'keep_latest' or 'delete'.")
    await gather(
        map(strategies[strategy], [threads.named(each) for each in _distinct(thread_ids, "thread_ids")])
    )


async def copy_thread(threads: Threads, source_thread_id: str, target_thread_id: str) -> None:
    source, target = threads.named(source_thread_id), threads.named(target_thread_id)
    if source.address != target.address:
        await copying.copy_thread(source, target)


async def delete_for_runs(threads: Threads, run_ids: Sequence[str]) -> None:
    if wanted := [str(run_id) for run_id in _distinct(run_ids, "run_ids")]:
        await gather(deleting.delete_runs(thread, wanted) for thread in await threads.all())


def _fields(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config or {}).get("configurable") or {}


def _run(config: RunnableConfig) -> object:
    """LangGraph gives a run no id that a saver can rely on, but one metadata object throughout."""
    return config.get("metadata")


def _locate(threads: Threads, config: RunnableConfig) -> tuple[Thread, str, str | None]:
    fields = _fields(config)
    ns = names.require_text("checkpoint_ns", fields.get("checkpoint_ns") or "")
    return threads.named(fields.get("thread_id")), ns, _checkpoint_id(config)


def _checkpoint_id(config: RunnableConfig | None) -> str | None:
    checkpoint_id = _fields(config).get("checkpoint_id")
    return _require_id(str(checkpoint_id)) if checkpoint_id else None


def _require_id(checkpoint_id: str) -> str:
    # Listings are sorted by ID, so an ID must fit in a tag as it is.
    if not 0 < names.length(names.require_text("A checkpoint ID", checkpoint_id)) <= names.MAX_TAG_LENGTH:
        raise ConfigurationError(f"A checkpoint ID must have 1 to {names.MAX_TAG_LENGTH} characters.")
    return checkpoint_id


def _distinct(ids: Sequence[str], name: str) -> list[str]:
    if isinstance(ids, str):  # else each letter would be taken for an id, and deleted
        raise ConfigurationError(f"{name} must be a list of ids, not one string.")
    return list(dict.fromkeys(ids))

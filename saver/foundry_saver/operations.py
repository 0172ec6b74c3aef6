"""LangGraph's arguments are checked here, before any request, and become work on threads."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)

from . import configs
from . import threads as work
from .client.concurrency import Work, gather
from .errors import ConfigurationError
from .format import names
from .threads import History, Position, Query, Thread, Threads


def get(threads: Threads, config: RunnableConfig) -> Work[CheckpointTuple | None]:
    """Return the work of `get_tuple`."""
    return work.get(*_locate(threads, config))


def delta_history(
    threads: Threads, config: RunnableConfig, channels: Sequence[str]
) -> Work[Mapping[str, DeltaChannelHistory]]:
    """Return the work of `get_delta_channel_history`."""
    return work.delta_history(*_locate(threads, config), channels)


def history(
    threads: Threads,
    config: RunnableConfig | None,
    metadata: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> Callable[[], Work[list[CheckpointTuple]]]:
    """Return a function that loads the next batch of checkpoints, which is empty at the end."""
    fields = configs.fields_of(config)
    names.require_text("checkpoint_ns", fields.get("checkpoint_ns") or "")
    query = Query(
        fields.get("checkpoint_ns"),
        configs.checkpoint_id_in(fields),
        configs.bound_of(before),
        metadata or {},
    )
    named = [threads.named(fields["thread_id"])] if "thread_id" in fields else None

    async def listed() -> list[Thread]:
        return named or await threads.all()

    # This is how LangGraph finds the state from which a subgraph is replayed.
    is_replay = query.ns and limit == 1 and not (query.checkpoint_id or metadata)
    if config and is_replay and query.before_id:
        thread, at = _locate(threads, config)
        if at.run and not at.run.has_begun:
            return partial(work.replay_start, thread, at.run, query.before_id)
    return History(listed, query, limit, skip_unreadable=named is None).next_batch


def put(
    threads: Threads, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Work[RunnableConfig]:
    """Serialize a checkpoint now, and return the work of storing it."""
    thread, at = _locate(threads, config)
    configs.require_id(checkpoint["id"])
    return work.put(thread, at, checkpoint, get_checkpoint_metadata(config, metadata))


def put_writes(
    threads: Threads, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
) -> Work[None]:
    """Serialize a task's writes now, and return the work of storing them."""
    thread, at = _locate(threads, config)
    if not at.checkpoint_id or not task_id:
        raise ConfigurationError("Writes need a task_id, and a checkpoint_id in their config.")
    for text in (task_id, task_path, *(channel for channel, _ in writes)):
        names.require_text("A task or a channel", text)
    return work.put_writes(thread, at, writes, task_id, task_path)


def delete_thread(threads: Threads, thread_id: str) -> Work[None]:
    """Return the work of deleting a thread."""
    return work.delete_thread(threads.named(thread_id))


async def prune(threads: Threads, thread_ids: Sequence[str], strategy: str) -> None:
    """Prune or delete some threads, side by side."""
    # LangGraph's interface says "delete", and its server says "delete_all".
    strategies = {
        "keep_latest": work.prune_thread,
        "delete": work.delete_thread,
        "delete_all": work.delete_thread,
    }
    if strategy not in strategies:
        raise ConfigurationError(f"Unknown prune strategy {strategy!r}. Use 'keep_latest' or 'delete'.")
    await gather(
        map(
            strategies[strategy],
            [threads.named(thread_id) for thread_id in _distinct(thread_ids, "thread_ids")],
        )
    )


async def renew(threads: Threads, thread_ids: Sequence[str]) -> list[str]:
    """Renew some threads, and return the ids of those that were there."""
    ids = _distinct(thread_ids, "thread_ids")
    found = await gather(map(work.renew_thread, [threads.named(thread_id) for thread_id in ids]))
    return [thread_id for thread_id, is_there in zip(ids, found, strict=True) if is_there]


async def copy_thread(threads: Threads, source_thread_id: str, target_thread_id: str) -> None:
    """Copy one thread into another."""
    source, target = threads.named(source_thread_id), threads.named(target_thread_id)
    if source.address != target.address:
        await work.copy_thread(source, target)


async def delete_for_runs(threads: Threads, run_ids: Sequence[str]) -> None:
    """Delete what these runs stored, in every thread."""
    wanted = [str(run_id) for run_id in _distinct(run_ids, "run_ids")]
    if wanted:
        await gather(work.delete_runs(thread, wanted) for thread in await threads.all())


def _locate(threads: Threads, config: RunnableConfig) -> tuple[Thread, Position]:
    return threads.named(configs.fields_of(config).get("thread_id")), configs.position(config)


def _distinct(ids: Sequence[str], name: str) -> list[str]:
    if isinstance(ids, str):  # Otherwise each letter would be taken for an id, and deleted.
        raise ConfigurationError(f"{name} must be a list of ids, not one string.")
    return list(dict.fromkeys(ids))

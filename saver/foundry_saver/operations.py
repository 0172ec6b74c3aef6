"""LangGraph's arguments are checked here, before any request, and become work on threads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)

from . import threads as work
from .client.caller import RUN_KEY, Caller, Callers
from .client.concurrency import Work, gather
from .client.endpoint import Endpoint
from .errors import ConfigurationError
from .format import names
from .format.langgraph import DURABILITY, RUNTIME, TASK_ID
from .threads import CheckpointId, History, Position, Query, Run, Thread, Threads


def caller_of(callers: Callers, endpoint: Endpoint, config: RunnableConfig | None, *, reads: bool) -> Caller:
    """Return who is calling. A run's first read binds that caller to the run."""
    fields = (config or {}).get("configurable") or {}
    run, thread_id = fields.get(RUN_KEY), str(fields.get("thread_id"))
    if isinstance(run, Run) and run.thread_id == thread_id:
        return run.caller
    in_run = RUNTIME in fields
    # A subgraph's first read goes on with its caller's run too.
    is_midway = in_run and (not reads or (TASK_ID in fields and var_child_runnable_config.get() is None))
    caller = callers.current(endpoint, run=run and run.caller, is_midway=is_midway)
    if in_run and reads:
        fields[RUN_KEY] = Run(caller, thread_id)
    return caller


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
    fields = _fields(config)
    names.require_text("checkpoint_ns", fields.get("checkpoint_ns") or "")
    query = Query(fields.get("checkpoint_ns"), _checkpoint_id(config), _checkpoint_id(before), metadata or {})
    named = [threads.named(fields["thread_id"])] if "thread_id" in fields else None

    async def listed() -> list[Thread]:
        return named or await threads.all()

    # This is how LangGraph finds the state from which a subgraph is replayed.
    is_replay = RUNTIME in fields and query.ns and limit == 1 and not (query.checkpoint_id or metadata)
    if config and is_replay and (before_id := query.before_id):
        located = [_locate(threads, config)]

        async def once() -> list[CheckpointTuple]:
            return await work.replay_start(*located.pop(), before_id) if located else []

        return once
    return History(listed, query, limit, skip_unreadable=named is None).next_batch


def put(
    threads: Threads, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Work[RunnableConfig]:
    """Serialize a checkpoint now, and return the work of storing it."""
    thread, at = _locate(threads, config)
    _require_id(checkpoint["id"])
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
        map(strategies[strategy], [threads.named(each) for each in _distinct(thread_ids, "thread_ids")])
    )


async def renew(threads: Threads, thread_ids: Sequence[str]) -> list[str]:
    """Renew some threads, and return the ids of those that were there."""
    ids = _distinct(thread_ids, "thread_ids")
    found = await gather(map(work.renew_thread, [threads.named(each) for each in ids]))
    return [thread_id for thread_id, is_there in zip(ids, found, strict=True) if is_there]


async def copy_thread(threads: Threads, source_thread_id: str, target_thread_id: str) -> None:
    """Copy one thread into another."""
    source, target = threads.named(source_thread_id), threads.named(target_thread_id)
    if source.address != target.address:
        await work.copy_thread(source, target)


async def delete_for_runs(threads: Threads, run_ids: Sequence[str]) -> None:
    """Delete what these runs stored, in every thread."""
    if wanted := [str(run_id) for run_id in _distinct(run_ids, "run_ids")]:
        await gather(work.delete_runs(thread, wanted) for thread in await threads.all())


def _fields(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config or {}).get("configurable") or {}


def _locate(threads: Threads, config: RunnableConfig) -> tuple[Thread, Position]:
    fields = _fields(config)
    ns = names.require_text("checkpoint_ns", fields.get("checkpoint_ns") or "")
    thread, given = threads.named(fields.get("thread_id")), fields.get("checkpoint_id")
    # An ID may have come from another thread, user or saver. What it carries is then not for this call.
    is_ours = (
        isinstance(given, CheckpointId) and given.step.activity is thread.activity and given.step.ns == ns
    )
    return thread, Position(
        ns,
        _checkpoint_id(config) or "",
        given if is_ours else None,
        config.get("metadata"),
        RUNTIME in fields,
        fields.get("checkpoint_map") or {},
        fields.get(DURABILITY) == "exit",
    )


def _checkpoint_id(config: RunnableConfig | None) -> str | None:
    checkpoint_id = _fields(config).get("checkpoint_id")
    return _require_id(str(checkpoint_id)) if checkpoint_id else None


def _require_id(checkpoint_id: str) -> str:
    # Listings are sorted by ID, so an ID must fit in a tag as it is.
    if not 0 < names.length(names.require_text("A checkpoint ID", checkpoint_id)) <= names.MAX_TAG_LENGTH:
        raise ConfigurationError(f"A checkpoint ID must have 1 to {names.MAX_TAG_LENGTH} characters.")
    return checkpoint_id


def _distinct(ids: Sequence[str], name: str) -> list[str]:
    if isinstance(ids, str):  # Otherwise each letter would be taken for an id, and deleted.
        raise ConfigurationError(f"{name} must be a list of ids, not one string.")
    return list(dict.fromkeys(ids))

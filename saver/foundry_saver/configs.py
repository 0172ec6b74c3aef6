"""Reads LangGraph's configs: who is calling, on which run's behalf, and where they point."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from .client.caller import RUN_KEY, Caller, Callers
from .client.endpoint import Endpoint
from .errors import ConfigurationError
from .format import names
from .format.langgraph import DURABILITY, RUNTIME, TASK_ID, RunStart
from .threads import Position, Run, Upkeep, require_something_to_resume

HOST_CONTEXT = "response_context"  # langchain-azure-ai's Responses host puts this key in each run's config.
_GRAPH_CONFIG = {"tags", "metadata", "callbacks", "recursion_limit"}  # LangGraph fills in every default.

# A first read may be given only a copy of the run's config: by a wrapper, or if the thread's id is not text.
# This holds its run until `check_start`, which is given the config itself.
_STARTING: ContextVar[Run | None] = ContextVar("starting_run", default=None)


def bind(callers: Callers, endpoint: Endpoint, config: RunnableConfig | None, *, reads: bool) -> Caller:
    """Return who is calling. If this is a run's first read, leave a `Run` for that caller in its config."""
    fields = fields_of(config)
    own, outer = _own_run(fields), _run_in(fields)
    if own:
        return own.caller
    in_run, thread_id = RUNTIME in fields, str(fields.get("thread_id"))
    if outer and outer.thread_id == thread_id:
        caller, upkeep = outer.caller, outer.upkeep
    else:
        # LangGraph sets this variable in every node, so a subgraph that lacks it has lost its context.
        is_lost_subgraph = TASK_ID in fields and var_child_runnable_config.get() is None
        is_midway = in_run and (not reads or is_lost_subgraph)
        caller = callers.current(endpoint, run=outer.caller if outer else None, is_midway=is_midway)
        upkeep = Upkeep()
    if in_run and reads:
        fields[RUN_KEY] = Run(caller, thread_id, fields.get("checkpoint_ns") or "", upkeep, fields[RUNTIME])
        _STARTING.set(fields[RUN_KEY])
    return caller


def check_start(start: RunStart) -> None:
    """Refuse a run that has nothing to resume. LangGraph calls this for every run, with any saver."""
    run = _own_run(start.saver_fields)
    _STARTING.set(None)
    if run is None:
        return
    start.saver_fields[RUN_KEY] = start.node_fields[RUN_KEY] = run
    run.has_breakpoints = start.has_breakpoints
    if not start.is_subgraph:
        require_something_to_resume(run, start.input)


def position(config: RunnableConfig) -> Position:
    """Return where a config points."""
    fields = fields_of(config)
    return Position(
        ns=names.require_text("checkpoint_ns", fields.get("checkpoint_ns") or ""),
        checkpoint_id=checkpoint_id_in(fields) or "",
        run=_own_run(fields),
        is_from_graph=config.keys() >= _GRAPH_CONFIG,
        in_run=RUNTIME in fields,
        in_host=HOST_CONTEXT in fields,
        checkpoint_map=fields.get("checkpoint_map") or {},
        stores_on_exit=fields.get(DURABILITY) == "exit",
    )


def fields_of(config: RunnableConfig | None) -> dict[str, Any]:
    """Return a config's `configurable`."""
    return (config or {}).get("configurable") or {}


def checkpoint_id_in(fields: Mapping[str, Any]) -> str | None:
    """Return the ID that these fields name, if any."""
    checkpoint_id = fields.get("checkpoint_id")
    return require_id(str(checkpoint_id)) if checkpoint_id else None


def bound_of(before: RunnableConfig | str | None) -> str | None:
    """Return the ID in a listing's `before`. The LangGraph SDK may leave out `configurable`."""
    if not before:
        return None
    if isinstance(before, str):
        return require_id(before)
    checkpoint_id = checkpoint_id_in(fields_of(before)) or checkpoint_id_in(before)
    if checkpoint_id is None:  # Ignoring it would give the first page again, for ever.
        raise ConfigurationError("before must name a checkpoint_id.")
    return checkpoint_id


def require_id(checkpoint_id: str) -> str:
    """Return an ID that fits in a tag as it is, as it must for listings to be sorted by it."""
    if not 0 < names.length(names.require_text("A checkpoint ID", checkpoint_id)) <= names.MAX_TAG_LENGTH:
        raise ConfigurationError(f"A checkpoint ID must have 1 to {names.MAX_TAG_LENGTH} characters.")
    return checkpoint_id


def _run_in(fields: Mapping[str, Any]) -> Run | None:
    run = fields.get(RUN_KEY)
    return run if isinstance(run, Run) else None


def _own_run(fields: Mapping[str, Any]) -> Run | None:
    """The config of a graph that a node runs begins with the outer run, which is not its own."""
    starting = _STARTING.get()
    is_starting = starting is not None and starting.runtime is fields.get(RUNTIME, ())
    run = starting if is_starting else _run_in(fields)
    place = (str(fields.get("thread_id")), fields.get("checkpoint_ns") or "")
    return run if run and (run.thread_id, run.ns) == place else None

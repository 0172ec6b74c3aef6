"""All that the saver knows of LangGraph's private names, and the two places at which it corrects LangGraph.

Names are spelled here and not imported, so that the saver still loads when LangGraph moves one.
tests/saver/format/test_langgraph.py fails when one has changed, or when a correction is no longer needed.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple

from langgraph.types import Interrupt

from .copying import copied

RUNTIME = "__pregel_runtime"  # This key is in the config of a run, and not in that of `get_state`.
TASK_ID = "__pregel_task_id"  # This key is in the config of a subgraph's run.
DURABILITY = "__pregel_durability"  # A run's config has this key if its durability was given.
DELTA_COUNTERS = "counters_since_delta_snapshot"  # This metadata names a checkpoint's delta channels.

# Channels, or the starts of their names.
TASKS = "__pregel_tasks"
BRANCH = "branch:to:"
JOIN = "join:"
ERROR_SOURCE_NODE = "__error_source_node__"

# A task's path starts with one of these: an edge pulled its node, or a `Send` pushed it.
PULL = "__pregel_pull"
PUSH = "__pregel_push"

STUB_STEP = -2  # A first run that is stored on exit hangs its delta writes on an empty checkpoint.
OVERWRITE = "__overwrite__"  # A write with this key replaces a channel's value.
EXT_DELTA_SNAPSHOT = 7  # The MessagePack extension type of a snapshot.


def is_delta_snapshot(value: object) -> bool:
    """Tell whether this is a `DeltaChannel`'s stored value, which is then in its attribute `value`."""
    return type(value).__name__ == "_DeltaSnapshot"


def delta_snapshot(value: object) -> Any:
    """Wrap a value as LangGraph wraps the stored value of a `DeltaChannel`."""
    from langgraph.checkpoint.serde.types import _DeltaSnapshot

    return _DeltaSnapshot(value)


def is_transcript_ref(value: object) -> bool:
    """Tell whether this is what a `TranscriptChannel` stores in place of its messages."""
    return type(value).__name__ == "_TranscriptRef"


def interrupt_id(ns: str, node: str, task_id: str, answered: int) -> str:
    """Return the ID of the interrupt that a task raises once it has had so many answers.

    Older releases of LangGraph give all of a task's interrupts the ID of the first.
    """
    return Interrupt.from_ns(None, "|".join(filter(None, [ns, f"{node}:{task_id}", str(answered or "")]))).id


def is_under_server() -> bool:
    """Tell whether this process is LangGraph's server, which gives channels versions of its own, as text."""
    return "langgraph_api.server" in sys.modules


def copy_queued_values() -> None:
    """Make LangGraph copy the values in a checkpoint when it queues it for a saver.

    It queues the very lists, sets and objects that the run goes on to change. A saver that is still busy with
    the one before then stores a later state: a join that never fires, or an entry that comes twice.
    """
    with suppress(ImportError, AttributeError):
        from langgraph.pregel import _loop

        original = _loop.copy_checkpoint  # type: ignore[attr-defined]

        @wraps(original)
        def copy_checkpoint(checkpoint: Any) -> Any:
            queued = original(checkpoint)
            queued["channel_values"] = copied(queued["channel_values"], {})
            return queued

        _loop.copy_checkpoint = copy_checkpoint  # type: ignore[attr-defined]


class RunStart(NamedTuple):
    """What LangGraph knows of a run that has made its first read."""

    saver_fields: dict[str, Any]  # The `configurable` of its calls to the saver.
    node_fields: dict[str, Any]  # The `configurable` from which its nodes get theirs.
    input: object
    has_breakpoints: bool
    is_subgraph: bool


def on_start(callback: Callable[[RunStart], None]) -> None:
    """Make LangGraph show each run before it stores anything or runs a node.

    LangGraph takes an answer to a pause that is gone for the start of a new thread, and a saver would see
    that too late, or never.
    """
    with suppress(ImportError, AttributeError):
        from langgraph.pregel._loop import PregelLoop

        original = PregelLoop._first

        @wraps(original)
        def first(loop: Any, *args: Any, **kwargs: Any) -> Any:
            fields = (loop.checkpoint_config["configurable"], loop.config["configurable"])
            has_breakpoints = bool(loop.interrupt_before or loop.interrupt_after)
            callback(RunStart(*fields, loop.input, has_breakpoints, loop.is_nested))
            return original(loop, *args, **kwargs)

        PregelLoop._first = first  # type: ignore[method-assign, assignment]

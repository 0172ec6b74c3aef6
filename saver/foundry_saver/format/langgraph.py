"""The names that LangGraph keeps private, and that stored threads nevertheless hold.

They are spelled here and not imported, so that the saver still loads when LangGraph moves one.
tests/saver/format/test_langgraph.py names any that has changed.
"""

from typing import Any

RUNTIME = "__pregel_runtime"  # This key is in the config of a run, and not in that of `get_state`.
TASK_ID = "__pregel_task_id"  # This key is in the config of a subgraph's run.
DURABILITY = "__pregel_durability"  # A run's config has this key if its durability was given.
DELTA_COUNTERS = "counters_since_delta_snapshot"  # This metadata names a checkpoint's delta channels.

# These are channels, or the starts of their names.
TASKS = "__pregel_tasks"
BRANCH = "branch:to:"
JOIN = "join:"
ERROR_SOURCE_NODE = "__error_source_node__"

# A task's path starts with one of these: an edge pulled its node, or a `Send` pushed it.
PULL = "__pregel_pull"
PUSH = "__pregel_push"

OVERWRITE = "__overwrite__"  # A write with this key replaces a channel's value.
EXT_DELTA_SNAPSHOT = 7  # This is the MessagePack extension type of a snapshot.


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
    """Return the ID of the interrupt that a task raises once it has had one or more answers.

    Older releases of LangGraph give all of a task's interrupts one ID, which this never equals.
    """
    from langgraph.types import Interrupt

    return Interrupt.from_ns(None, "|".join(filter(None, [ns, f"{node}:{task_id}", str(answered)]))).id

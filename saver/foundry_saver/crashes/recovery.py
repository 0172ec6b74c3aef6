"""A careful caller looks at the thread before it repeats a turn that failed."""

from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from ..format.tasks import NULL_TASK_ID

INPUT_STEP = -1  # A thread's first input has this step. An earlier checkpoint is an empty one.


def input_to_go_on(given: Any, before: CheckpointTuple | None, now: CheckpointTuple | None) -> Any:
    """Return None, which continues a run, if the turn's input was stored, and else that input.

    `before` is the thread's latest checkpoint as the turn began, and `now` is its latest after the failure.
    """
    if now is None or now.metadata.get("step", INPUT_STEP) < INPUT_STEP:
        return given
    if before is None or now.checkpoint["id"] != before.checkpoint["id"]:
        return None
    return None if isinstance(given, Command) and _commands(now) != _commands(before) else given


def _commands(found: CheckpointTuple) -> list[Any]:
    """LangGraph stores a `Command` as writes that belong to no task."""
    return [write for write in found.pending_writes or () if write[0] == NULL_TASK_ID]

"""Works out how a caller resumes a turn that crashed, and what the second attempt did again."""

import re
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any, TypeGuard

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from ...format.tasks import NULL_TASK_ID
from .points import Recovery
from .turn import WatchedTurn

INPUT_STEP = -1  # A thread's first input has this step. An earlier checkpoint is an empty one.


def input_to_go_on(
    given: Any, before: CheckpointTuple | None, now: CheckpointTuple | None, answered: Set[str] = frozenset()
) -> Any:
    """Return the part of a turn's input that was not stored, or None, which continues a run.

    `before` is the thread's latest checkpoint as the turn began, and `now` is its latest after the failure.
    `answered` holds the ids of the interrupts whose tasks have since asked their next question. LangGraph
    would take the same answer for that question too, if it came again.
    """
    if now is None or now.metadata.get("step", INPUT_STEP) < INPUT_STEP:
        return given
    if before is None or now.checkpoint["id"] != before.checkpoint["id"]:
        return None
    if not isinstance(given, Command):
        return given
    is_stored = _commands(now) != _commands(before)
    resume = None if answered or is_stored else given.resume
    if _answers_by_id(given.resume):
        unanswered = {key: answer for key, answer in given.resume.items() if key not in answered}
        resume = unanswered or None
    rest: Command[Any] = Command(resume=resume) if is_stored else replace(given, resume=resume)
    return None if rest == Command() else rest


def answered_in(turns: Sequence[WatchedTurn]) -> set[str]:
    """Return the ids of the earlier interrupts of each task that has paused again in the last turn."""
    *earlier, last = turns
    paused_again = {write.position for write in last.writes.values() if write.interrupt_ids}
    answered: set[str] = set()
    for turn in earlier:
        for write in turn.writes.values():
            if write.position in paused_again:
                answered.update(write.interrupt_ids)
    return answered


def repeated_in(second: WatchedTurn, first: WatchedTurn, recovery: Recovery) -> set[str]:
    """Return the nodes that ran to their end in both attempts at a turn."""
    if recovery == "restart":  # LangGraph may number the steps of a fork differently.
        return {task.node for task in first.finished} & {task.node for task in second.finished}
    positions = {task.position for task in first.finished}
    return {task.node for task in second.finished if task.position in positions}


def _answers_by_id(resume: Any) -> TypeGuard[dict[str, Any]]:
    """Say whether LangGraph takes this for a mapping from interrupts to their answers."""
    return isinstance(resume, dict) and all(re.fullmatch("[0-9a-f]{32}", str(key)) for key in resume)


def _commands(found: CheckpointTuple) -> list[Any]:
    """LangGraph stores a `Command` as writes that belong to no task."""
    return [write for write in found.pending_writes or () if write[0] == NULL_TASK_ID]

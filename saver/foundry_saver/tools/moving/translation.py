"""Works out what the target needs and the source does not give: versions in its form, and task paths."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointTuple,
    PendingWrite,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ...errors import ConfigurationError
from ...format import channels, names
from ...format.langgraph import PULL, PUSH, TASKS
from ...format.tasks import NULL_TASK_ID

WritesByTask = dict[str, list[tuple[str, Any]]]  # A write is a channel and a value.


def with_versions_for(target: BaseCheckpointSaver[Any], checkpoint: Checkpoint) -> Checkpoint:
    """Return the checkpoint with its channel versions in the target's form.

    LangGraph compares a channel's version with the target's next one, so they must be of one type.
    Savers with text versions may store each value once for its version. Two forks can have reached the
    same number, so the text is given the value's digest: otherwise one fork would read the other's state.
    """
    own, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    as_text = isinstance(target.get_next_version(None, None), str)
    if not as_text and all(_accepts(target, version) for version in own.values()):
        return checkpoint

    def spelled(version: Any, suffix: int = 0) -> str | int:
        return f"{_number(version):032}.{suffix:016}" if as_text else _number(version)

    def digest(channel: str) -> int:
        if not as_text or channel not in values:
            return 0
        kind, data = target.serde.dumps_typed(values[channel])
        return int(names.digest(kind.encode() + data), 16)

    versions = {channel: spelled(version, digest(channel)) for channel, version in own.items()}
    translated = checkpoint.copy()
    translated["channel_versions"] = dict(versions)
    translated["versions_seen"] = {
        node: {
            name: versions[name] if version == own.get(name) else spelled(version)
            for name, version in seen.items()
        }
        for node, seen in checkpoint["versions_seen"].items()
    }
    return translated


def _accepts(target: BaseCheckpointSaver[Any], version: Any) -> bool:
    try:
        target.get_next_version(version, None)
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def _number(version: Any) -> int:
    number = version.partition(".")[0] if isinstance(version, str) else str(version)
    if not number.isdecimal():
        raise ConfigurationError(
            f"The thread has the channel version {version!r}, which does not begin with a whole number. "
            "It cannot be converted to the form of version that the target uses."
        )
    return int(number)


def by_task(writes: Sequence[PendingWrite] | None) -> WritesByTask:
    """Group pending writes by their task's id, and keep their order."""
    tasks: WritesByTask = {}
    for task_id, channel, value in writes or ():
        tasks.setdefault(task_id, []).append((channel, value))
    return tasks


def task_paths(saved: CheckpointTuple) -> Mapping[str, str]:
    """Return a path for each task, such that the target keeps the order of their writes.

    Savers replay a step's writes in order of task path, and give back that order without the paths.
    Where each task that the checkpoint schedules has written, their paths follow from the order. If not,
    paths are made up that keep it, with room after the first unfinished task for the path it will be given.
    """
    checkpoint, tasks = saved.checkpoint, by_task(saved.pending_writes)
    real = [task_id for task_id in tasks if task_id != NULL_TASK_ID]
    values = checkpoint["channel_values"]
    pulled = checkpoint.copy()
    pulled["channel_values"] = {name: value for name, value in values.items() if name != TASKS}
    paths = [f"~{PULL}, {node}" for node in sorted(set(channels.next_nodes(pulled)))]
    paths += [f"~{PUSH}, {index:010}, {0:010}" for index in range(len(values.get(TASKS) or ()))]
    if len(paths) != len(real):
        paths, start = [], ""
        for number, task_id in enumerate(real):
            if all(channel in WRITES_IDX_MAP for channel, _ in tasks[task_id]):
                start = "~~"  # This sorts after every path that LangGraph makes.
            paths.append(f"{start}{number:010}")
    return {NULL_TASK_ID: "", **dict(zip(real, paths, strict=True))}


def are_same(first: Any, second: Any) -> bool:
    """Compare two values, even such as NaN and arrays, for which `==` does not tell."""
    with suppress(ValueError):
        if first == second:
            return True
    if isinstance(first, dict) and isinstance(second, dict):  # A database may reorder the keys.
        return first.keys() == second.keys() and all(are_same(first[key], second[key]) for key in first)
    serde = JsonPlusSerializer(pickle_fallback=True)
    return serde.dumps_typed(first) == serde.dumps_typed(second)

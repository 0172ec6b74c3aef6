"""A task's writes are separate items, yet must be seen all or not at all. This says which of them count.

Each ordinary write names its set: the writes of one call. A write that names none came from the
published saver, and is taken as complete. Special writes, at negative indexes, stand alone.
As in LangGraph's own savers, the null task and a task that is run again may add writes at new indexes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from . import names
from .entries import Entry, WriteSet
from .records import WriteRecord
from .serializer import Serializer

NULL_TASK_ID = "00000000-0000-0000-0000-000000000000"


def records_of(
    writes: Iterable[tuple[str, Any]],
    serializer: Serializer,
    ns: str,
    checkpoint_id: str,
    task_id: str,
    task_path: str,
) -> list[WriteRecord]:
    """Serialize the writes of one call. Of two special writes to one channel, the last stays."""
    records = {}
    for position, (channel, value) in enumerate(writes):
        index = WRITES_IDX_MAP.get(channel, position)
        records[index] = WriteRecord(
            checkpoint_ns=ns,
            checkpoint_id=checkpoint_id,
            task_id=task_id,
            task_path=task_path,
            index=index,
            channel=channel,
            value=serializer.dump(value),
        )
    return list(records.values())


def set_of(writes: Sequence[WriteRecord]) -> WriteSet:
    """Name the ordinary writes of one call."""
    digest = names.digest("".join(write.digest for write in writes))
    return WriteSet(digest, size=len(writes), last_index=writes[-1].index)


def visible(writes: Iterable[Entry]) -> list[Entry]:
    """Return those of a checkpoint's writes that count. LangGraph takes a task with any write for done."""
    special: dict[tuple[str, int], Entry] = {}
    ordinary: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(writes, key=lambda entry: entry.recency):
        task, index = entry.slot
        if index < 0:
            special[task, index] = entry
        else:
            ordinary[task].append(entry)
    counted = list(special.values())
    for task, task_writes in ordinary.items():
        if task == NULL_TASK_ID:
            counted += _grown(task_writes)
        else:
            counted += _of_task(task_writes)
    return counted


def paused_cleanly(writes: Iterable[Entry]) -> bool:
    """Tell whether a run has stopped on this checkpoint for an interrupt, and none for an error."""
    indexes = {entry.slot[1] for entry in writes}
    return WRITES_IDX_MAP[INTERRUPT] in indexes and WRITES_IDX_MAP[ERROR] not in indexes


def has_stopped(writes: Iterable[Entry]) -> bool:
    """Tell whether a run has stopped on this checkpoint for an interrupt or an error."""
    indexes = {entry.slot[1] for entry in writes}
    return WRITES_IDX_MAP[INTERRUPT] in indexes or WRITES_IDX_MAP[ERROR] in indexes


def _of_task(writes: list[Entry]) -> list[Entry]:
    first = _first_complete([entry for entry in writes if not entry.is_addition])
    added = [entry for entry in writes if entry.is_addition]
    return _grown(first + added) if first and added else first


def _first_complete(writes: list[Entry]) -> list[Entry]:
    """Choose one attempt's writes, so that those of two attempts at a task are never mixed."""
    sets: defaultdict[WriteSet, list[Entry]] = defaultdict(list)
    published = []
    for entry in writes:
        write_set = entry.write_set
        if write_set is None:
            published.append(entry)
        else:
            sets[write_set].append(entry)
    complete = [members for write_set, members in sets.items() if len(members) == write_set.size]
    if complete:
        # Two complete sets share no index. The higher came first: its writer would have seen the lower.
        return max(complete, key=lambda members: members[0].slot)
    # After a rollback, the published saver may have filled the gaps in one of our sets.
    for write_set, members in sets.items():
        if len(members) + len(published) == write_set.size and _came_first(members, published):
            return published + members
    return published


def _came_first(ours: list[Entry], published: list[Entry]) -> bool:
    """Tell whether our writes came first. If not, a second attempt left them before it saw the first."""
    first = min([*ours, *published], key=lambda entry: (entry.created_at, entry.slot))
    return not first.is_published


def _grown(writes: list[Entry]) -> list[Entry]:
    """A list of writes is sent again as it grows. Each addition shows once the list is whole up to it."""
    indexes = {entry.slot[1] for entry in writes}

    def is_complete(write_set: WriteSet) -> bool:
        present = sum(index <= write_set.last_index for index in indexes)
        return write_set.last_index in indexes and present >= write_set.size

    shown = [entry for entry in writes if entry.write_set is None or is_complete(entry.write_set)]
    if len(shown) < len(writes):
        return _grown(shown)  # A hidden write completes nothing.
    first: dict[int, Entry] = {}
    for entry in writes:
        first.setdefault(entry.slot[1], entry)
    return list(first.values())

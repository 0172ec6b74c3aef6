"""What a checkpoint changed from its parent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

from ..format import names
from ..format.channels import is_trigger
from ..threads import Listing
from .inert import Instance, Opaque
from .state import State, state_of

Path = tuple[Any, ...]  # a channel, and then keys, field names and indexes


@dataclass(frozen=True)
class Change:
    """Only its graph can reduce a `DeltaChannel`, so its changes are what was `written`, or a `snapshot`."""

    kind: Literal["added", "removed", "changed", "written", "snapshot"]
    path: Path
    before: Any = None
    after: Any = None

    @property
    def label(self) -> str:
        """The path as Python would index it: `messages[2]['content']`."""
        return str(self.path[0]) + "".join(f"[{step!r}]" for step in self.path[1:])


@dataclass(frozen=True)
class Diff:
    changes: list[Change]
    problem: str | None = None  # why the two could not be compared


async def diff_of(listing: Listing, state: State) -> Diff:
    """A checkpoint with no parent is compared with an empty one. Scheduling channels are left out."""
    parent = None
    if state.parent_id:
        if all(each.checkpoint_id != state.parent_id for each in listing.namespaces[names.fit(state.ns)]):
            return Diff([], f"Its parent, {state.parent_id}, was pruned or has expired.")
        parent = await state_of(listing, state.parent_id, state.ns)
    before, after = parent.values if parent else {}, state.values
    for values in (before, after):
        if isinstance(values, Opaque):
            return Diff([], f"A checkpoint is {values.reason}.")
    changes = [*_changes((), before, after), *_delta_changes(parent, state)]
    return Diff([change for change in changes if not is_trigger(str(change.path[0]))])


def _delta_changes(parent: State | None, state: State) -> Iterator[Change]:
    for name, channel in state.delta_channels.items():
        writes = [write for write in (parent.pending_writes if parent else ()) if write.channel == name]
        yield from (Change("written", (name,), after=write.value) for write in writes)
        is_snapshot = channel.has_stored_value and not channel.writes_since
        if is_snapshot and not writes and not _same(channel, parent and parent.delta_channels.get(name)):
            yield Change("snapshot", (name,), after=channel.stored_value)


def _changes(path: Path, before: Any, after: Any) -> Iterator[Change]:
    match before, after:
        case dict(), dict():
            old, new = ({repr(key): key for key in each} for each in (before, after))
            for text, key in (old | new).items():
                if text not in new:
                    yield Change("removed", (*path, key), before=before[key])
                elif text not in old:
                    yield Change("added", (*path, key), after=after[key])
                else:
                    yield from _changes((*path, key), before[old[text]], after[key])
        case list(), list():
            yield from _list_changes(path, before, after)
        case Instance(value=dict()), Instance(value=dict()) if before.type == after.type:
            yield from _changes(path, before.value, after.value)
        case _ if not _same(before, after):
            yield Change("changed", path, before, after)


def _list_changes(path: Path, before: list[Any], after: list[Any]) -> Iterator[Change]:
    """What lies between the two lists' common start and common end. An index is that in its own list."""
    # A window of messages loses its oldest as it gains new ones, which must not read as a change to each.
    dropped = next((n for n, each in enumerate(before) if after and _same(each, after[0])), 0)
    start = _in_common(before[dropped:], after)
    end = _in_common(before[dropped + start :][::-1], after[start:][::-1])
    old, new = range(dropped + start, len(before) - end), range(start, len(after) - end)
    yield from (Change("removed", (*path, index), before=before[index]) for index in range(dropped))
    for old_index, new_index in zip(old, new, strict=False):
        yield from _changes((*path, new_index), before[old_index], after[new_index])
    yield from (Change("removed", (*path, index), before=before[index]) for index in old[len(new) :])
    yield from (Change("added", (*path, index), after=after[index]) for index in new[len(old) :])


def _in_common(first: Sequence[Any], second: Sequence[Any]) -> int:
    return sum(takewhile(bool, map(_same, first, second)))


def _same(first: Any, second: Any) -> bool:
    """By their text, since an `Instance` is equal only to itself, NaN to nothing, and True to 1."""
    return repr(first) == repr(second)

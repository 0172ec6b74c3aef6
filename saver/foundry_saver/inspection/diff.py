"""Works out what a checkpoint changed from its parent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

from ..format import names
from ..format.channels import is_trigger
from ..threads import Listing
from .inert import Instance, Opaque
from .messages import as_message, conversation
from .state import Channels, DeltaState, State, channels_of
from .text import literal

Path = tuple[Any, ...]  # A path names a channel, and then keys, fields and indexes.


@dataclass(frozen=True)
class Change:
    """A change is to one place in the state.

    Where a `DeltaChannel`'s value is not known, its change is what was `written`, or its whole `snapshot`.
    """

    kind: Literal["added", "removed", "changed", "written", "snapshot"]
    path: Path
    before: Any = None
    after: Any = None

    @property
    def label(self) -> str:
        """The label is the path as Python would index it: `messages[2]['content']`."""
        return str(self.path[0]) + "".join(
            f"[{step.start}:{step.stop}]" if isinstance(step, slice) else f"[{literal(step)}]"
            for step in self.path[1:]
        )


@dataclass(frozen=True)
class Diff:
    """A diff has the changes, or else the `problem` that kept the two checkpoints from being compared."""

    changes: list[Change]
    problem: str | None = None


async def diff_of(listing: Listing, state: State) -> Diff:
    """Compare a checkpoint with its parent, or with an empty one. Scheduling channels are left out."""
    parent: Channels = {}, {}
    if state.parent_id:
        own = {each.checkpoint_id: each for each in listing.namespaces[names.fit(state.ns)]}
        if state.parent_id not in own:
            return Diff([], f"Its parent, {state.parent_id}, was pruned or has expired.")
        parent = await channels_of(listing, own[state.parent_id])
    (before, deltas_before), after = parent, state.values
    if isinstance(after, Opaque):
        return Diff([], f"This checkpoint is {after.reason}.")
    if isinstance(before, Opaque):
        return Diff([], f"Its parent is {before.reason}.")
    changes: list[Change] = []
    for name, channel in state.delta_channels.items():
        # A channel that has become a DeltaChannel starts from its last ordinary value.
        earlier = deltas_before.get(name) or DeltaState(name in before, before.pop(name, None))
        if problem := earlier.problem or channel.problem:
            return Diff([], problem)
        changes += _delta_changes(name, earlier, channel)
    changes[:0] = _changes((), before, after)
    return Diff([change for change in changes if not is_trigger(str(change.path[0]))])


def _delta_changes(name: str, before: DeltaState, after: DeltaState) -> Iterator[Change]:
    """Compare what LangGraph reads at the two. The parent's pending writes may be another branch's."""
    earlier, later = (
        conversation(each.parts, is_known=before.messages is not None or after.messages is not None)
        for each in (before, after)
    )
    is_snapshot = after.has_stored_value and not after.writes_since
    if earlier is not None and later is not None:
        yield from _changes((name,), earlier, later)
    elif not is_snapshot:
        new = after.writes_since[len(before.writes_since) :]
        yield from (Change("written", (name,), after=write) for write in new)
    elif before.has_stored_value and not before.writes_since:
        yield from _changes((name,), before.stored_value, after.stored_value)
    elif (start := _start_of(after.stored_value, before)) is not None:
        yield from _changes((name,), start, after.stored_value)
    else:
        yield Change("snapshot", (name,), after=after.stored_value)


def _start_of(snapshot: Any, before: DeltaState) -> Any:
    """Return the parent's value, if the snapshot bears out that the reducer joins lists or merges dicts."""
    parts = before.parts
    if all(isinstance(part, list) for part in (snapshot, *parts)):
        joined = [each for part in parts for each in part]
        return joined if _same(joined, snapshot[: len(joined)]) else None
    if all(isinstance(part, dict) for part in (snapshot, *parts)):
        merged = {key: value for part in parts for key, value in part.items()}
        return merged if _same(merged, {key: snapshot[key] for key in merged if key in snapshot}) else None
    return None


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
        case list(), list() if (old_ids := _message_ids(before)) and (new_ids := _message_ids(after)):
            yield from _message_changes(path, before, after, old_ids, new_ids)
        case list(), list():
            yield from _list_changes(path, before, after)
        case Instance(value=dict()), Instance(value=dict()) if before.type == after.type:
            yield from _changes(path, before.value, after.value)
        case _ if not _same(before, after):
            yield Change("changed", path, before, after)


def _message_ids(values: list[Any]) -> dict[str, int] | None:
    """Return the index of each message by its ID, or None unless the IDs tell these messages apart."""
    messages = [each for each in map(as_message, values) if each]
    ids = {each.id or repr(each): index for index, each in enumerate(messages)}
    return ids if len(ids) == len(values) and any(each.id for each in messages) else None


def _message_changes(
    path: Path, before: list[Any], after: list[Any], old: dict[str, int], new: dict[str, int]
) -> Iterator[Change]:
    if [each for each in old if each in new] != [each for each in new if each in old]:
        yield from _list_changes(path, before, after)
        return
    yield from (
        Change("removed", (*path, old[each]), before=before[old[each]]) for each in old if each not in new
    )
    for each, index in new.items():
        if each not in old:
            yield Change("added", (*path, index), after=after[index])
        elif not _same(before[old[each]], after[index]):
            yield from _changes((*path, index), before[old[each]], after[index])


def _list_changes(path: Path, before: list[Any], after: list[Any]) -> Iterator[Change]:
    """Compare what lies between the lists' common start and common end. Each index is in its own list."""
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
    """Compare values by their text, since NaN equals nothing, and True equals 1."""
    return repr(first) == repr(second)

"""Works out what a checkpoint changed from its parent."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from ...format import names
from ...format.channels import is_trigger
from ...threads import Listing
from .messages import as_message, conversation
from .state import Channels, DeltaState, State, channels_of
from .text import literal
from .values import Instance, Opaque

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
        own = {entry.checkpoint_id: entry for entry in listing.namespaces[names.fit(state.ns)]}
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
        problem = earlier.problem or channel.problem
        if problem:
            return Diff([], problem)
        changes += _delta_changes(name, earlier, channel)
    changes[:0] = _changes((), before, after)
    return Diff([change for change in changes if not is_trigger(str(change.path[0]))])


def _delta_changes(name: str, before: DeltaState, after: DeltaState) -> Iterator[Change]:
    """Compare what LangGraph reads at the two. The parent's pending writes may be another branch's."""
    is_known = before.messages is not None or after.messages is not None
    earlier, later = (conversation(state.parts, is_known=is_known) for state in (before, after))
    is_snapshot = after.has_stored_value and not after.writes_since
    if earlier is not None and later is not None:
        yield from _changes((name,), earlier, later)
    elif not is_snapshot:
        new = after.writes_since[len(before.writes_since) :]
        yield from (Change("written", (name,), after=write) for write in new)
    else:
        start = _value_before(after.stored_value, before)
        if start is None:
            yield Change("snapshot", (name,), after=after.stored_value)
        else:
            yield from _changes((name,), start, after.stored_value)


def _value_before(snapshot: Any, before: DeltaState) -> Any:
    """Return the parent's value, if it is stored or the snapshot shows how the reducer builds it."""
    parts = before.parts
    if before.has_stored_value and not before.writes_since:
        return before.stored_value
    if all(isinstance(part, list) for part in (snapshot, *parts)):
        joined = [member for part in parts for member in part]
        return joined if _same(joined, snapshot[: len(joined)]) else None
    if all(isinstance(part, dict) for part in (snapshot, *parts)):
        merged = {key: value for part in parts for key, value in part.items()}
        return merged if _same(merged, {key: snapshot[key] for key in merged if key in snapshot}) else None
    return None


def _changes(path: Path, before: Any, after: Any) -> Iterator[Change]:
    match before, after:
        case dict(), dict():
            old, new = ({repr(key): key for key in side} for side in (before, after))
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
    """Match messages by their IDs, and other members by their text. Each index is in its own list."""
    old_keys, new_keys = (list(map(_identity, members)) for members in (before, after))
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        for old, new in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            if old is not None and new is not None and old_keys[old].id == new_keys[new].id:
                if not _same(before[old], after[new]):
                    yield from _changes((*path, new), before[old], after[new])
                continue
            if old is not None:
                yield Change("removed", (*path, old), before=before[old])
            if new is not None:
                yield Change("added", (*path, new), after=after[new])


class _Identity(NamedTuple):
    id: str | None
    text: str


def _identity(value: Any) -> _Identity:
    message = as_message(value)
    return _Identity(message.id, "") if message and message.id else _Identity(None, repr(value))


def _same(first: Any, second: Any) -> bool:
    """Compare values by their text, since NaN equals nothing, and True equals 1."""
    return repr(first) == repr(second)

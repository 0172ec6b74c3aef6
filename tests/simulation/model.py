"""A model says what one user's thread may hold, and what it must. It knows of no saver and no store.

A write is possible from when it begins, and certain from when it is acknowledged. removals.py says
what takes that certainty away. Times count events, so they tell only which came first.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langgraph.checkpoint.serde.types import INTERRUPT

NEVER = math.inf

Writes = tuple[tuple[str, Any], ...]  # Each write is a channel and a value.


class CheckpointKey(NamedTuple):
    """Within a thread, a checkpoint is named by its ID and namespace."""

    id: str
    ns: str

    def __str__(self) -> str:
        return f"{self.ns[:5]}/{self.id}"


class Slot(NamedTuple):
    """A slot holds a task's ordinary writes, or one of its special writes."""

    task_id: str
    special: str = ""


class Stored(NamedTuple):
    """This is a checkpoint as it was given to the saver."""

    parent: CheckpointKey | None
    values: Mapping[str, Any]
    deltas: frozenset[str] = frozenset()  # These channels are built from its ancestors' writes.
    built_from: Mapping[Slot, Writes] = {}  # Its run had these writes on the parent.
    is_final: bool = False
    run_began_at: CheckpointKey | None = None
    anew_from: CheckpointKey | None = None  # Its run was pinned here, and found the thread gone.


class Seen(NamedTuple):
    """This is a checkpoint as a read gave it."""

    place: CheckpointKey
    owner: str
    values: Mapping[str, Any]
    tasks: Mapping[Slot, Writes]


class Rebuilt(NamedTuple):
    """This is a delta channel's history as a read gave it."""

    seed: Any
    steps: list[tuple[CheckpointKey, Mapping[Slot, Writes]]]  # The oldest comes first.


@dataclass
class Read:
    """A read is a question and its answer. "run" is that of a pinned run, and "write" a refused write."""

    kind: Literal["latest", "run", "history", "delta", "write"]
    began: float
    ns: str = ""
    place: CheckpointKey | None = None
    seen: list[Seen] = field(default_factory=list)
    rebuilt: dict[str, Rebuilt] = field(default_factory=dict)
    damage: str = ""  # This is what a `DamagedThreadError` said.


@dataclass
class Attempt:
    """An attempt is one `put_writes` of a task's slot."""

    writes: Writes
    began: float
    acknowledged: float = NEVER
    ruled_out: bool = False  # A read of the whole thread has not shown it.


@dataclass
class Round:
    """A round is what has happened to a thread since everything was last at rest."""

    reads: list[Read] = field(default_factory=list)
    new: list[CheckpointKey] = field(default_factory=list)
    written: set[CheckpointKey] = field(
        default_factory=set
    )  # These were stored, or had a task stored on them.
    large: set[CheckpointKey] = field(default_factory=set)  # Among those, these were given parts.
    pruned: bool = False
    deleted: bool = False
    lost_cursors: bool = False
    copied: "tuple[Model, float] | None" = None  # This is the source, and when the copy began.
    finished: float = NEVER  # The prune, deletion or copy was acknowledged at this time.


@dataclass(eq=False)
class Model:
    """This is all that is known of one user's thread."""

    user: str
    thread_id: str
    stored: dict[CheckpointKey, Stored] = field(default_factory=dict)  # This has all that were ever begun.
    tasks: defaultdict[CheckpointKey, dict[Slot, list[Attempt]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    possible: set[CheckpointKey] = field(default_factory=set)
    certain: dict[CheckpointKey, float] = field(default_factory=dict)
    # Latest is never below these, pruned or not.
    reached: dict[CheckpointKey, float] = field(default_factory=dict)
    torn: set[CheckpointKey] = field(default_factory=set)  # These may be there without their tasks.
    # A run stored these, or their ancestors, beside a deletion. They may name segments that went with it.
    outlived: set[CheckpointKey] = field(default_factory=set)
    turn_ends: set[CheckpointKey] = field(default_factory=set)  # A host has been given these as pins.
    pin: CheckpointKey | None = None
    unfinished: Literal["copy", "delete", None] = None
    marked: bool = False  # The unfinished operation is known to have stored something.
    # An audit read these root checkpoints after a deletion had failed, so that has stored no marker.
    undeleted: list[CheckpointKey] = field(default_factory=list)
    may_lack_parts: bool = False
    has_slept: bool = False  # Most of its TTL has passed, so that its root may have expired.
    was_pruned: bool = False  # A call pruned it, and not only `keep_last`.
    round: Round = field(default_factory=Round)

    def begin_put(self, place: CheckpointKey, stored: Stored) -> None:
        """Note that a checkpoint may be there from now on."""
        self.stored[place] = stored
        self.possible.add(place)
        self.round.new.append(place)

    def acknowledge_put(self, place: CheckpointKey, now: float) -> None:
        """Note that a checkpoint must be there from now on."""
        self.certain[place] = self.reached[place] = now

    def begin_write(self, place: CheckpointKey, slot: Slot, writes: Writes, now: float) -> Attempt:
        """Note that these writes may be there from now on."""
        self.tasks[place].setdefault(slot, []).append(attempt := Attempt(writes, now))
        return attempt

    def is_certain(self, place: CheckpointKey | None, before: float = NEVER) -> bool:
        """Tell whether a checkpoint has had to be there since before this time."""
        return place is not None and self.certain.get(place, NEVER) < before

    def latest(self, ns: str, before: float = NEVER) -> CheckpointKey | None:
        """Return a namespace's greatest checkpoint among those acknowledged before this time."""
        return max((each for each, at in self.reached.items() if each.ns == ns and at < before), default=None)

    def has_a_doubtful_latest(self) -> bool:
        """Tell whether the greatest checkpoint of some namespace may or may not be there."""
        return any(not self.newer(place) for place in self.possible - self.certain.keys())

    def newer(self, place: CheckpointKey) -> list[CheckpointKey]:
        """Return the checkpoints of the same namespace that may be there with greater IDs."""
        return [each for each in self.possible if each.ns == place.ns and each > place]

    def may_end_a_turn(self, place: CheckpointKey) -> bool:
        """Tell whether a checkpoint is final, or may be paused."""
        return self.stored[place].is_final or any(slot.special == INTERRUPT for slot in self.tasks[place])

    def links(
        self, place: CheckpointKey, channels: Iterable[str] | None = None
    ) -> Iterator[tuple[CheckpointKey, CheckpointKey]]:
        """Yield each child and its parent, back to where every one of the channels has a value."""
        unseeded = self.stored[place].deltas if channels is None else frozenset(channels)
        while unseeded and (parent := self.stored[place].parent):
            yield place, parent
            place, unseeded = parent, unseeded.difference(self.stored[parent].values)

    def size(self, place: CheckpointKey, slot: Slot, before: float = NEVER) -> int:
        """Return the number of writes in the largest attempt that was acknowledged."""
        attempts = (each for each in self.tasks[place].get(slot, []) if not each.ruled_out)
        return max((len(each.writes) for each in attempts if each.acknowledged < before), default=0)

    def learn(self, history: list[Seen]) -> None:
        """Settle every doubt from a full read, made while nothing else was going on."""
        self.possible = {seen.place for seen in history}
        self.certain = dict.fromkeys(sorted(self.possible), 0)
        self.reached = dict(self.certain)
        for seen in history:
            for attempts in self.tasks[seen.place].values():
                for attempt in attempts:
                    attempt.ruled_out = True
            for slot, writes in seen.tasks.items():
                self.begin_write(seen.place, slot, writes, -1).acknowledged = 0
        self.torn -= self.possible
        self.may_lack_parts = False

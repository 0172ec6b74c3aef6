"""What one user's thread may hold, and what it must. Pure: it knows of no saver and no store.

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

Writes = tuple[tuple[str, Any], ...]  # channels and values


class Place(NamedTuple):
    id: str
    ns: str

    def __str__(self) -> str:
        return f"{self.ns[:5]}/{self.id}"


class Slot(NamedTuple):
    """A task's ordinary writes, or one of its special writes."""

    task_id: str
    special: str = ""


class Stored(NamedTuple):
    parent: Place | None
    values: Mapping[str, Any]
    deltas: frozenset[str] = frozenset()  # the channels that are rebuilt from its ancestors
    built_from: Mapping[str, int] = {}  # the tasks that its run had on the parent, and their sizes
    is_final: bool = False
    run_began_at: Place | None = None
    anew_from: Place | None = None  # the pin of a thread that was found to be gone


class Seen(NamedTuple):
    """A checkpoint as a read gave it."""

    place: Place
    owner: str
    values: Mapping[str, Any]
    tasks: Mapping[Slot, Writes]


class Rebuilt(NamedTuple):
    """A delta channel's history as a read gave it."""

    seed: Any
    steps: list[tuple[Place, Mapping[Slot, Writes]]]  # oldest first


@dataclass
class Read:
    """A question and its answer. "run" is a pinned run's read, and "write" a write that was refused."""

    kind: Literal["latest", "run", "history", "delta", "write"]
    began: float
    ns: str = ""
    place: Place | None = None
    seen: list[Seen] = field(default_factory=list)
    rebuilt: dict[str, Rebuilt] = field(default_factory=dict)
    damage: str = ""  # what a `DamagedThreadError` said


@dataclass
class Attempt:
    writes: Writes
    began: float
    acknowledged: float = NEVER
    ruled_out: bool = False  # by a read of the whole thread


@dataclass
class Round:
    """What has happened to a thread since everything was last at rest."""

    reads: list[Read] = field(default_factory=list)
    new: list[Place] = field(default_factory=list)
    written: set[Place] = field(default_factory=set)  # a checkpoint, or a task on it
    large: set[Place] = field(default_factory=set)  # those of them that were given parts
    pruned: bool = False
    deleted: bool = False
    lost: list[str] = field(default_factory=list)  # kinds of item that the saver adds for speed
    copied: "tuple[Model, float] | None" = None  # from where, and when the copy began
    finished: float = NEVER  # when the prune, delete or copy was acknowledged


@dataclass(eq=False)
class Model:
    user: str
    thread_id: str
    stored: dict[Place, Stored] = field(default_factory=dict)  # all that were ever begun
    tasks: defaultdict[Place, dict[Slot, list[Attempt]]] = field(default_factory=lambda: defaultdict(dict))
    possible: set[Place] = field(default_factory=set)
    certain: dict[Place, float] = field(default_factory=dict)
    reached: dict[Place, float] = field(default_factory=dict)  # pruned or not, latest is none below these
    whole: set[Place] = field(default_factory=set)  # whose delta channels can be rebuilt
    torn: set[Place] = field(default_factory=set)  # may be there without their tasks
    turn_ends: set[Place] = field(default_factory=set)  # where a host has been given a pin
    pin: Place | None = None
    unfinished: Literal["copy", "delete", None] = None
    marked: bool = False  # it is known that the unfinished operation has stored something
    may_lack_parts: bool = False
    was_pruned: bool = False  # by a call, and not only by `keep_last`
    lost_a_rollup: bool = False  # the ancestors behind it were not being renewed
    round: Round = field(default_factory=Round)

    def begin_put(self, place: Place, stored: Stored) -> None:
        self.stored[place] = stored
        self.possible.add(place)
        self.round.new.append(place)

    def acknowledge_put(self, place: Place, now: float) -> None:
        self.certain[place] = self.reached[place] = now

    def begin_write(self, place: Place, slot: Slot, writes: Writes, now: float) -> Attempt:
        self.tasks[place].setdefault(slot, []).append(attempt := Attempt(writes, now))
        return attempt

    def is_certain(self, place: Place | None, before: float = NEVER) -> bool:
        return place is not None and self.certain.get(place, NEVER) < before

    def head(self, ns: str, before: float = NEVER) -> Place | None:
        return max((each for each, at in self.reached.items() if each.ns == ns and at < before), default=None)

    def has_a_doubtful_head(self) -> bool:
        return any(not self.newer(place) for place in self.possible - self.certain.keys())

    def newer(self, place: Place) -> list[Place]:
        return [each for each in self.possible if each.ns == place.ns and each > place]

    def may_end_a_turn(self, place: Place) -> bool:
        return self.stored[place].is_final or any(slot.special == INTERRUPT for slot in self.tasks[place])

    def links(self, place: Place, channels: Iterable[str] | None = None) -> Iterator[tuple[Place, Place]]:
        """Each child and its parent, back to where every one of the channels has a value."""
        unseeded = self.stored[place].deltas if channels is None else frozenset(channels)
        while unseeded and (parent := self.stored[place].parent):
            yield place, parent
            place, unseeded = parent, unseeded.difference(self.stored[parent].values)

    def has_its_ancestors(self, place: Place) -> bool:
        """Whether it can be rebuilt from checkpoints and writes alone."""
        return all(
            parent in self.certain
            and all(self.size(parent, Slot(task)) >= n for task, n in self.stored[child].built_from.items())
            for child, parent in self.links(place)
        )

    def size(self, place: Place, slot: Slot, before: float = NEVER) -> int:
        """How many writes were acknowledged, in the largest attempt."""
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
        self.whole = {each for each in self.possible if each in self.whole or self.has_its_ancestors(each)}
        self.torn -= self.possible
        self.may_lack_parts = False

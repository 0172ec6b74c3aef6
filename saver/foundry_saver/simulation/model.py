"""What one user's thread may hold, and what it must. Pure: it knows of no saver and no store.

A change widens the model when it begins, and narrows it when it is acknowledged. So a read that
overlaps a change, or follows one that failed, may see either side of it.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Results = tuple[Any, ...]  # the values that one attempt of a task wrote


class Place(NamedTuple):
    id: str
    ns: str

    def __str__(self) -> str:
        return f"{self.ns[:5]}/{self.id}"


class Stored(NamedTuple):
    parent: Place | None
    payload: Any
    is_delta: bool  # whether its channel is rebuilt from its ancestors


class Seen(NamedTuple):
    """A checkpoint as a read gave it."""

    place: Place
    owner: str
    payload: Any
    tasks: dict[str, Results]


@dataclass
class Task:
    attempts: list[Results] = field(default_factory=list)  # one of these may show
    settled: bool = False  # and one must


@dataclass(eq=False)
class Model:
    user: str
    thread_id: str
    possible: dict[Place, Stored] = field(default_factory=dict)
    certain: set[Place] = field(default_factory=set)
    tasks: dict[Place, dict[str, Task]] = field(default_factory=dict)
    deleting: bool = False

    def task(self, place: Place, task_id: str) -> Task:
        return self.tasks.setdefault(place, {}).setdefault(task_id, Task())

    def head(self, ns: str) -> Place | None:
        return max((place for place in self.certain if place.ns == ns), default=None)

    def chain(self, place: Place) -> list[Place]:
        """The ancestors that a checkpoint is rebuilt from, nearest first. The last may be gone."""
        ancestors = []
        while (stored := self.possible.get(place)) and stored.is_delta and stored.parent:
            ancestors.append(place := stored.parent)
        return ancestors

    def live(self) -> set[Place]:
        """What must outlast a prune, and the passing of time."""
        heads = {head for place in self.certain if (head := self.head(place.ns))}
        return heads.union(*map(self.chain, heads))

    def keep_only(self, places: set[Place]) -> None:
        self.possible = {place: stored for place, stored in self.possible.items() if place in places}
        self.certain &= places

    def learn(self, history: list[Seen]) -> None:
        """Settle every doubt from a full read, made while nothing else was going on."""
        self.keep_only({seen.place for seen in history})
        self.certain = set(self.possible)
        self.tasks = {
            seen.place: {task_id: Task([results], settled=True) for task_id, results in seen.tasks.items()}
            for seen in history
        }

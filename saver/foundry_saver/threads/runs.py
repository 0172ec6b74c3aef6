"""What a run must know, held for as long as the run lasts.

LangGraph does not tell a saver when a run ends. But a run keeps the ID of the checkpoint that it began from,
and hands IDs back as it got them. So the IDs that the saver gives out carry what belongs to them, and
that is freed when LangGraph lets go of them. Nothing here refers to itself, so no collector is needed.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig

MAX_STARTS = 64
MAX_ROLLUPS = 16
NO_RUN = object()  # This stands for the run of a call that is made outside any, as by `update_state`.

Place = tuple[str, str]  # A place is a namespace, in full, and a checkpoint ID.


class Freshness:
    """How old a thread's needed items may be, by the store's clock. This decides when they are renewed."""

    def __init__(self) -> None:
        self.since: int | None = None  # Nothing that the thread needs was last written before this.
        self.starts: dict[Place, int] = {}  # Runs began at these since the last renewal.
        self.renewing = asyncio.Lock()

    def saw(self, since: int) -> None:
        """Note that something which the thread needs may be this old."""
        self.since = since if self.since is None else min(since, self.since)

    def began(self, place: Place, since: int) -> None:
        """Note that a run begins from a checkpoint, whose needs may be this old."""
        self.saw(since)
        _keep_newest(self.starts, place, since, MAX_STARTS)

    def renewed(self, starts: Collection[Place], now: int) -> None:
        """Note that all that these checkpoints need has been rewritten."""
        self.starts = {place: since for place, since in self.starts.items() if place not in starts}
        self.since = min([now, *self.starts.values()])


class Activity:
    """What one caller is doing on one thread. It lasts as long as one of its steps does."""

    def __init__(self) -> None:
        self.steps: WeakValueDictionary[Place, Step] = WeakValueDictionary()
        # The key is the `id` of a run.
        self.starts: WeakValueDictionary[tuple[str, int], Step] = WeakValueDictionary()
        self.freshness = Freshness()
        self.rollups: dict[Place, bool] = {}  # True means stored, and False only begun.
        self.found_no_checkpoint = False  # A run began on a thread that has a store, and nothing in it.
        self.refused_answer = False  # That run brought an answer, so none of it may be stored.

    def forget(self) -> None:
        """Forget a thread that is being deleted."""
        self.steps.clear()
        self.rollups.clear()

    def note_rollup(self, place: Place, *, is_stored: bool) -> None:
        """Note that a checkpoint has a rollup, or is about to get one."""
        _keep_newest(self.rollups, place, is_stored, MAX_ROLLUPS)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Step:
    """What one caller has seen of one checkpoint. The ID "" stands for a namespace's lack of any."""

    activity: Activity
    ns: str
    checkpoint_id: str

    # These are guesses, which only change what a read costs.
    number: int = 0
    ancestors: tuple[str, ...] = ()  # Its delta channels are likely to need these, nearest first.

    # A read sets these.
    found: bool | None = None
    latest_for: object = None  # This run asked for the latest checkpoint, and got this one.
    since: int | None = None  # This is its `Entry.fresh_since`, kept for an `update_state` that may follow.

    # A write sets these.
    stored_tasks: set[str] = field(default_factory=set)
    failed_run: object = None  # This run could not store the checkpoint, or a task on it.
    awaits_child: bool = False  # The caller stored it, and nothing after it.

    # These describe the run that it belongs to.
    began_at: str | None = None
    run: object = None  # This run began here.
    tip: "Step | None" = None  # This is that run's newest step, which is thereby kept alive.

    @property
    def place(self) -> Place:
        """Its namespace and ID."""
        return self.ns, self.checkpoint_id

    def begin(self, since: int) -> None:
        """Note that a run or an update begins here, from items that may be this old."""
        self.began_at, self.since = self.checkpoint_id, None
        self.activity.freshness.began(self.place, since)

    def begin_update(self, at: "Position") -> None:
        """Note that a caller who has read this checkpoint outside a run now writes from it."""
        if self.since is not None and not at.in_run:
            self.begin(self.since)

    def follow(self, parent: "Step", at: "Position") -> None:
        """Make this the newest step of its parent's run."""
        parent.begin_update(at)
        self.began_at = parent.began_at
        if not self.ns:
            self.activity.found_no_checkpoint = False
        if (start := self._start) and start is not self:
            start.tip = self

    def end_run(self) -> None:
        """Note that its run has ended here, so that nothing is kept or renewed on that run's behalf."""
        self.activity.freshness.starts.pop((self.ns, self.began_at or ""), None)
        if start := self._start:
            start.tip = None

    @property
    def _start(self) -> "Step | None":
        return self.activity.steps.get((self.ns, self.began_at)) if self.began_at else None

    def saw(self, time: int) -> None:
        """Note that the checkpoint needs an item that was last written at this time."""
        if self.since is not None:
            self.since = min(self.since, time)
        if self.began_at == self.checkpoint_id:
            self.activity.freshness.saw(time)


class Walk(NamedTuple):
    """How far a reader has come that follows parents to rebuild a checkpoint's delta channels."""

    target_id: str
    unseeded: frozenset[str]  # It has not met a value of these channels yet.
    handed: tuple[tuple[str, str], ...]  # It has these writes, as a task id and a channel, newest first.
    tasks_needed: int  # The next checkpoint must have the writes of so many tasks.


class CheckpointId(str):
    """A checkpoint's ID as the saver gives it out. A copy, or a pickle, is a plain string."""

    step: Step
    awaits_history = False  # Its delta channels are about to be read, and must not come back empty.
    ancestry: Any = None  # The `Ancestry` of the listing that showed it serves that read.
    walk: Walk | None = None

    @classmethod
    def of(cls, step: Step) -> "CheckpointId":
        """Make an ID that keeps this step alive."""
        made = cls(step.checkpoint_id)
        made.step = step
        return made

    def __eq__(self, other: object) -> bool:
        return str(self) == other  # A plain string lets another subclass decide, as a test's matcher must.

    def __ne__(self, other: object) -> bool:
        return str(self) != other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Position(NamedTuple):
    """Where a config points, and on whose behalf."""

    ns: str
    checkpoint_id: str = ""  # This is empty for the latest, and for the parent of a first checkpoint.
    given: CheckpointId | None = None  # This is the same ID, if the saver gave it to this caller.
    run: object = None  # LangGraph gives a run no id to rely on, but one metadata object throughout.
    in_run: bool = False
    checkpoint_map: Mapping[str, str] = {}  # A replay starts its subgraphs from these, by namespace.
    stores_on_exit: bool = False  # The run has `durability="exit"`.

    @property
    def reader(self) -> object:
        """The run, or else `NO_RUN`."""
        return self.run if self.in_run and self.run is not None else NO_RUN


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    """Return the config that names one checkpoint."""
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def _keep_newest(kept: dict[Place, Any], place: Place, value: object, limit: int) -> None:
    kept.pop(place, None)
    kept[place] = value
    if len(kept) > limit:
        del kept[next(iter(kept))]

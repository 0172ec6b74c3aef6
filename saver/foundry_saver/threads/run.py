"""All that a run knows.

Theory of operation
-------------------

1. A thread is a store. Its latest checkpoint has the greatest ID of a complete listing. There is no pointer.
2. A task's writes count all together or not at all (task_writes.py).
3. A run's first read leaves a `Run` in its config, and LangGraph hands that back with every later call, on
   whichever thread it makes them. So the run has one user, and a read outside it changes nothing for it.
   A subgraph's run has its own `Run`, and `update_state` is a run of one step.
4. LangGraph rebuilds a `DeltaChannel` from the writes on a checkpoint's ancestors, which expire and are
   pruned one by one. A run has seen those writes, so it gives each checkpoint its parent's history plus the
   writes on that parent (carrying.py). Such a checkpoint needs no ancestor. ancestors.py reads any other.
5. Pruning keeps, and renewal rewrites, what the latest checkpoint, the pins and their subgraphs need
   (needs.py). To LangGraph, absent means "never happened", so a run that lacks any of it is refused
   (start.py), unless the thread has expired, and then all of it is gone (expiry.py).
6. What a saver remembers between runs is a guess until the caller's own request confirms it (memory.py).
   Forgetting costs requests, and never an answer.

A `Run` is bound on its caller's thread. After that only the saver's own loop changes it.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from langchain_core.runnables import RunnableConfig

from ..client.caller import Caller
from ..errors import SaverError
from ..format.channels import Channels
from ..format.delta import DeltaHistory
from ..format.entries import Entry
from ..format.records import CheckpointRecord, WriteRecord


class Loaded(NamedTuple):
    """A stored checkpoint, with the writes that count."""

    entry: Entry
    record: CheckpointRecord
    writes: list[WriteRecord]


class Stored(NamedTuple):
    """What a run keeps of a checkpoint that it has read or stored."""

    key: str
    record: CheckpointRecord
    channels: Channels
    source: str | None
    since: int | None


class Calls:
    """Some requests that are under way."""

    def __init__(self) -> None:
        self._running: set[asyncio.Future[None]] = set()

    @contextmanager
    def counted(self) -> Iterator[None]:
        """Count the block as one of them."""
        ended: asyncio.Future[None] = asyncio.Future()
        self._running.add(ended)
        try:
            yield
        finally:
            self._running.discard(ended)
            ended.set_result(None)

    async def finished(self) -> None:
        """Wait until those that have begun have ended, well or not."""
        if self._running:
            await asyncio.wait(self._running)


@dataclass(eq=False)
class Step:
    """One checkpoint of a run, until it has a child. Writes on it may come before it does."""

    stored: Stored | None = None
    is_empty: bool = False  # It stands for the parent of the first checkpoint, in a run with no state.
    writes: dict[tuple[str, int], WriteRecord] = field(default_factory=dict)  # By task and index.
    storing: Calls = field(default_factory=Calls)
    has_stopped: bool = False  # A task has paused or failed, so no child is on its way.

    history: DeltaHistory | None = None  # Its own, once that has been read or built.
    inheritance: asyncio.Task[DeltaHistory] | None = None  # What a child starts from, once it is sealed.
    presence: asyncio.Task[None] | None = None  # The latest look at whether it is still stored.

    def add(self, writes: Iterable[WriteRecord]) -> None:
        """Note some writes. As in the store, the first at each index stays."""
        for write in writes:
            if write.index >= 0:
                self.writes.setdefault((write.task_id, write.index), write)

    def has_finished(self, task_id: str) -> bool:
        """Tell whether a task has stored results here."""
        return any(task == task_id for task, _ in self.writes)


@dataclass(eq=False)
class Upkeep:
    """What a run shares with the runs of its subgraphs, so that its thread can be kept whole."""

    # Nothing that the thread needs was last written before this, by the store's clock.
    since: int | None = None
    starts: dict[str, str] = field(default_factory=dict)  # The ID at which each lasting namespace began.
    subgraphs: set[str] = field(default_factory=set)  # These namespaces have state that outlasts a call.
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)
    storing: Calls = field(default_factory=Calls)
    refusal: SaverError | None = None  # Once this is set, nothing more is stored.
    deletions: int = 0  # So many deletions of the thread had begun in this process when the run did.

    def storing_more(self) -> AbstractContextManager[None]:
        """Count a block that stores something, or raise if the run has been refused."""
        if self.refusal:
            raise self.refusal
        return self.storing.counted()


@dataclass(eq=False)
class Run:
    """One graph's run in one namespace."""

    caller: Caller
    thread_id: str
    ns: str
    upkeep: Upkeep = field(default_factory=Upkeep)
    runtime: object = None  # LangGraph makes one for each run, and even a copy of its config has the same.

    # Set as it begins.
    has_breakpoints: bool = False  # It may stop at any checkpoint, with no write to say so.
    has_begun: bool = False
    start: Loaded | None = None  # It is None for a new thread, and is let go at the first checkpoint.
    start_id: str = ""
    is_pinned: bool = False  # Its config named the checkpoint to begin from.
    is_on_latest: bool = True  # Its newest checkpoint is the namespace's latest, as far as it can tell.
    refuses_answer: bool = False  # The thread has a store, and no checkpoint that could be waiting.
    follows_expiry: bool = False  # It begins from nothing but updates, in a thread that may have expired.

    steps: dict[str, Step] = field(default_factory=dict)
    lineage: list[str] = field(default_factory=list)  # The IDs of its start, and of all that it has stored.
    has_only_stub: bool = False  # LangGraph's empty anchor is stored, and the real checkpoint is to come.
    has_gap: bool = False  # A checkpoint or a task's results could not be stored.

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def step(self, checkpoint_id: str) -> Step:
        """Return what it knows of a checkpoint that has no child yet."""
        return self.steps.setdefault(checkpoint_id, Step())

    def is_past(self, checkpoint_id: str) -> bool:
        """Tell whether it has stored a child of this checkpoint."""
        return checkpoint_id not in self.steps and checkpoint_id in self.lineage

    @property
    def is_behind(self) -> bool:
        """Whether it has writes on a checkpoint that LangGraph has queued, and not yet given to the saver."""
        newest_id = self.lineage[-1] if self.lineage else ""
        return any(checkpoint_id > newest_id for checkpoint_id in self.steps)

    @property
    def may_have_child(self) -> bool:
        """Whether the tasks on its newest checkpoint may all be done, so that another is about to come."""
        newest = self.steps.get(self.lineage[-1]) if self.lineage else None
        return bool(newest and newest.writes and not newest.has_stopped)


class Position(NamedTuple):
    """Where a config points, and on whose behalf."""

    ns: str
    checkpoint_id: str = ""  # Empty for the latest, and for the parent of a first checkpoint.
    run: Run | None = None  # A call of a run lacks this only if a wrapper has dropped it.
    is_from_graph: bool = False  # A run or `update_state` is calling, and not a program that moves threads.
    in_run: bool = False
    in_host: bool = False  # A host is calling, so `checkpoint_id` is its pin and nobody's choice.
    checkpoint_map: Mapping[str, str] = {}  # A replay starts its subgraphs from these, by namespace.
    stores_on_exit: bool = False  # The run has `durability="exit"`.


def config_of(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    """Return the config that names one checkpoint."""
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}

"""One run plays every turn on empty storage, and recovers from its crash if it has one.

A run is written once for sync and async graphs. It yields each call that differs between the two, and
`drive` or `adrive` makes that call.
"""

from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.store.base import Item
from langgraph.types import Durability

from foundry_emulator import Clock, Emulator

from ..client.redirection import Redirection
from ..errors import ConfigurationError, CrashRunError
from .process import ObservedWrite, Process
from .recovery import input_to_go_on
from .storage import MortalSaver, StoreTransport
from .tasks import Died, SortKey

T = TypeVar("T")

UNDISTURBED = "no crash"
MAX_CONCURRENCY = 1000  # A write that waits for another holds one of LangGraph's few default threads.
MAX_MEMORIES = 100_000


class MethodCall(NamedTuple):
    """This names a method, whose async twin has the same name after an "a"."""

    owner: object
    method: str
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = {}


Steps = Generator[MethodCall, Any, T]


@dataclass(frozen=True)
class Script:
    """This is what every run of one `crash_runs` plays."""

    make_graph: Callable[[Any], Any]
    inputs: Sequence[Any]
    durability: Durability
    config: RunnableConfig
    context: Any
    settings: Mapping[str, Any]


@dataclass
class Play:
    """This is one run. Its fields hold what it has found, once `steps` has ended."""

    script: Script
    point: str
    state: Any = None
    memories: list[Item] = field(default_factory=list)
    writes: list[ObservedWrite] = field(default_factory=list)
    # This counts how often each task ran to its end, by its node, its turn and its position.
    finished: Counter[tuple[str, int, SortKey]] = field(default_factory=Counter)

    def steps(self) -> Steps[None]:
        """Play the first process, then one that recovers from its crash, and then read the result."""
        self._turn = 1
        self._given: Any = None  # This is the input of the current turn.
        self._before: Any = None  # This was the latest checkpoint as the turn began.
        with Emulator(clock=Clock.manual()) as self._emulator:
            crash = None if self.point == UNDISTURBED else self.point
            first = yield from self._live(crash, self._play)
            self.writes = first.stored
            if crash and not first.is_dead:
                raise CrashRunError(
                    f"The point {crash!r} was never reached. Either it is misspelt, or the graph does not "
                    "make the same writes in every run: make_graph must give one that does, and a scripted "
                    "model must choose its reply by the messages that it is given.",
                    crash,
                )
            if crash:
                yield from self._live(None, self._recover if first.lost_work else self._play)
            yield from self._live(None, self._read)

    def _live(self, crash: str | None, life: Callable[[Process, Any], Steps[None]]) -> Steps[Process]:
        """Run `life` in a new process until it ends or dies, and release what the process opened."""
        process, emulator = Process(crash, self.script.durability), self._emulator
        saver = MortalSaver(process, emulator.endpoint, emulator.transport(), **self.script.settings)
        with (
            Redirection(StoreTransport(process, emulator.transport())) as redirection,
            process.silent_when_dead(),
        ):
            try:
                yield from life(process, saver)
            except (Exception, Died) as error:
                if not process.is_dead:
                    raise self._failure(process, error) from error
                process.lost_work = True
            finally:
                yield MethodCall(saver, "close")
                yield MethodCall(redirection, "close")
        return process

    def _play(self, process: Process, saver: Any, *, recovering: bool = False) -> Steps[None]:
        self._graph = self._build(saver)
        while self._turn <= len(self.script.inputs) and not process.is_dead:
            latest = yield MethodCall(saver, "get_tuple", (self.script.config,))
            if recovering:
                given, recovering = input_to_go_on(self._given, self._before, latest, self._answered()), False
            else:
                given = self.script.inputs[self._turn - 1]
                if callable(given):
                    given = given((yield MethodCall(self._graph, "get_state", (self.script.config,))))
                self._given, self._before = given, latest
            yield from self._invoke(process, given)
            if not process.lost_work:
                self._turn += 1

    def _recover(self, process: Process, saver: Any) -> Steps[None]:
        return self._play(process, saver, recovering=True)

    def _answered(self) -> set[str]:
        """Return the ids of the earlier interrupts of each task that has paused again in this turn."""
        pauses = [write for write in self.writes if write.interrupt_ids]
        again = {write.position for write in pauses if write.turn == self._turn}
        earlier = [write for write in pauses if write.turn < self._turn and write.position in again]
        return {each for write in earlier for each in write.interrupt_ids}

    def _invoke(self, process: Process, given: Any) -> Steps[None]:
        process.begin(self._turn, given)
        config = merge_configs(self.script.config, {"callbacks": [process.tasks]})
        if not (self._graph.config or {}).get("max_concurrency"):
            config.setdefault("max_concurrency", MAX_CONCURRENCY)
        options = {"durability": self.script.durability, "context": self.script.context}
        try:
            yield MethodCall(self._graph, "invoke", (deepcopy(given), config), options)
        finally:
            self.finished.update((task.node, self._turn, task.position) for task in process.tasks.finished)

    def _read(self, process: Process, saver: Any) -> Steps[None]:
        graph = self._graph.copy({"checkpointer": saver})
        self.state = (yield MethodCall(graph, "get_state", (self.script.config,))).values
        if graph.store is not None:
            self.memories = yield MethodCall(graph.store, "search", ((),), {"limit": MAX_MEMORIES})

    def _build(self, saver: MortalSaver) -> Any:
        graph = self.script.make_graph(saver)
        if getattr(getattr(graph, "checkpointer", None), "_process", None) is not saver._process:
            raise ConfigurationError(
                "make_graph must return a graph that is compiled with the saver that it is given, "
                "as in `lambda saver: builder.compile(saver)`."
            )
        return graph

    def _failure(self, process: Process, error: BaseException) -> CrashRunError:
        place = f"the graph, in turn {process.turn}," if process.turn else "making or reading the graph"
        return CrashRunError(f"{self.point}: {place} raised {type(error).__name__}: {error}", self.point)


def drive(steps: Steps[None]) -> None:
    """Make each call that the steps yield, and hand back its result or its error."""
    with suppress(StopIteration):
        call = next(steps)
        while True:
            try:
                result = getattr(call.owner, call.method)(*call.args, **call.options)
            except BaseException as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)


async def adrive(steps: Steps[None]) -> None:
    """Do as `drive` does, with the async twin of each method."""
    with suppress(StopIteration):
        call = next(steps)
        while True:
            try:
                result = await getattr(call.owner, f"a{call.method}")(*call.args, **call.options)
            except BaseException as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)

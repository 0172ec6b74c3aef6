"""One run plays every turn on empty storage, and recovers from its crash if it has one.

A run is written once, as a coroutine. For a sync graph it calls only sync methods, so it never suspends, and
needs no event loop.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.store.base import Item
from langgraph.types import Command, Durability

from foundry_emulator import Clock, Emulator

from ...client.concurrency import call_twin
from ...client.redirection import Redirection
from ...client.session import Session
from ...errors import ConfigurationError, CrashRunError
from ...store.store import FoundryStore
from .crash import Crash
from .memories import MAX_MEMORIES, memories_of
from .points import NO_CRASH, Point
from .recovery import answered_in, input_to_go_on, repeated_in
from .storage import MortalSaver, MortalTransport, Process
from .turn import Died, WatchedTurn


@dataclass(frozen=True)
class Script:
    """What every run of one `crash_runs` plays."""

    make_graph: Callable[[Any], Any]
    inputs: Sequence[Any]
    durability: Durability
    config: RunnableConfig
    context: Any
    settings: Mapping[str, Any]
    is_async: bool


class Play:
    """One run. Once `run` has ended, its attributes hold what it found."""

    def __init__(self, script: Script, point: Point | None) -> None:
        self.point = point
        self.name = str(point or NO_CRASH)
        self.turns: list[WatchedTurn] = []  # The first attempt at each.
        self.repeated: set[str] = set()
        self.state: Any = None
        self.memories: list[Item] = []
        self._script = script
        self._config = script.config
        self._sessions: list[Session[Any]] = []  # Of every saver and store that was redirected.

    async def run(self) -> None:
        """Play in one process up to the crash, and the rest in another. A third reads the result."""
        with Emulator(clock=Clock.manual()) as self._emulator:
            async with self._new_process():
                await self._build()
                await self._play_until(self.point.turn if self.point else len(self._script.inputs))
            if self.point:
                self._require_the_crash(self.point)
                async with self._new_process():
                    await self._build_again()
                    await self._recover(self.point)
                    await self._play_until(len(self._script.inputs))
            async with self._new_process():
                await self._read()

    @asynccontextmanager
    async def _new_process(self) -> AsyncIterator[None]:
        self._process = Process(WatchedTurn(Crash(None, self._script.durability)))
        self._saver = MortalSaver(self._process, self._emulator, **self._script.settings)
        self._transport = MortalTransport(self._process, self._emulator)
        with Redirection(self._transport) as redirection:
            try:
                yield
            except (ConfigurationError, CrashRunError):
                raise
            except Exception as error:
                raise self._failure("making or reading the graph", error) from error
            finally:
                self._sessions += redirection.sessions
                await self._call(self._saver, "close")
                await self._call(redirection, "close")

    async def _build(self) -> None:
        self._graph = self._script.make_graph(self._saver)
        checkpointer = getattr(self._graph, "checkpointer", None)
        if getattr(checkpointer, "process", None) is not self._process:
            raise ConfigurationError(
                "make_graph must return a graph that is compiled with the saver that it is given, "
                "as in `lambda saver: builder.compile(saver)`."
            )
        if isinstance(self._graph.store, FoundryStore) and not self.turns:
            await self._call(self._graph.store, "search", (), limit=1)
            if not self._transport.was_used:
                raise ConfigurationError(
                    "The graph's FoundryStore has an endpoint or a transport of its own. No crash would "
                    "reach it, and its memories would pile up from run to run. Use `FoundryStore()`."
                )

    async def _build_again(self) -> None:
        """The memories that `make_graph` puts are to start with, and must not hide what the crash left."""
        after_crash = self._emulator.snapshot()
        await self._build()
        if self._transport.was_used:
            self._emulator.restore(after_crash)

    async def _play_until(self, last_turn: int) -> None:
        for given in self._script.inputs[len(self.turns) : last_turn]:
            number = len(self.turns) + 1
            if callable(given):
                given = given(await self._call(self._graph, "get_state", self._config))
            point = self.point if self.point and self.point.turn == number else None
            latest = await self._latest()
            if point:
                self._given, self._pin = given, latest
            config = self._config
            if latest and self._runs_from_its_pin(given):
                config = merge_configs(config, latest.config)
            self.turns.append(await self._invoke(number, given, config, point))

    def _runs_from_its_pin(self, given: Any) -> bool:
        """Tell whether to name the turn's checkpoint as the host does, so that `keep_last` spares it."""
        if self.point is None or self.point.recovery != "restart":
            return False
        # The host sends only messages and answers. With any other input, LangGraph would fork the thread.
        return given.resume is not None if isinstance(given, Command) else given is not None

    def _require_the_crash(self, point: Point) -> None:
        # From a pin, LangGraph puts a `DeltaChannel`'s input into the checkpoint, and not into a write.
        may_be_absent = point.recovery == "restart" and point.what.startswith("the update")
        if not (self.turns[-1].crash.was_reached or may_be_absent):
            raise CrashRunError(
                f"The point {str(point)!r} was never reached. Either it is misspelt, or the graph does not "
                "make the same writes in every run: make_graph must give one that does, and a scripted "
                "model must choose its reply by the messages that it is given.",
                str(point),
            )

    async def _recover(self, point: Point) -> None:
        crashed = self.turns[-1]
        given, config = self._given, self._config
        if point.recovery == "resume":
            if not crashed.crash.lost_work:
                return  # Going on would step over a breakpoint.
            given = input_to_go_on(given, self._pin, await self._latest(), answered_in(self.turns))
        elif self._pin:
            config = merge_configs(config, self._pin.config)
        else:  # A first turn has no pin, so it starts again on an empty thread.
            await self._call(self._saver, "delete_thread", config["configurable"]["thread_id"])
        again = await self._invoke(point.turn, given, config, None)
        self.repeated = repeated_in(again, crashed, point.recovery)

    async def _invoke(
        self, number: int, given: Any, config: RunnableConfig, point: Point | None
    ) -> WatchedTurn:
        script = self._script
        turn = self._process.turn = WatchedTurn(Crash(point, script.durability))
        config = merge_configs(config, {"callbacks": [turn]})
        try:
            await self._call(
                self._graph,
                "invoke",
                deepcopy(given),
                config,
                durability=script.durability,
                context=script.context,
            )
        except (Exception, Died) as error:
            if not turn.crash.was_reached:  # Nobody sees the error of a process that is dead.
                raise self._failure(f"the graph, in turn {number},", error) from error
        return turn

    async def _read(self) -> None:
        graph = self._graph.copy({"checkpointer": self._saver})
        snapshot = await self._call(graph, "get_state", self._config)
        self.state = snapshot.values
        if graph.store is None or isinstance(graph.store, FoundryStore):
            self.memories = await memories_of(self._sessions, self._emulator, is_async=self._script.is_async)
        else:
            self.memories = await self._call(graph.store, "search", (), limit=MAX_MEMORIES)

    async def _latest(self) -> CheckpointTuple | None:
        latest: CheckpointTuple | None = await self._call(self._saver, "get_tuple", self._config)
        return latest

    async def _call(self, owner: object, method: str, *args: Any, **options: Any) -> Any:
        return await call_twin(owner, method, self._script.is_async, *args, **options)

    def _failure(self, place: str, error: BaseException) -> CrashRunError:
        return CrashRunError(f"{self.name}: {place} raised {type(error).__name__}: {error}", self.name)

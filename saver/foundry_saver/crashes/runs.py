"""`crash_runs` and `acrash_runs` choose the points, and say what each run found."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import Item
from langgraph.types import Command, Durability

from foundry_emulator import Emulator

from ..errors import ConfigurationError
from ..saver import FoundryCheckpointSaver
from .playing import UNDISTURBED, Play, Script, adrive, drive
from .process import Side

MakeGraph = Callable[[FoundryCheckpointSaver], Any]


@dataclass(frozen=True)
class CrashRun:
    """This is the outcome of one run of `crash_runs`.

    Attributes:
        point: Where the process died, as in "turn 2, before storing the result of `charge`", or "no crash".
        state: The thread's final values, as a new saver reads them.
        repeated: The nodes that ran to their end more often than they do with no crash.
        memories: What the graph's store holds in the end, if it has one.
    """

    point: str
    state: Any
    repeated: set[str]
    memories: list[Item]


def crash_runs(
    make_graph: MakeGraph,
    inputs: Iterable[Any],
    *,
    durability: Durability = "sync",
    config: RunnableConfig | None = None,
    context: Any = None,
    only: str | None = None,
    limit: int | None = None,
    **settings: Any,
) -> Iterator[CrashRun]:
    """Run a thread undisturbed, and then with a crash just before and just after each of its writes.

    Every run has empty storage in memory, which any `FoundryStore()` uses too. After the crash, a new process
    goes on with the turn if its input was stored, and sends the input again if not. It then plays the
    remaining turns. A run takes place when the loop asks for it, so its side effects can be checked there.

    Args:
        make_graph: Given a saver, it returns a graph compiled with it. It is called once for each process.
        inputs: The turns of the thread. A function among them is given the thread's `StateSnapshot`, and
            returns the input, as it must to answer an interrupt by its id.
        durability: Passed to every `invoke`, as are `config` and `context`. A `thread_id` is supplied.
        only: A `point` from an earlier run. That run alone is played.
        limit: The most crashes to try. They are spread evenly over all the points.
        **settings: Arguments of `FoundryCheckpointSaver`, such as `keep_last` or `serde`.

    Raises:
        CrashRunError: The graph raised an error, or a point was never reached. It names the point.
        ConfigurationError: An argument cannot be used.
    """
    sweep = _Sweep(_script(make_graph, inputs, durability, config, context, settings), only, limit)

    def runs() -> Iterator[CrashRun]:
        for play in sweep.plays():
            drive(play.steps())
            yield sweep.outcome(play)

    return runs()


def acrash_runs(
    make_graph: MakeGraph,
    inputs: Iterable[Any],
    *,
    durability: Durability = "sync",
    config: RunnableConfig | None = None,
    context: Any = None,
    only: str | None = None,
    limit: int | None = None,
    **settings: Any,
) -> AsyncIterator[CrashRun]:
    """Do as `crash_runs` does, through `ainvoke`. Use it in an `async for` loop."""
    sweep = _Sweep(_script(make_graph, inputs, durability, config, context, settings), only, limit)

    async def runs() -> AsyncIterator[CrashRun]:
        for play in sweep.plays():
            await adrive(play.steps())
            yield sweep.outcome(play)

    return runs()


class _Sweep:
    def __init__(self, script: Script, only: str | None, limit: int | None) -> None:
        if limit is not None and (type(limit) is not int or limit < 1):
            raise ConfigurationError(f"limit must be a whole number from 1 up, or None, and not {limit!r}.")
        if only is not None and not (isinstance(only, str) and only.strip()):
            raise ConfigurationError("only must be the point of an earlier run, which is a string.")
        self._script, self._only, self._limit = script, only and only.strip(), limit
        self._undisturbed = Play(script, UNDISTURBED)

    def plays(self) -> Iterator[Play]:
        """Yield the runs to play. Each must have been played before the next is asked for."""
        if self._only:
            yield Play(self._script, self._only)
            return
        yield self._undisturbed
        writes = sorted(self._undisturbed.writes, key=lambda write: (write.turn, write.position, write.what))
        points = [write.point(side) for write in writes for side in get_args(Side)]
        for point in _spread(points, self._limit or len(points)):
            yield Play(self._script, point)

    def outcome(self, play: Play) -> CrashRun:
        # An undisturbed run beside `only` would add its side effects. In one, each task finishes once.
        usual = play.finished.keys() if self._only else self._undisturbed.finished.elements()
        extra = Counter(node for node, *_ in play.finished.elements()) - Counter(node for node, *_ in usual)
        return CrashRun(play.point, play.state, set(extra), play.memories)


def _script(
    make_graph: MakeGraph,
    inputs: Iterable[Any],
    durability: Durability,
    config: RunnableConfig | None,
    context: Any,
    settings: Mapping[str, Any],
) -> Script:
    if not callable(make_graph):
        raise ConfigurationError(
            "make_graph must be a function from a saver to a compiled graph. For a graph that is already "
            'compiled, give `lambda saver: graph.copy({"checkpointer": saver})`.'
        )
    if isinstance(inputs, str | bytes | Mapping | Command) or not (turns := list(inputs)):
        raise ConfigurationError("inputs must be a list with the input of each turn, even if there is one.")
    if durability not in get_args(Durability):
        raise ConfigurationError(f"durability must be one of {get_args(Durability)}, and not {durability!r}.")
    if taken := sorted(settings.keys() & {"credential", "endpoint", "transport"}):
        raise ConfigurationError(f"Every run has storage of its own, so {taken[0]} cannot be given.")
    FoundryCheckpointSaver(endpoint=Emulator.endpoint, **settings)  # This raises if a setting is wrong.
    return Script(make_graph, turns, durability, _with_thread(config or {}), context, settings)


def _with_thread(config: RunnableConfig) -> RunnableConfig:
    """Put a thread id where a saver looks for it. `invoke` also takes one at the top of a config."""
    rest: Any = dict(config)
    configurable = {"thread_id": rest.pop("thread_id", "crash-runs"), **rest.pop("configurable", {})}
    return cast(RunnableConfig, {**rest, "configurable": configurable})


def _spread(points: list[str], limit: int) -> list[str]:
    """Pick points at even distances. They alternate between before and after, so that no stride skips one."""
    if limit >= len(points):
        return points
    writes = len(points) // 2
    if limit > writes:
        return [points[index * len(points) // limit] for index in range(limit)]
    return [points[2 * ((2 * index + 1) * writes // (2 * limit)) + index % 2] for index in range(limit)]

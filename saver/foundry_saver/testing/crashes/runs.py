"""`crash_runs` and `acrash_runs` choose the points, and say what each run found."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import Item
from langgraph.types import Command, Durability

from foundry_emulator import Emulator

from ...client.concurrency import finish
from ...errors import ConfigurationError
from ...saver import FoundryCheckpointSaver
from .playing import Play, Script
from .points import Point, Recovery, Side, parse_point

MakeGraph = Callable[[FoundryCheckpointSaver], Any]


@dataclass(frozen=True)
class CrashRun:
    """The outcome of one run of `crash_runs`.

    Attributes:
        point: Where the process died, as in "turn 2, before storing the result of `charge`", or "no crash".
            After a restart it ends with ", then restarting the turn".
        state: The thread's final values, as a new saver reads them.
        repeated: The nodes that ran to their end before the crash, and again after it.
        memories: What every `FoundryStore()` holds in the end, for all users. If the graph has another kind
            of store, what that holds.
        recovery: How the next process went on: "resume", "restart", or None if there was no crash.
    """

    point: str
    state: Any
    repeated: set[str]
    memories: list[Item]
    recovery: Recovery | None = None


def crash_runs(
    make_graph: MakeGraph,
    inputs: Iterable[Any],
    *,
    durability: Durability = "sync",
    config: RunnableConfig | None = None,
    context: Any = None,
    recovery: Recovery | None = None,
    only: str | None = None,
    limit: int | None = None,
    **settings: Any,
) -> Iterator[CrashRun]:
    """Run a thread undisturbed, and then with a crash just before and just after each of its writes.

    Each crash is played twice. In one run a new process *resumes* the turn from the latest checkpoint. In the
    other it *restarts* the turn from the checkpoint at which that began, as Foundry's Responses host does
    when a caller tries again. It then plays the remaining turns.

    Every run has empty storage in memory, which any `FoundryStore()` uses too. A run takes place when the
    loop asks for it, so its side effects can be checked there.

    Args:
        make_graph: Given a saver, it returns a graph compiled with it. It is called once for each process.
        inputs: The turns of the thread. A function among them is given the thread's `StateSnapshot`, and
            returns the input, as it must to answer an interrupt by its id.
        durability: Passed to every `invoke`, as are `config` and `context`. A `thread_id` is supplied.
        recovery: "resume" or "restart", to recover in that way alone.
        only: A `point` from an earlier run. That run alone is played.
        limit: The most crashes to try. They are spread evenly over all the writes.
        **settings: Arguments of `FoundryCheckpointSaver`, such as `keep_last` or `serde`.

    Raises:
        CrashRunError: The graph raised an error, or a point was never reached. It names the point.
        ConfigurationError: An argument cannot be used.
    """
    script = _script(make_graph, inputs, durability, config, context, settings, is_async=False)
    plays = _plays(script, recovery, only, limit)

    def runs() -> Iterator[CrashRun]:
        for play in plays:
            finish(play.run())
            yield _outcome(play)

    return runs()


def acrash_runs(
    make_graph: MakeGraph,
    inputs: Iterable[Any],
    *,
    durability: Durability = "sync",
    config: RunnableConfig | None = None,
    context: Any = None,
    recovery: Recovery | None = None,
    only: str | None = None,
    limit: int | None = None,
    **settings: Any,
) -> AsyncIterator[CrashRun]:
    """Do as `crash_runs` does, through `ainvoke`. Use it in an `async for` loop."""
    script = _script(make_graph, inputs, durability, config, context, settings, is_async=True)
    plays = _plays(script, recovery, only, limit)

    async def runs() -> AsyncIterator[CrashRun]:
        for play in plays:
            await play.run()
            yield _outcome(play)

    return runs()


def _plays(script: Script, recovery: Recovery | None, only: str | None, limit: int | None) -> Iterable[Play]:
    """Check the arguments at once, and return the runs. Each must be played before the next is asked for."""
    if recovery not in (None, *get_args(Recovery)):
        raise ConfigurationError(f'recovery must be "resume", "restart" or None, and not {recovery!r}.')
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ConfigurationError(f"limit must be a whole number from 1 up, or None, and not {limit!r}.")
    if only is not None:
        return [Play(script, parse_point(str(only).strip()))]
    return _sweep(script, [recovery] if recovery else get_args(Recovery), limit)


def _sweep(script: Script, recoveries: Iterable[Recovery], limit: int | None) -> Iterator[Play]:
    undisturbed = Play(script, None)
    yield undisturbed
    crashes = []
    for number, turn in enumerate(undisturbed.turns, 1):
        for write in sorted(turn.writes.values(), key=lambda write: (write.position, write.what)):
            crashes += [(number, side, write.what) for side in get_args(Side)]
    for index in _spread(len(crashes), limit or len(crashes)):
        for recovery in recoveries:
            yield Play(script, Point(*crashes[index], recovery))


def _spread(crashes: int, limit: int) -> Iterable[int]:
    """Pick indexes at even distances. They alternate between before and after, so no stride skips a side."""
    writes = crashes // 2
    if limit >= crashes:
        return range(crashes)
    if limit > writes:
        return [number * crashes // limit for number in range(limit)]
    middles = [(2 * number + 1) * writes // (2 * limit) for number in range(limit)]
    return [2 * write + number % 2 for number, write in enumerate(middles)]


def _outcome(play: Play) -> CrashRun:
    recovery = play.point.recovery if play.point else None
    return CrashRun(play.name, play.state, play.repeated, play.memories, recovery)


def _script(
    make_graph: MakeGraph,
    inputs: Iterable[Any],
    durability: Durability,
    config: RunnableConfig | None,
    context: Any,
    settings: Mapping[str, Any],
    *,
    is_async: bool,
) -> Script:
    if not callable(make_graph):
        raise ConfigurationError(
            "make_graph must be a function from a saver to a compiled graph. For a graph that is already "
            'compiled, give `lambda saver: graph.copy({"checkpointer": saver})`.'
        )
    is_one_input = isinstance(inputs, str | bytes | Mapping | Command)
    turns = [] if is_one_input else list(inputs)
    if not turns:
        raise ConfigurationError("inputs must be a list with the input of each turn, even if there is one.")
    if durability not in get_args(Durability):
        raise ConfigurationError(f"durability must be one of {get_args(Durability)}, and not {durability!r}.")
    for name in ("credential", "endpoint", "transport"):
        if name in settings:
            raise ConfigurationError(f"Every run has storage of its own, so {name} cannot be given.")
    FoundryCheckpointSaver(endpoint=Emulator.endpoint, **settings)  # This raises if a setting is wrong.
    return Script(make_graph, turns, durability, _with_thread(config or {}), context, settings, is_async)


def _with_thread(config: RunnableConfig) -> RunnableConfig:
    """Put a thread id where a saver looks for it. `invoke` also takes one at the top of a config."""
    rest: Any = dict(config)
    configurable = {"thread_id": rest.pop("thread_id", "crash-runs"), **rest.pop("configurable", {})}
    return cast(RunnableConfig, {**rest, "configurable": configurable})

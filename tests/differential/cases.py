"""Draws a case from a seed. It prints as the Python that builds it, and each default is the simplest."""

import dataclasses
import itertools
import random
from dataclasses import dataclass
from typing import dataclass_transform

TTL_DAYS = 30
STREAM_MODES = ("values", "updates", "messages", "messages", "custom", "checkpoints", "tasks", "debug")


@dataclass_transform(frozen_default=True)
class Value:
    """A frozen dataclass that leaves its defaults out when it is printed."""

    def __init_subclass__(cls):
        dataclass(cls, frozen=True, repr=False)

    def __repr__(self):
        own = [(each.name, getattr(self, each.name), each.default) for each in dataclasses.fields(self)]
        given = [f"{name}={value!r}" for name, value, default in own if value != default]
        return f"{type(self).__name__}({', '.join(given)})"


class Node(Value):
    name: str
    questions: int = 0  # how often it calls `interrupt`, in a turn that asks
    laps: int = 1  # how often it runs in a row, if it is alone in its step
    sends: int = 0  # how many copies of it `Send` starts
    calls: "Graph | None" = None
    pooled: bool = False  # whether it calls that on a pool of its own, where no context variable is set


class Step(Value):
    nodes: tuple[Node, ...]  # which run in parallel
    joined: bool = False  # whether the next step waits for them with `add_edge([a, b], c)`


class Graph(Value):
    steps: tuple[Step, ...]
    # Each is the snapshot frequency of a DeltaChannel, or 0 for an ordinary reducer.
    log: int = 0
    notes: int = 0
    in_place: bool = False  # whether its reducers extend the list that they are given
    lasting: bool = False  # for a subgraph: `checkpointer=True`


class Settings(Value):
    keep_last: int | None = None
    durability: str = "sync"
    profile: str = "hosted"
    page_size: int = 100
    wrapped: str = ""  # one of `savers.WRAPPERS`
    compress: bool = False
    low_thresholds: bool = False
    is_async: bool = False
    stream_mode: str = ""  # By default a run is an `invoke`.
    users: str = ""  # Two users are named by "user_id", or by a new "call_id" for each action.
    latency_ms: int = 0  # the most that a request takes, in real time
    faults: bool = False  # whether some requests fail in ways that a retry hides


class Action(Value):
    on_copy: bool = False  # a case has two threads, the original and its copy
    by_other: bool = False  # and, if it names users, two users who each have both


class Run(Action):
    # `back` counts from the latest checkpoint, and wraps around. None passes no checkpoint_id.
    back: int | None = None
    fail: int | None = None  # which node raises, counted among those that may
    hurried: bool = False  # the next action begins before the saver's background work has ended


class Turn(Run):
    """Invoke the graph with new input."""

    ask: bool = False


class Resume(Run):
    """Answer a pause. Here `back` counts only checkpoints that have paused."""

    update: bool = False
    only_first: bool = False


class Replay(Run):
    """Invoke the graph with no input."""


class Update(Run):
    """Call `update_state`."""

    as_node: int = 0


class Overlap(Action):
    """Begin a turn, and let another turn run from start to end while one of its nodes waits."""

    node: int = 0
    elsewhere: bool = False  # the second turn runs on another saver
    prune: bool = False  # and is followed by a prune
    turns: int = 1


class Haste(Action):
    """Make two runs on one saver, the second before the first can be seen in the store."""

    # "leave" breaks out of a stream at its question and answers it. "lag" hides the first turn from listings.
    how: str = "lag"


class DeleteDuring(Action):
    """Delete the thread while one of a turn's nodes waits."""

    node: int = 0


class History(Action):
    """Read every checkpoint with the saver that is in use."""


class Restart(Action):
    """Go on with a new saver."""


class Prune(Action):
    pass


class Renew(Action):
    pass


class Delete(Action):
    pass


class Copy(Action):
    """Copy this thread to the other."""


class Transfer(Action):
    """Transfer this thread to a new `InMemorySaver`, and read it there."""


class Wait(Action):
    days: float = 1


class Case(Value):
    graph: Graph
    actions: tuple[Action, ...]
    settings: Settings = Settings()


def draw(seed):
    """Return the case for a seed."""
    rng = random.Random(seed)
    settings = Settings(
        keep_last=rng.choice([None, None, None, 1, 2, 3, 5, 10]),
        durability=rng.choice(["sync", "async", "exit"]),
        profile=rng.choice(["hosted", "hosted", "sdk-files", "insertion", "hostile"]),
        page_size=rng.choice([100, 100, 100, 100, 10, 4]),
        wrapped=rng.choice(["", "", "", "", "", "walks", "strings", "copies"]),
        compress=rng.random() < 0.15,
        low_thresholds=rng.random() < 0.6,
        is_async=rng.random() < 0.3,
        stream_mode=rng.choice(STREAM_MODES) if rng.random() < 0.5 else "",
        users=rng.choice(["", "user_id", "call_id"]),
        latency_ms=rng.choice([0, 0, 0, 2]),
        faults=rng.random() < 0.2,
    )
    names = (f"n{number:02}" for number in itertools.count())
    graph = _graph(rng, names, depth=0, may_last=True)
    return Case(graph, _actions(rng, graph, settings), settings)


def nodes_of(graph):
    """Yield the nodes of a graph and of its subgraphs."""
    for step in graph.steps:
        for node in step.nodes:
            yield node
            if node.calls:
                yield from nodes_of(node.calls)


def graphs_of(graph):
    """Return a graph and its subgraphs."""
    return [graph, *(node.calls for node in nodes_of(graph) if node.calls)]


def _graph(rng, names, depth, may_last):
    def node(alone):
        name = next(names)
        sends = 2 if rng.random() < 0.1 else 0
        calls = None
        if depth < 2 and rng.random() < (0.35, 0.2)[depth]:
            # LangGraph does not support parallel calls of a lasting subgraph, which share a namespace.
            calls = _graph(rng, names, depth + 1, may_last and not sends)
        laps = rng.choice([2, 3, 11]) if alone and not sends and rng.random() < 0.12 else 1
        pooled = bool(calls) and rng.random() < 0.3
        return Node(
            name, rng.choice([0, 0, 0, 1, 1, 2]), min(laps, 2) if calls else laps, sends, calls, pooled
        )

    def step():
        if rng.random() < (0.1 if depth else 0.3):
            return Step((node(False), node(False)), rng.random() < 0.5)
        return Step((node(True),))

    return Graph(
        tuple(step() for _ in range(rng.choice([1, 1, 1, 2] if depth else [1, 1, 2, 2, 3]))),
        log=rng.choice([0, 0, 3, 1000, 1000]),
        notes=rng.choice([0, 2, 1000]),
        in_place=rng.random() < 0.25,
        lasting=depth > 0 and may_last and rng.random() < 0.5,
    )


def _actions(rng, graph, settings):
    """Each case favours a few kinds of action, so that those meet each other often."""
    has_questions = any(node.questions for node in nodes_of(graph))
    weights = {Turn: 4, Resume: 2 * has_questions, Replay: 1.5}
    for kind, weight in {
        Update: 1,
        Overlap: 1,
        Haste: 1,
        DeleteDuring: 0.3,
        History: 0.5,
        Restart: 1,
        Prune: 1.5,
        Copy: 2,
        Transfer: 1,
    }.items():
        weights[kind] = weight * (rng.random() < 0.4)
    if rng.random() < 0.4:
        weights |= {Wait: 4, Renew: 0.7}
    weights[Delete] = 0.1

    def back(chance):
        return rng.choice([0, 1, 1, 2, 3, rng.randrange(20)]) if rng.random() < chance else None

    def one(kind, on_copy):
        own = {}
        if issubclass(kind, Run):
            own["back"] = back({Turn: 0.2, Resume: 0.4, Replay: 0.8, Update: 0.4}[kind])
            own["fail"] = rng.randrange(4) if kind is not Update and rng.random() < 0.12 else None
            own["hurried"] = rng.random() < 0.2
        own |= {
            Turn: {"ask": has_questions and rng.random() < 0.4},
            Resume: {"update": rng.random() < 0.35, "only_first": rng.random() < 0.3},
            Update: {"as_node": rng.randrange(4)},
            Wait: {"days": rng.choice([0.5, 0.5, 2.3, 12, 16, 26, 28, 29.3, 29.7, 31])},
            Haste: {"how": rng.choice(["leave", "lag"])},
            DeleteDuring: {"node": rng.randrange(3)},
            Overlap: {
                "node": rng.randrange(3),
                "elsewhere": rng.random() < 0.5,
                "prune": rng.random() < 0.25,
                "turns": rng.choice([1, 1, 2]),
            },
        }.get(kind, {})
        return kind(on_copy, bool(settings.users) and rng.random() < 0.25, **own)

    actions = [one(Turn, False)]
    for _ in range(rng.randint(3, 9)):
        last = actions[-1]
        now = weights | ({Resume: 8} if getattr(last, "ask", False) else {})
        if isinstance(last, Wait):
            now[Wait] = 0.3
        has_copy = any(isinstance(each, Copy) for each in actions)
        [kind] = rng.choices(list(now), list(now.values()))
        actions.append(one(kind, has_copy and rng.random() < 0.5))
    return tuple(actions)

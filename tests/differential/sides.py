"""Makes a user's calls on one saver, and returns answers that can be compared with another's.

LangGraph draws IDs from the clock and at random, so the two sides have different ones. A root checkpoint is
therefore known by a label, such as "3.1" for the second that action 3 stored.
"""

import asyncio
from collections import Counter

from langgraph.types import Command

from tests.releases import IS_LANGGRAPH_1_2

from .savers import WRAPPERS

# With any saver or none, a sync stream of messages there takes the only worker, and no task ever runs.
STREAM_NEEDS_A_WORKER = IS_LANGGRAPH_1_2


class Side:
    def __init__(
        self, graph, open_saver, saver_class, *, wrapped="", is_async=False, stream_mode="", has_users=False
    ):
        self._graph, self._open_saver = graph, open_saver
        self._wrap, self._is_async, self._stream_mode = WRAPPERS[wrapped], is_async, stream_mode
        self._has_users = has_users
        self._saver_class = self._observed(saver_class)
        self._stored = Counter()
        self.ids = {}  # by label
        self.labels = {}  # by ID
        self.interrupt_ids = {}  # by the label of a checkpoint and the question asked there
        self.savers = []
        self.restart()

    def open(self):
        """Return a saver that remembers nothing."""
        self.savers.append(self._open_saver(self._saver_class))
        return self.savers[-1]

    def restart(self):
        self.saver = self.open()

    def graph(self, saver=None):
        saver = saver or self.saver
        return self._graph.copy({"checkpointer": self._wrap(saver)})

    def thread_id(self, thread):
        """A thread is named as "ID of USER". Where the saver keeps users apart, they share the ID."""
        return thread.partition(" of ")[0] if self._has_users else thread

    def config(self, thread, label=None, **more):
        pin = {"checkpoint_id": self.ids[label], "checkpoint_ns": ""} if label else {}
        return {"configurable": {"thread_id": self.thread_id(thread), **pin, **more}, "recursion_limit": 100}

    def call(self, target, method, *args, **options):
        if self._is_async:
            return asyncio.run(getattr(target, f"a{method}")(*args, **options))
        return getattr(target, method)(*args, **options)

    def invoke(self, given, config, durability, saver=None):
        """Return the state at the end of a run, and the ID of each question that it asked."""
        graph = self.graph(saver)
        would_hang = STREAM_NEEDS_A_WORKER and not self._is_async and "max_concurrency" in config
        if would_hang or not self._stream_mode:
            return _outcome(self.call(graph, "invoke", given, config, durability=durability))
        options = {"stream_mode": [self._stream_mode, "values", "updates"], "durability": durability}

        async def collect():
            return [event async for event in graph.astream(given, config, **options)]

        events = asyncio.run(collect()) if self._is_async else list(graph.stream(given, config, **options))
        chunks = [(mode, chunk) for mode, chunk in events if mode in ("values", "updates")]
        states = [chunk for mode, chunk in chunks if mode == "values"]
        asked = [question for _, chunk in chunks for question in chunk.get("__interrupt__", ())]
        return _outcome({**(states[-1] if states else {}), "__interrupt__": asked})

    def leave_and_answer(self, given, answer, config, durability):
        """Break out of a stream at its first question, and answer at once."""
        graph = self.graph()

        async def converse():
            async for event in graph.astream(given, config, durability=durability):
                if "__interrupt__" in event:
                    break
            return await graph.ainvoke(answer, config, durability=durability)

        return _outcome(asyncio.run(converse()))

    def answers(self, label, questions, answer, update):
        """Return the command that answers these questions of a paused checkpoint."""
        if questions is None:
            return Command(resume=answer, update=update)
        return Command(resume={self.interrupt_ids[label, each]: answer for each in questions}, update=update)

    def state(self, thread, label=None, *, saver=None, subgraphs=True):
        """Return a checkpoint's snapshot, or None if there is no such checkpoint."""
        found = self.call(self.graph(saver), "get_state", self.config(thread, label), subgraphs=subgraphs)
        return self._comparable(found) if found.metadata is not None else None

    def history(self, thread, into, *, saver=None, limit=None):
        """Add a thread's snapshots to `into`, which so keeps those that came before an error."""
        graph, config = self.graph(saver), self.config(thread)

        async def read():
            async for each in graph.aget_state_history(config, limit=limit):
                into.append(self._comparable(each))

        if self._is_async:
            asyncio.run(read())
        else:
            for each in graph.get_state_history(config, limit=limit):
                into.append(self._comparable(each))
        return into

    def on_put(self, config, checkpoint):
        own = config["configurable"]
        if not own.get("checkpoint_ns") and checkpoint["id"] not in self.labels:
            label = f"{own['action']}.{self._stored[own['action']]}"
            self._stored[own["action"]] += 1
            self.ids[label], self.labels[checkpoint["id"]] = checkpoint["id"], label

    def _observed(self, saver_class):
        side = self

        class Observed(saver_class):
            def put(self, config, checkpoint, *rest):
                side.on_put(config, checkpoint)
                return super().put(config, checkpoint, *rest)

            async def aput(self, config, checkpoint, *rest):
                side.on_put(config, checkpoint)
                return await super().aput(config, checkpoint, *rest)

        return Observed

    def _label(self, config):
        own = config["configurable"] if config else {}
        if not own or own.get("checkpoint_ns"):
            return None
        return self.labels.get(own["checkpoint_id"], "one that no run stored")

    def _comparable(self, snapshot):
        if snapshot is None or isinstance(snapshot, dict):  # a subgraph that was not read
            return None
        metadata = snapshot.metadata or {}
        return {
            "checkpoint": self._label(snapshot.config),
            "parent": self._label(snapshot.parent_config),
            "made by": (metadata.get("action"), metadata.get("source"), metadata.get("step")),
            "values": snapshot.values,
            "next": snapshot.next,
            "tasks": [
                {
                    "name": task.name,
                    "failed": task.error is not None,
                    "asks": sorted(each.value for each in task.interrupts),
                    "result": task.result,
                    "subgraph": self._comparable(task.state),
                }
                for task in snapshot.tasks
            ],
        }


def _outcome(result):
    result = dict(result or {})
    return result, {question.value: question.id for question in result.pop("__interrupt__", ())}

"""Fetches the states of paused subgraph calls before LangGraph asks for them, as it does one by one.

They go into the saver's memory, by digest. Each call still lists its own namespace, so none is stale.
"""

from functools import partial

from langgraph.checkpoint.serde.types import INTERRUPT

from ..format import names
from .items import in_stages
from .loading import load_latest
from .memory import keep
from .run import Loaded
from .thread import Thread

MIN_CALLS = 4


def note_pauses(thread: Thread, loaded: Loaded) -> None:
    """Remember the tasks that are paused on a checkpoint, by the first that LangGraph would ask about."""
    questions = sorted(write.order for write in loaded.writes if write.channel == INTERRUPT)
    task_ids = [task_id for _, task_id, _ in questions]
    if len(task_ids) >= MIN_CALLS:
        key = thread.memory_key(loaded.record.checkpoint_ns, task_ids[0])
        keep(thread.memory.paused_beside, key, task_ids[1:])


def read_siblings(thread: Thread, ns: str) -> None:
    """If this is the first of several paused calls, begin to fetch the others. They may be of its node."""
    caller_ns, task_id = names.caller_of(ns)
    siblings = thread.memory.paused_beside.pop(thread.memory_key(caller_ns, task_id), None)
    if siblings:
        namespaces = [ns.replace(task_id, sibling) for sibling in siblings]
        thread.in_background("read of paused calls", ns, partial(_load_all, namespaces=namespaces))


async def _load_all(thread: Thread, namespaces: list[str]) -> None:
    await in_stages(lambda ns: load_latest(thread, ns, from_memory=True), [namespaces])

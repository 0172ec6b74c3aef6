"""Real graphs, and a few ways to look at them, for the tests of this folder."""

import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest

from foundry_saver.testing.checks.graphs import Plain, delta_state, line

DAY = 86_400
CONFIG = {"configurable": {"thread_id": "t"}}
STATES = pytest.mark.parametrize("state", [Plain, delta_state()], ids=["plain", "delta"])


class Note(TypedDict):
    word: str
    held: list


def with_notebook(saver, state=Plain, steps=9):
    """Return a graph that adds each turn's word to a subgraph that keeps its state, and shows that state."""
    idle = {f"idle{number}": lambda state: {} for number in range(steps - 1)}
    notebook = line(True, state, {**idle, "last": lambda state: {}})
    return line(
        saver, Note, {"note": lambda state: {"held": notebook.invoke({"log": [state["word"]]})["log"]}}
    )


def pinned(checkpoint_id):
    return {"configurable": {**CONFIG["configurable"], "checkpoint_id": checkpoint_id}}


def stored_ids(saver):
    saver.close()
    return [each.checkpoint["id"] for each in saver.list(CONFIG)]


def apart(work):
    """Do work as another request would, outside the context of the node that waits for it."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, work).result()

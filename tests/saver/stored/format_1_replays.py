"""format_1_replays.db holds a replayed subgraph, with the tag `after`, and a rerun task, with the tag `adds`.

It stands for users' data, so keep it as it is. `python -m tests.saver.stored.format_1_replays` wrote it.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

from langgraph.channels.delta import DeltaChannel
from langgraph.types import Command

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import asks, delta_state, extend, fan
from tests.saver.threads.graphs import CONFIG, with_notebook

RERUN = {"configurable": {"thread_id": "rerun"}}


class TwoLists(delta_state()):
    notes: Annotated[list, DeltaChannel(extend)]
    wants_a_note: bool


def work(state):
    return {"log": ["worked"]} | ({"notes": ["noted"]} if state.get("wants_a_note") else {})


def beside_a_pause(saver):
    return fan(saver, TwoLists, {"work": work, "ask": asks("Approve?")})


def rerun_a_task(saver):
    """Run a finished task again, so that it writes a second channel. Return the run's result."""
    graph = beside_a_pause(saver)
    graph.invoke({"log": []}, RERUN)
    pause = graph.get_state(RERUN).config
    graph.update_state(RERUN, {"log": ["edited"]}, as_node="work")
    return graph.invoke(Command(resume="yes", update={"wants_a_note": True}), pause)


if __name__ == "__main__":
    path = Path(__file__).with_suffix(".db")
    with (
        Emulator(path, clock=Clock.manual()) as emulator,
        FoundryCheckpointSaver(transport=emulator.transport()) as saver,
    ):
        rerun_a_task(saver)
        graph = with_notebook(saver, steps=1)
        for word in "ab":
            graph.invoke({"word": word}, CONFIG)
        graph.invoke(None, list(graph.get_state_history(CONFIG))[1].config)
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")

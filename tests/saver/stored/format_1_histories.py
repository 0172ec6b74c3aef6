"""What format_1_histories.db holds: carried histories, segments with parts, a gap's marker, a subgraph
that keeps its state, a pinned turn, and a question that holds its answers.

It stands for users' data, so keep it as it is. `python -m tests.saver.stored.format_1_histories` wrote it.
"""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from langgraph.types import Command

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.format.tuning import Tuning
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line, says

THREAD = {"configurable": {"thread_id": "carried"}}
TURNS = 12


def said(turn):
    return random.Random(turn).randbytes(600).hex()


def graph(saver):
    notebook = line(True, Plain, {"note": says("noted")})

    def reply(state):
        if state["log"][-1] == "ask":
            return asks("1?", "2?")(state)
        return {"log": [len(notebook.invoke({"log": []})["log"])]}

    return line(saver, delta_state(9), {"reply": reply})


def check(saver):
    assert [question.value for question in graph(saver).get_state(THREAD).interrupts] == ["2?"]
    graph(saver).invoke(Command(resume="two"), THREAD)
    graph(saver).invoke({"log": ["last"]}, THREAD)
    turns = [entry for turn in range(TURNS) for entry in (said(turn), turn + 1)]
    assert graph(saver).get_state(THREAD).values["log"] == [*turns, "ask", "one", "two", "last", TURNS + 1]


if __name__ == "__main__":

    class Saver(FoundryCheckpointSaver):
        _tuning = Tuning(part_bytes=1500)

    path = Path(__file__).with_suffix(".db")
    with Emulator(path, clock=Clock.manual()) as emulator, Saver(transport=emulator.transport()) as saver:
        for turn in range(TURNS):
            config = graph(saver).get_state(THREAD).config if turn == TURNS - 2 else THREAD
            graph(saver).invoke({"log": [said(turn)]}, config, durability="sync")
            if turn == TURNS - 4:
                saver.prune(["carried"])
        graph(saver).invoke({"log": ["ask"]}, THREAD)
        graph(saver).invoke(Command(resume="one"), THREAD)
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")

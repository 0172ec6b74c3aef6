"""What export_1.jsonl holds. It stands for users' files: add a new one for a new version, and keep this.

It was written by `python -m tests.saver.stored.export_1` on LangGraph 1.2.11.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph.types import Command

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line
from foundry_saver.tools.cli import app

THREAD_ID = "résumé 研究"
THREAD = {"configurable": {"thread_id": THREAD_ID}}
TURNS = 5
LOG = [*(entry for turn in range(TURNS) for entry in (turn, "yes")), TURNS]


def graph(saver):
    """A DeltaChannel, paused in a subgraph. It is pruned, so that a rollup holds its first turns."""
    form = line(None, Plain, {"ask": asks("go?")})
    return line(saver, delta_state(), {"review": lambda state: form.invoke({"log": []})})


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["AGENTSERVER_STATE_ROOT"]:
        with FoundryCheckpointSaver(keep_last=1) as saver:
            for turn in range(TURNS + 1):
                graph(saver).invoke({"log": [turn]}, THREAD, durability="sync")
                if turn < TURNS:
                    graph(saver).invoke(Command(resume="yes"), THREAD, durability="sync")
        app(["export", THREAD_ID, str(Path(__file__).with_suffix(".jsonl"))])

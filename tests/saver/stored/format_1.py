"""What format_1.db holds. The file stands for users' data: add a new one for a new format, and keep this.

It was written by `python -m tests.saver.stored.format_1` on LangGraph 1.2.11.
"""

import random
from pathlib import Path

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.format import items, packing
from foundry_saver.testing.checks.graphs import Plain, asks, delta_state, line, says

THREAD = {"configurable": {"thread_id": "a long id " * 20}}
SPLIT = random.Random(0).randbytes(3000)
COMPRESSED = "again " * 1000
CHECKPOINTS = 6


def graph(saver):
    """A DeltaChannel, paused in a subgraph whose namespace needs shortening."""
    form = line(None, Plain, {"ask": asks("go?")})
    nodes = {
        "note": says(COMPRESSED),
        "greet": says("hello"),
        "研" * 250: lambda state: form.invoke({"log": []}),
    }
    return line(saver, delta_state(), nodes)


if __name__ == "__main__":
    items.MAX_VALUE_BYTES, packing.PART_BYTES = 3000, 2000  # packed items in a small file
    with Emulator(Path(__file__).with_suffix(".db"), clock=Clock.manual()) as emulator:
        saver = FoundryCheckpointSaver(transport=emulator.transport())
        graph(saver).invoke({"log": [SPLIT]}, THREAD, durability="sync")

"""What format_1_rollups.db holds: rollups with parts, a notice, page cursors and compressed items.

It stands for users' data, so keep it as it is. `python -m tests.saver.stored.format_1_rollups` wrote it.
"""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from benchmarks.chat import FILES, Deep
from foundry_emulator import Clock, Emulator, Profile
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.format import packing
from foundry_saver.testing.checks.graphs import line, says

THREAD = {"configurable": {"thread_id": "rolled up"}}
TURNS = 36


def said(turn):
    return random.Random(turn).randbytes(300).hex()


def graph(saver):
    return line(saver, Deep, {"reply": says("ok")})


if __name__ == "__main__":
    packing.PART_BYTES = 4000
    path = Path(__file__).with_suffix(".db")
    with Emulator(path, clock=Clock.manual(), profile=Profile(max_page_size=5)) as emulator:
        for turn in range(TURNS):
            options = {"compress": True, "keep_last": 1 if turn == TURNS - 2 else None}
            with FoundryCheckpointSaver(transport=emulator.transport(), **options) as saver:
                given = {"log": [said(turn)]} | ({} if turn else {"files": FILES})
                graph(saver).invoke(given, THREAD, durability="sync")
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")

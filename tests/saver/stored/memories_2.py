"""What memories_2.db holds. The file stands for users' data: add a new one for a new format, and keep this.

It was written by `python -m tests.saver.stored.memories_2`.
"""

import random
from pathlib import Path

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryStore
from foundry_saver.format import memories, packing

VECTORS = {"tea": [1, 0], "cocoa": [4, 3], "coffee": [3, 4], "soup": [0, 1], "stone": [-1, 0]}
INDEX = {"embed": lambda texts: [VECTORS[text] for text in texts], "dims": 2, "fields": ["text"]}
MEMORIES = [  # Each has its key, its value, the `index` of its put, and its score for "tea".
    ("small", {"text": "tea"}, None, 1),
    ("two vectors", {"likes": ["stone", "cocoa"]}, ["likes[*]"], 0.8),
    ("compressed", {"text": "coffee", "more": "again " * 1000}, None, 0.6),
    ("split", {"text": "soup", "more": random.Random(0).randbytes(3000).hex()}, None, 0),
    ("reindexed", {"text": "stone"}, None, -1),
    ("no vector", {"text": "tea", "研": None}, False, None),
]


def check(store):
    found = store.search(("notes",), query="tea")
    assert [(each.key, each.value, each.score) for each in found] == [
        (key, value, score) for key, value, _, score in MEMORIES
    ]
    assert {each.updated_at.isoformat() for each in found} == {"2026-01-01T00:00:00+00:00"}
    assert store.reindex(force=True) == 5


if __name__ == "__main__":
    memories.MAX_TEXT_BYTES, packing.PART_BYTES = 5000, 2000  # This gives packed items in a small file.
    with Emulator(Path(__file__).with_suffix(".db"), clock=Clock.manual()) as emulator:
        with FoundryStore(transport=emulator.transport()) as plain:
            plain.put(("notes",), "reindexed", {"text": "stone"})
        with FoundryStore(transport=emulator.transport(), index=INDEX) as store:
            for key, value, fields, _ in MEMORIES:
                if key != "reindexed":
                    store.put(("notes",), key, value, fields)
            emulator.clock.advance(60)
            store.reindex()

"""What memories_1.db holds. The file stands for users' data: add a new one for a new format, and keep this.

It was written by `python -m tests.saver.stored.memories_1`.
"""

import random
from pathlib import Path

from foundry_emulator import Clock, Emulator
from foundry_saver import FoundryStore
from foundry_saver.format import memories, packing

MEMORIES = [  # in the store's order
    (tuple("abcdefghij"), "deep", {"n": 1}),
    (("files",), "/compressed.md", {"text": "again " * 1000}),
    (("files",), "/split.bin", {"text": random.Random(0).randbytes(3000).hex()}),
    (("users", "Ada"), "", {"likes": ["tea", {"sugar": None}]}),
    (("研" * 300,), "究" * 300, {"long": True}),
]

if __name__ == "__main__":
    memories.MAX_TEXT_BYTES, packing.PART_BYTES = 5000, 2000  # packed items in a small file
    emulator = Emulator(Path(__file__).with_suffix(".db"), clock=Clock.manual())
    with emulator, FoundryStore(transport=emulator.transport()) as store:
        for memory in MEMORIES:
            store.put(*memory)

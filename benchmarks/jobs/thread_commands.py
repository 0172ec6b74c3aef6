"""Time each command on a short and a long thread. A time includes the start of the command's process."""

from pathlib import Path
from tempfile import TemporaryDirectory

from .. import served
from ..harness import heading, row
from .features import TURNS, talk

SERVED = SLOW = True

# Each works on what the one before has left.
COMMANDS = [
    "history {thread}",
    "show {thread}",
    "verify {thread}",
    "export {thread} {file}",
    "import {file} {thread}-imported",
    "copy {thread} {thread}-copy",
    "renew {thread}",
    "prune {thread} --yes",
    "delete {thread}-copy --yes",
]


async def measure(bench: served.Served, turns: int) -> list[served.Sample]:
    async with bench.ours() as saver:
        thread_id = (await talk(saver, "delta", turns))["configurable"]["thread_id"]
    samples = []
    with TemporaryDirectory() as folder:
        names = {"thread": thread_id, "file": Path(folder, "thread.jsonl")}
        for command in COMMANDS:
            arguments = [word.format(**names) for word in command.split()]
            samples.append(await bench.measure(served.command(*arguments)))
    return samples


async def main() -> None:
    async with served.connect() as bench:
        columns = [await measure(bench, turns) for turns in TURNS]
    heading("Command", *(f"{5 * turns} checkpoints" for turns in TURNS))
    for command, *cells in zip(COMMANDS, *columns, strict=True):
        row(f"`{command.split()[0]}`", *cells)

"""Running the two commands, and scripts, in processes of their own."""

import json
import subprocess
import sys
from contextlib import contextmanager

EMULATOR = [sys.executable, "-m", "foundry_emulator"]
SAVER = [sys.executable, "-m", "foundry_saver"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)


@contextmanager
def serving(*options):
    """A `foundry-emulator serve` process, and what it announces."""
    command = [*EMULATOR, "serve", "--json", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()

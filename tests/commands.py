"""Running the two commands, and scripts, in processes of their own."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

EMULATOR = [sys.executable, "-m", "foundry_emulator"]
SAVER = [sys.executable, "-m", "foundry_saver"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def code_blocks(guide, language):
    text = (Path(__file__).parents[1] / f"docs/guides/{guide}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@contextmanager
def serving(*options):
    """A `foundry-emulator serve` process, and what it announces."""
    command = [*EMULATOR, "serve", "--json", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()


@contextmanager
def armed(host, *rules):
    """Fault rules on the emulator of a running `Host`. The list then tells how often each has fired."""
    fired = []
    with httpx.Client(base_url=host.urls["Inspector"]) as controls:
        ids = [controls.post("faults", json=rule).raise_for_status().json()["id"] for rule in rules]
        try:
            yield fired
        finally:
            fired += [controls.delete(f"faults/{each}").json()["fired"] for each in ids]


def wait_for_last_write(host, response_id, user="alice"):
    """A host ends a stream before it stores the finished response, so the next request can come first."""
    url, query = f"{host.urls['Inspector']}responses", {"id": response_id, "user": user, "download": True}
    until(lambda: httpx.get(url, params=query).raise_for_status().json()["status"] == "completed")
